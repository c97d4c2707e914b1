#include <algorithm>

#include "graph/passes/passes.hpp"
#include "graph/passes/reindex.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

bool is_pointwise(const Problem& problem) {
  const auto wanders = [](const Output& output) {
    return contains(output.value, Op::index) || contains(output.value, Op::load);
  };
  return problem.as<Map>() != nullptr && std::ranges::none_of(problem.outputs, wanders);
}

/// `core` with `map` as its epilogue. The map's input `slot` lies in the core's output.
std::optional<Step> joined(const Step& core, const Step& map, int slot) {
  const Output& stored = core.problem.outputs.front();
  const Operand& seen = map.problem.inputs[slot];
  if (!Reindexing{stored.operand, seen, map.inputs[slot].offset}.is_one_to_one()) return std::nullopt;
  const Reindexing reindexing{seen, stored.operand};
  const bool is_folded_away = stored.operand.shape != core.problem.shape;

  Step fused = core;
  std::vector<Expr> reads;
  for (std::size_t i = 0; i < map.inputs.size(); ++i) {
    const Operand& input = map.problem.inputs[i];
    if (map.inputs[i].array == map.inputs[slot].array) {
      if (map.inputs[i] != map.inputs[slot] || !same_elements(input, seen)) return std::nullopt;
      reads.push_back(as_if_stored(stored));
      continue;
    }
    const std::optional<Viewed> view = reindexing.carry(input);
    if (!view || is_folded_away) return std::nullopt;
    const Ref ref{map.inputs[i].array, map.inputs[i].offset + (view->offset * size_of(input.dtype))};
    reads.push_back(fused.read(ref, viewed(input, view->layout)));
  }

  const Replacer replace = [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::read) return reads[node.slot()];
    if (node.op() == Op::scalar) return with_slot(node, static_cast<int>(core.scalars.size()) + node.slot());
    return without_idle_cast(node);
  };
  fused.problem.outputs.clear();
  fused.outputs = map.outputs;
  for (const Output& output : map.problem.outputs) {
    const std::optional<Viewed> view = reindexing.carry(output.operand);
    if (!view) return std::nullopt;
    fused.problem.outputs.push_back({rewrite(output.value, replace), viewed(output.operand, view->layout)});
  }
  fused.scalars.insert(fused.scalars.end(), map.scalars.begin(), map.scalars.end());
  fused.ops.insert(fused.ops.end(), map.ops.begin(), map.ops.end());
  finish_fusing(fused);
  return fused.fits_limits() ? std::optional{std::move(fused)} : std::nullopt;
}

}  // namespace

int fuse_epilogues(Program& program, int depth) {
  const Usage usage{program};
  std::vector<bool> is_absorbed(program.steps.size());
  std::vector<int> chain_lengths(program.steps.size());
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    Step& map = program.steps[i];
    // The core at the end of the longest chain goes first. The others can then run beside that chain.
    std::map<std::pair<int, int>, int, std::greater<>> slot_by_writer;
    for (int slot = 0; slot < std::ssize(map.inputs); ++slot) {
      const int writer = usage.writer(map.inputs[slot]);
      if (writer >= 0) chain_lengths[i] = std::max(chain_lengths[i], chain_lengths[writer] + 1);
      if (writer < 0 || program.steps[writer].problem.as<Map>() != nullptr) continue;
      const Step& core = program.steps[writer];
      const std::vector<int>& readers = usage.readers(map.inputs[slot]);
      if (program.is_temporary(map.inputs[slot]) && readers.front() == i && readers.back() == i &&
          core.outputs.size() == 1 && usage.is_movable(core) && map.policy.empty() &&
          std::ssize(core.ops) + std::ssize(map.ops) <= depth) {
        slot_by_writer.emplace(std::pair{chain_lengths[writer], writer}, slot);
      }
    }
    if (slot_by_writer.empty() || !is_pointwise(map.problem)) continue;
    for (const auto& [rank, slot] : slot_by_writer) {
      const int writer = rank.second;
      std::optional<Step> fused = joined(program.steps[writer], map, slot);
      if (!fused) continue;
      map = std::move(*fused);
      is_absorbed[writer] = true;
      break;
    }
  }
  program.erase_steps(is_absorbed);
  return static_cast<int>(std::ranges::count(is_absorbed, true));
}

}  // namespace baton

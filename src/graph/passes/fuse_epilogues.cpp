#include <algorithm>

#include "graph/ir/reindex.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

bool has_pointwise_outputs(const SymProblem& problem) {
  return std::ranges::all_of(problem.outputs, is_pointwise, &SymOutput::value);
}

bool scatters_rows(const SymLayout& before, const SymLayout& after) {
  return before.rank() > 0 && !is_one(before.shape.back()) && is_one(before.strides.back()) &&
         !is_one(after.strides.back());
}

/// `core` with `map` as its epilogue. The map's input `slot` lies in the core's output.
std::variant<Step, const char*> joined(const Step& core, const Step& map, int slot) {
  const SymOutput& stored = core.problem.outputs.front();
  const SymOperand& seen = map.problem.inputs[slot];
  if (!Reindexing{stored.operand, seen, map.inputs[slot].offset}.is_one_to_one()) return views_differ;
  const Reindexing reindexing{seen, stored.operand};
  const bool is_reduced_shape = !known_equal(stored.operand.shape, core.problem.shape);

  Step fused = core;
  std::vector<Expr> reads;
  for (std::size_t i = 0; i < map.inputs.size(); ++i) {
    const SymOperand& input = map.problem.inputs[i];
    if (map.inputs[i].array == map.inputs[slot].array) {
      if (map.inputs[i] != map.inputs[slot] || !same_elements(input, seen)) return views_differ;
      reads.push_back(as_if_stored(stored));
      continue;
    }
    const std::optional<Viewed> view = reindexing.translate(input);
    if (is_reduced_shape) return "what follows a reduction may read no other tensor";
    if (!view) return views_differ;
    const Ref ref{map.inputs[i].array, map.inputs[i].offset + (view->offset * size_of(input.dtype))};
    reads.push_back(fused.read(ref, viewed(input, view->layout)));
  }

  const Replacer replace = [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::read) return reads[node.slot()];
    if (node.op() == Op::scalar) return with_slot(node, static_cast<int>(core.scalars.size()) + node.slot());
    return without_noop_cast(node);
  };
  fused.problem.outputs.clear();
  for (const SymOutput& output : map.problem.outputs) {
    const std::optional<Viewed> view = reindexing.translate(output.operand);
    if (!view) return views_differ;
    if (core.is<Reduce>() && !is_reduced_shape && scatters_rows(stored.operand, view->layout))
      return "the reduction would store each row an element at a time";
    fused.problem.outputs.push_back({rewrite(output.value, replace), viewed(output.operand, view->layout)});
  }
  fused.scalars.insert(fused.scalars.end(), map.scalars.begin(), map.scalars.end());
  absorb_consumer(fused, map);
  if (!fused.fits_limits()) return too_many_operands;
  return fused;
}

/// Whether the Map only copies its input, and takes neighbouring elements of that apart.
bool is_transposition(const Step& map) {
  const SymOutput& output = map.problem.outputs.front();
  if (output.value.op() != Op::read) return false;
  const SymOperand& input = map.problem.inputs[output.value.slot()];
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!is_one(input.shape[axis]) && is_one(input.strides[axis])) return !is_one(output.operand.strides[axis]);
  }
  return false;
}

const char* blocker_of(const Program& program, const Usage& usage, int reader, int slot, int depth) {
  const Step& map = program.steps[reader];
  const Ref& ref = map.inputs[slot];
  const Step& core = program.steps[usage.writer(ref)];
  const std::vector<int>& readers = usage.readers(ref);
  if (!program.is_temporary(ref) || readers.front() != reader || readers.back() != reader || core.outputs.size() != 1) {
    return has_other_readers;
  }
  if (!usage.is_movable(core)) return is_held_in_place;
  if (!map.policy.empty()) return names_a_route;
  if ((FusionCost{core} + FusionCost{map}).exceeds(depth)) return too_deep;
  return has_pointwise_outputs(map.problem) ? nullptr : views_differ;
}

}  // namespace

int fuse_epilogues(Program& program, int depth, Transposing transposing) {
  const Usage usage{program};
  std::vector<bool> is_absorbed(program.steps.size());
  std::vector<int> chain_lengths(program.steps.size());
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    Step& map = program.steps[i];
    // If a Map reads several cores, prefer the one at the end of the longest dependency chain. The other cores can then
    // run concurrently with that chain.
    std::map<std::pair<int, int>, int, std::greater<>> slot_by_writer;
    for (int slot = 0; slot < std::ssize(map.inputs); ++slot) {
      const int writer = usage.writer(map.inputs[slot]);
      if (writer >= 0) chain_lengths[i] = std::max(chain_lengths[i], chain_lengths[writer] + 1);
      if (writer >= 0 && map.is<Map>() && !program.steps[writer].is<Map>())
        slot_by_writer.emplace(std::pair{chain_lengths[writer], writer}, slot);
    }
    if (transposing == Transposing::wait && map.is<Map>() && is_transposition(map)) continue;
    for (const auto& [rank, slot] : slot_by_writer) {
      const int writer = rank.second;
      const char* blocker =
          map.is<Map>() ? blocker_of(program, usage, i, slot, depth) : "the second is fused with another core";
      auto outcome = blocker != nullptr ? blocker : joined(program.steps[writer], map, slot);
      if (Step* fused = std::get_if<Step>(&outcome)) {
        map = std::move(*fused);
        is_absorbed[writer] = true;
      } else {
        program.note_blocker(program.steps[writer], map, std::get<const char*>(outcome));
      }
    }
  }
  return program.erase_steps(is_absorbed);
}

}  // namespace baton

// Two passes that compute a cheap Map of a quantised model again in each step that reads it, where ordinary fusion
// would store its result.
//
// A dequantised tensor takes four times the bytes of its codes, so it should not be stored, even if several Maps read
// it.
//
// A model that is quantised as it runs multiplies the scale of its activations by that of each layer's weights, and
// widens its zero point. Those are steps of a few elements. Once they are in the epilogues, layers with one input
// differ only in constants, and can be fused horizontally.
#include <algorithm>

#include "graph/ir/reindex.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/cost.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// `reader` with the work of `map` in place of its input `slot`.
std::optional<Step> with_inlined(const Step& reader, int slot, const Step& map) {
  const SymOutput& stored = map.problem.outputs.front();
  const Reindexing reindexing{stored.operand, reader.problem.inputs[slot],
                              reader.inputs[slot].offset / size_of(stored.operand.dtype)};
  Step fused = reader;
  fused.ops.insert(fused.ops.begin(), map.ops.begin(), map.ops.end());
  fused.nodes.insert(fused.nodes.begin(), map.nodes.begin(), map.nodes.end());
  std::vector<Expr> reads;
  for (std::size_t i = 0; i < map.inputs.size(); ++i) {
    const SymOperand& input = map.problem.inputs[i];
    const std::optional<Viewed> view = reindexing.translate(input);
    if (!view) return std::nullopt;
    const Ref ref{map.inputs[i].array, map.inputs[i].offset + view->offset * size_of(input.dtype)};
    reads.push_back(fused.read(ref, viewed(input, view->layout)));
  }
  const Expr value = rewrite(as_if_stored(stored), [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::scalar) return fused.scalar(map.scalars[node.slot()], node.dtype());
    return node.op() == Op::read ? std::optional{reads[node.slot()]} : std::nullopt;
  });
  rewrite_values(fused.problem, [&](const Expr& node) {
    return node.op() == Op::read && node.slot() == slot ? std::optional{value} : std::nullopt;
  });
  fused.compact();
  return fused.fits_limits() ? std::optional{fused} : std::nullopt;
}

/// Inlines each pointwise Map for which `is_wanted(reader, slot, map)`.
int inline_maps(Program& program, int depth, const std::function<bool(const Step&, int, const Step&)>& is_wanted) {
  const Usage usage{program};
  int count = 0;
  for (Step& reader : program.steps) {
    for (int slot = 0; !reader.command && slot < std::ssize(reader.inputs); ++slot) {
      const int writer = usage.writer(reader.inputs[slot]);
      if (writer < 0) continue;
      const Step& map = program.steps[writer];
      if (!map.is<Map>() || !is_wanted(reader, slot, map)) continue;
      const bool may_move = program.writes_one_temporary(map) && usage.is_movable(map) && map.policy.empty() &&
                            is_pointwise(map.problem.outputs.front().value) && !is_loaded(reader.problem, slot) &&
                            !(FusionCost{reader} + FusionCost{map}).exceeds(depth);
      std::optional<Step> fused = may_move ? with_inlined(reader, slot, map) : std::nullopt;
      if (!fused) continue;
      reader = *std::move(fused);
      ++count;
    }
  }
  if (count > 0) remove_dead_steps(program);
  return count;
}

}  // namespace

int inline_dequantisation(Program& program, int depth) {
  return inline_maps(program, depth, [](const Step& reader, int /*slot*/, const Step& map) {
    const auto* reduce = reader.problem.as<Reduce>();
    const bool reads_once = reader.is<Map>() || (reduce != nullptr && reduce->reductions.size() == 1);
    return reads_once && map.ops.size() == 1 && map.ops.front() == "dequantize";
  });
}

int inline_scales(Program& program, int depth) {
  return inline_maps(program, depth, [](const Step& reader, int slot, const Step& map) {
    if (!reader.is_product() || is_floating(result_type(reader.problem))) return false;
    const SymDims& strides = reader.problem.inputs[slot].strides;
    return std::all_of(strides.begin(), strides.end() - 1, [](SymInt stride) { return is_zero(stride); }) &&
           std::ranges::count(inputs_used_by(inner_values(reader.problem)), slot) == 0 &&
           function_count(output_values(map.problem)) <= 1;
  });
}

}  // namespace baton

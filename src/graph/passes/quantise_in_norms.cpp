// In a quantised transformer, a norm's result is read twice: as it is by the residual sum, and as codes by the next
// product. Ordinary fusion leaves such a Reduce alone. Here it writes the codes as a second output, which saves a
// launch and a read of the whole tensor.
#include <algorithm>

#include "graph/ir/reindex.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

bool is_movable_with_one_temporary(const Program& program, const Usage& usage, const Step& step) {
  return program.writes_one_temporary(step) && usage.is_movable(step) && step.policy.empty();
}

/// `norm` with the output of `map` as well, if the map's input `link` is the norm's whole result and its others are
/// constants.
std::optional<Step> with_output_of(const Program& program, const Step& norm, const Step& map, int link) {
  const SymOutput& stored = norm.problem.outputs.front();
  const SymOperand& seen = map.problem.inputs[link];
  const SymOutput& codes = map.problem.outputs.front();
  if (!known_equal(stored.operand.shape, norm.problem.shape) || !is_pointwise(codes.value) ||
      !Reindexing{stored.operand, seen, map.inputs[link].offset}.is_one_to_one()) {
    return std::nullopt;
  }
  const Reindexing reindexing{seen, stored.operand};
  Step fused = norm;
  std::vector<Expr> reads;
  for (int slot = 0; slot < std::ssize(map.inputs); ++slot) {
    const SymOperand& input = map.problem.inputs[slot];
    const Ref& ref = map.inputs[slot];
    const std::optional<Viewed> view = reindexing.translate(input);
    if (slot != link && (!view || !program.is_constant(ref))) return std::nullopt;
    reads.push_back(slot == link ? cast(stored.value, stored.operand.dtype)
                                 : fused.read({ref.array, ref.offset + view->offset * size_of(input.dtype)},
                                              viewed(input, view->layout)));
  }
  const std::optional<Viewed> view = reindexing.translate(codes.operand);
  if (!view) return std::nullopt;
  const Expr value = rewrite(codes.value, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::scalar) return fused.scalar(map.scalars[node.slot()], node.dtype());
    return node.op() == Op::read ? reads[node.slot()] : without_noop_cast(node);
  });
  fused.problem.outputs.push_back({value, viewed(codes.operand, view->layout)});
  fused.outputs.push_back(map.outputs.front());
  fused.append_names(map);
  fused.compact();
  return fused.fits_limits() ? std::optional{fused} : std::nullopt;
}

}  // namespace

int quantise_in_norms(Program& program, int depth) {
  const Usage usage{program};
  std::vector<bool> is_absorbed(program.steps.size());
  for (std::size_t number = 0; number < program.steps.size(); ++number) {
    const Step& map = program.steps[number];
    if (!map.is<Map>() || std::ranges::count(map.ops, "quantize") == 0 ||
        !is_movable_with_one_temporary(program, usage, map)) {
      continue;
    }
    for (int slot = 0; slot < std::ssize(map.inputs) && !is_absorbed[number]; ++slot) {
      const int writer = usage.writer(map.inputs[slot]);
      if (writer < 0) continue;
      Step& norm = program.steps[writer];
      if (!norm.is<Reduce>() || !is_movable_with_one_temporary(program, usage, norm) ||
          (FusionCost{norm} + FusionCost{map}).exceeds(depth)) {
        continue;
      }
      std::optional<Step> fused = with_output_of(program, norm, map, slot);
      is_absorbed[number] = fused.has_value();
      if (fused) norm = *std::move(fused);
    }
  }
  return program.erase_steps(is_absorbed);
}

}  // namespace baton

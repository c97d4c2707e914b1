#include "graph/passes/fusing.hpp"

#include <algorithm>

#include "core/numbers.hpp"

namespace baton {

FusionCost::FusionCost(const Step& step) : ops(static_cast<int>(step.ops.size())) {
  for (const Expr& value : all_values(step.problem)) nesting = std::max(nesting, value.depth());
}

Expr as_if_stored(const SymOutput& output) {
  return is_16_bit(output.operand.dtype) ? output.value : cast(output.value, output.operand.dtype);
}

Expr before_storing(const SymOutput& output) {
  const Expr& value = output.value;
  const bool store_does_it = value.op() == Op::cast && value.dtype() == output.operand.dtype &&
                             compute_type(value.arguments().front().dtype()) == compute_type(value.dtype());
  return store_does_it ? value.arguments().front() : value;
}

std::optional<Expr> without_noop_cast(const Expr& node) {
  if (node.op() != Op::cast || node.arguments().front().dtype() != node.dtype()) return std::nullopt;
  return node.arguments().front();
}

void absorb_consumer(Step& fused, const Step& later) {
  fused.outputs = later.outputs;
  fused.append_names(later);
  fused.waits = later.waits;
  fused.signals = later.signals;
  finish_fusing(fused);
}

void finish_fusing(Step& step) {
  if (step.ops.size() > 1) std::erase(step.ops, "output");
  if (step.ops.empty()) step.ops = {"output"};
  step.compact();
}

}  // namespace baton

// The scatters, and the operators that are made of one.
#include "compose/compositions.hpp"
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"

namespace baton::onnx {
namespace {

/// `op` of the data, the updates and the indices, with the node's reduction. A mean counts the data's element too.
template <class Op>
Values scatter_with_reduction(const Call& call, Op op, const Values& operands) {
  constexpr int mean = 5;
  const int reduction = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  op.reduction = reduction == mean ? ScatterReduction::add : static_cast<ScatterReduction>(reduction);
  const auto scatter = [&](const Values& inputs) { return call.apply("scatter", op, inputs); };
  return {reduction == mean ? compose::scatter_mean(call, operands, scatter) : scatter(operands)};
}

Values scatter_elements(const Call& call) {
  return scatter_with_reduction(call, lower::ScatterElements{call.integer("axis", 0)},
                                {call.input(0), call.input(2), call.input(1)});
}

Values scatter_nd(const Call& call) {
  const Value& indices = call.input(1);
  if (indices.rank() == 0 || indices.shape.back() > call.input(0).rank())
    fail("the indices are {}, which does not fit the data, {}", indices.shape, call.input(0).shape);
  Values operands{call.input(0), call.input(2)};
  for (int64_t axis = 0; axis < indices.shape.back().pinned(); ++axis)
    operands.push_back(call.select(indices, -1, axis));
  return scatter_with_reduction(call, lower::ScatterSlices{}, operands);
}

constexpr auto scatter_table = std::to_array<Operator>({
    {"Scatter", "axis", scatter_elements},
    {"ScatterElements", "axis reduction=none|add|mul|max|min|mean", scatter_elements},
    {"ScatterND", "reduction=none|add|mul|max|min|mean", scatter_nd},
});

}  // namespace

std::span<const Operator> scatter_operators() { return scatter_table; }

}  // namespace baton::onnx

#include "problem/lower/lowered.hpp"

#include "core/text.hpp"
#include "problem/lower/promotion.hpp"
#include "problem/slots.hpp"

namespace baton {

template <class Int>
void BasicLowered<Int>::set_result(const Expr& value, DType dtype, const BasicDims<Int>& shape, const Dims& order,
                                   const Dims& axes) {
  result = {dense_in_order(shape, order), dtype};
  result_axes = axes;
  problem.outputs = {{storable(value, dtype), with_axes(result, axes)}};
}

template <class Int>
void BasicLowered<Int>::write_into(std::string_view op, const BasicOperand<Int>& out) {
  if (out.shape != result.shape) fail("{}: out is {}, but the result is {}", op, out.shape, result.shape);
  if (category_of(out.dtype) < category_of(result.dtype)) {
    fail<InvalidType>("{}: out is {}, but the result is {}. Cast it if you mean that", op, out.dtype, result.dtype);
  }
  if (may_overlap_itself(out)) {
    fail("{}: out overlaps itself: its shape is {} and its strides are {}", op, out.shape, out.strides);
  }
  BasicOutput<Int>& output = problem.outputs.front();
  if (out.dtype != result.dtype && !is_floating(result.dtype)) output.value = cast(output.value, result.dtype);
  output = {storable(output.value, out.dtype), with_axes(out, result_axes)};
  result = out;
}

template struct BasicLowered<int64_t>;
template struct BasicLowered<SymInt>;

Lowered lower_with_numbers(const Lowering& lower, std::span<const Operand> operands) {
  std::vector<SymOperand> given;
  given.reserve(operands.size());
  for (const Operand& operand : operands) given.push_back(symbolic(operand));
  const SymLowered lowered = lower(given);
  Lowered fixed{pinned(lowered.problem), pinned(lowered.result), lowered.result_axes, pinned(lowered.scalars)};
  for (const auto& [operand, extent] : lowered.index_checks) fixed.index_checks.push_back({operand, extent.pinned()});
  return fixed;
}

SymOperand broadcast_operand(const SymOperand& operand, const SymDims& shape) {
  const std::optional<SymLayout> layout = broadcast_to(operand, shape);
  if (!layout) fail("{} does not broadcast to {}", operand.shape, shape);
  return viewed(operand, *layout);
}

Expr add_broadcast_input(SymProblem& problem, const SymOperand& operand, DType dtype) {
  return promoted(add_input(problem, broadcast_operand(operand, problem.shape)), dtype);
}

int checked_axis(std::string_view op, int64_t axis, const SymDims& shape) {
  if (axis < -shape.size() || axis >= shape.size()) fail("{}: axis {} is out of range for shape {}", op, axis, shape);
  return static_cast<int>(axis < 0 ? axis + shape.size() : axis);
}

void require_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) fail<InvalidType>("{}: needs a floating dtype, but got {}. Cast it first", op, dtype);
}

}  // namespace baton

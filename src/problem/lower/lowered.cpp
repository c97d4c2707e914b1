#include "problem/lower/lowered.hpp"

#include "core/text.hpp"
#include "problem/lower/promotion.hpp"
#include "problem/slots.hpp"

namespace baton {

void Lowered::set_result(const Expr& value, DType dtype, const Dims& shape, const Dims& order, const Dims& axes) {
  result = {dense_in_order(shape, order), dtype};
  result_axes = axes;
  problem.outputs = {{storable(value, dtype), with_axes(result, axes)}};
}

void Lowered::write_into(std::string_view op, const Operand& out) {
  if (out.shape != result.shape) fail("{}: out is {}, but the result is {}", op, out.shape, result.shape);
  if (category_of(out.dtype) < category_of(result.dtype)) {
    fail<InvalidType>("{}: out is {}, but the result is {}. Cast it if you mean that", op, out.dtype, result.dtype);
  }
  if (may_overlap_itself(out)) {
    fail("{}: out overlaps itself: its shape is {} and its strides are {}", op, out.shape, out.strides);
  }
  Output& output = problem.outputs.front();
  if (out.dtype != result.dtype && !is_floating(result.dtype)) output.value = cast(output.value, result.dtype);
  output = {storable(output.value, out.dtype), with_axes(out, result_axes)};
  result = out;
}

Operand viewed(const Operand& operand, const Layout& layout) {
  return {layout, operand.dtype, operand.alignment, operand.constant, operand.shared_by_shapes};
}

Operand with_axes(const Operand& operand, const Dims& axes) {
  Layout layout;
  for (const int64_t axis : axes) {
    layout.shape.push_back(axis < 0 ? 1 : operand.shape[axis]);
    layout.strides.push_back(axis < 0 ? 0 : operand.strides[axis]);
  }
  return viewed(operand, layout);
}

Expr add_broadcast_input(Problem& problem, const Operand& operand, DType dtype) {
  return promoted(add_input(problem, viewed(operand, broadcast_to(operand, problem.shape).value())), dtype);
}

int checked_axis(std::string_view op, int64_t axis, const Dims& shape) {
  if (axis < -shape.size() || axis >= shape.size()) fail("{}: axis {} is out of range for shape {}", op, axis, shape);
  return static_cast<int>(axis < 0 ? axis + shape.size() : axis);
}

void require_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) fail<InvalidType>("{}: needs a floating dtype, but got {}. Cast it first", op, dtype);
}

}  // namespace baton

#include "problem/lower/elementwise.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/lower/promotion.hpp"
#include "problem/narrow_scalars.hpp"
#include "problem/slots.hpp"

namespace baton::lower {
namespace {

DType dtype_at(ArgumentKind kind) {
  if (kind == ArgumentKind::real) return DType::f64;
  return kind == ArgumentKind::integer ? DType::i64 : DType::boolean;
}

bool is_broadcast(const SymLayout& layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (is_zero(layout.strides[axis]) && typical(layout.shape[axis]) > 1) return true;
  }
  return false;
}

DType common_dtype(const Elementwise& op, SymOperands operands) {
  const Function& function = *op.function;
  if (function.dtype_rule == DTypeRule::logical) return DType::boolean;
  Promotion promotion;
  auto operand = operands.begin();
  for (int position = 0; position < function.arity; ++position) {
    const bool is_tensor = op.argument_kinds[position] == ArgumentKind::tensor;
    if (position > 0 || function.dtype_rule != DTypeRule::choice) {
      is_tensor ? promotion.add(*operand) : promotion.add_number(dtype_at(op.argument_kinds[position]));
    }
    if (is_tensor) ++operand;
  }
  const DType dtype = promotion.dtype();
  if (function.dtype_rule == DTypeRule::numeric && dtype == DType::boolean) {
    fail<InvalidType>("{}: does not take bool. Cast it first", function.name);
  }
  if (function.dtype_rule == DTypeRule::integral && is_floating(dtype))
    fail<InvalidType>("{}: takes integers and bool, but got {}", function.name, dtype);
  return function.dtype_rule == DTypeRule::floating && !is_floating(dtype) ? DType::f32 : dtype;
}

/// The dtype in which the function sees its argument number `position`.
DType argument_dtype(const Elementwise& op, int position, DType common) {
  const DTypeRule dtype_rule = op.function->dtype_rule;
  if (dtype_rule == DTypeRule::logical || (dtype_rule == DTypeRule::choice && position == 0)) return DType::boolean;
  // Compare in i64, since the number may not fit the tensor's dtype: in `u8_tensor < 256`, it would wrap to 0.
  const bool has_integer = std::ranges::find(op.argument_kinds, ArgumentKind::integer) != op.argument_kinds.end();
  if (dtype_rule == DTypeRule::comparison && has_integer && !is_floating(common)) return DType::i64;
  return common == DType::boolean && dtype_rule != DTypeRule::integral ? DType::i32 : common;
}

Expr number_in(int slot, ArgumentKind kind, DType dtype) {
  if (kind == ArgumentKind::real && dtype == DType::boolean) return promoted(Expr::scalar(slot, DType::f32), dtype);
  // The cast tells NarrowScalars which dtype the number must fit.
  return is_integer(dtype) ? cast(Expr::scalar(slot, dtype), dtype) : Expr::scalar(slot, dtype);
}

}  // namespace

ArgumentKind argument_kind_of(DType dtype) {
  if (dtype == DType::f64) return ArgumentKind::real;
  return dtype == DType::i64 ? ArgumentKind::integer : ArgumentKind::boolean;
}

SymLowered start_map(std::string_view op, SymOperands operands) {
  SymLowered lowered;
  for (const SymOperand& operand : operands) {
    const std::optional<SymDims> shape = broadcast_shapes(lowered.problem.shape, operand.shape);
    if (!shape) fail("{}: shapes {} and {} don't broadcast", op, lowered.problem.shape, operand.shape);
    lowered.problem.shape = *shape;
  }
  return lowered;
}

void finish_map(SymLowered& lowered, const Expr& value, DType dtype) {
  const SymProblem& problem = lowered.problem;
  const Dims axes = identity_axes(problem.shape.size());
  const auto model = std::ranges::find_if_not(problem.inputs, is_broadcast);
  lowered.set_result(value, dtype, problem.shape, model == problem.inputs.end() ? axes : memory_order(*model), axes);
}

SymLowered Elementwise::lower(SymOperands operands) const {
  SymLowered lowered = start_map(function->name, operands);
  const DType common = common_dtype(*this, operands);
  const bool compares = function->dtype_rule == DTypeRule::comparison;

  std::vector<Expr> arguments;
  auto operand = operands.begin();
  int scalar = 0;
  for (int position = 0; position < function->arity; ++position) {
    const DType dtype = argument_dtype(*this, position, common);
    const Expr argument = argument_kinds[position] == ArgumentKind::tensor
                              ? add_broadcast_input(lowered.problem, *operand++, dtype)
                              : number_in(scalar++, argument_kinds[position], dtype);
    // Without rounding, an f16 tensor that was filled with 0.1 would not equal 0.1.
    arguments.push_back(compares && is_floating(dtype) ? cast(argument, dtype) : argument);
  }
  finish_map(lowered, function->build(arguments), compares ? DType::boolean : common);
  return lowered;
}

SymLowered Convert::lower(SymOperands operands) const {
  SymLowered lowered = start_map("cast", operands);
  const Expr value = cast(add_input(lowered.problem, operands[0]), dtype);
  const Dims axes = identity_axes(operands[0].rank());
  lowered.set_result(value, dtype, operands[0].shape, to_row_major ? axes : memory_order(operands[0]), axes);
  return lowered;
}

SymLowered BatchNorm::lower(SymOperands operands) const {
  const SymOperand& input = operands[0];
  require_floating("batch_norm", input.dtype);
  if (input.rank() < 2) fail("batch_norm: input is {}, but needs a batch axis and a channel axis", input.shape);

  SymLowered lowered = start_map("batch_norm", operands.first(1));
  const Expr x = add_input(lowered.problem, input);
  Dims channel_axis = Dims::filled(input.rank() - 1, -1);
  channel_axis[0] = 0;
  const auto next_parameter = [&](std::string_view name) {
    const SymOperand& parameter = operands[lowered.problem.inputs.size()];
    if (parameter.shape != SymDims{input.shape[1]}) {
      fail("batch_norm: {} is {}, but input {} has {} channels", name, parameter.shape, input.shape, input.shape[1]);
    }
    return add_broadcast_input(lowered.problem, with_axes(parameter, channel_axis), input.dtype);
  };
  const Expr mean = next_parameter("running_mean");
  const Expr deviation = call(Op::sqrt, {next_parameter("running_var") + Expr::scalar(0, input.dtype)});
  const Expr scaled = (x - mean) * ((has_weight ? next_parameter("weight") : constant_like(x, 1)) / deviation);
  finish_map(lowered, has_bias ? scaled + next_parameter("bias") : scaled, input.dtype);
  return lowered;
}

}  // namespace baton::lower

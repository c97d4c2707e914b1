#include "graph/passes/precompute.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/numbers.hpp"
#include "problem/slots.hpp"

namespace baton {

Precomputed precompute(Program& program, const Step& step, const Expr& value, const SymDims& shape, DType dtype) {
  Step recipe{.problem = {.inputs = step.problem.inputs, .outputs = {{.value = storable(value, dtype)}}},
              .inputs = step.inputs,
              .scalars = step.scalars};
  recipe.compact();
  SymProblem& problem = recipe.problem;
  problem.shape = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto varies = [&](const SymOperand& input) { return !is_zero(input.strides[axis]); };
    if (std::ranges::none_of(problem.inputs, varies)) problem.shape[axis] = shape[axis] == 0 ? 0 : 1;
  }
  for (SymOperand& input : problem.inputs) input.shape = problem.shape;

  const auto largest = std::ranges::max_element(problem.inputs, {},
                                                [](const SymOperand& input) { return typical(reach_of(input).last); });
  const Dims order = largest == problem.inputs.end() ? identity_axes(shape.size()) : memory_order(*largest);
  const SymLayout layout = dense_in_order(problem.shape, order);
  problem.outputs.front().operand = {layout, dtype};
  return {program.add({.role = Role::constant, .constant = program.recipe_for(recipe)}),
          {broadcast_to(layout, shape).value(), dtype}};
}

std::optional<Scalar> single_value(const Program& program, const Ref& ref, const SymOperand& operand) {
  if (!program.is_constant(ref) || !ref.offset.fixed() || !is_one(element_count(without_broadcast(operand).shape)))
    return std::nullopt;
  const Buffer bytes = program.array_of(ref).constant->bytes();
  const std::byte* element = bytes.host() + ref.offset.pinned();
  return is_floating(operand.dtype) ? Scalar{load_real(operand.dtype, element)}
                                    : Scalar{load_integer(operand.dtype, element)};
}

std::optional<std::vector<double>> small_constant(const Program& program, const Ref& ref, DType dtype) {
  constexpr int64_t most_bytes = 64 << 10;
  if (!is_floating(dtype) || !program.is_constant(ref) || program.array_of(ref).constant->size() > most_bytes)
    return std::nullopt;
  const Buffer bytes = program.array_of(ref).constant->bytes();
  std::vector<double> values(bytes.size() / size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = load_real(dtype, bytes.host() + (i * size_of(dtype)));
  return values;
}

bool is_finite_constant(const Program& program, const Step& step, int slot, int doublings) {
  const DType dtype = step.problem.inputs[slot].dtype;
  if (!program.is_fixed_constant(step, slot) || (dtype != DType::f32 && !is_16_bit(dtype))) return false;
  const Buffer bytes = program.array_of(step.inputs[slot]).constant->bytes();
  // The exponent lies in an element's upper 16 bits, and is all ones in an infinity or a NaN.
  const std::uint16_t exponent = dtype == DType::f16 ? 0x7c00 : 0x7f80;
  const int least_overflowing = exponent - (doublings << std::countr_zero(exponent));
  const int64_t size = size_of(dtype);
  bool is_finite = true;
  for (int64_t end = size; end <= bytes.size(); end += size) {
    std::uint16_t upper = 0;
    std::memcpy(&upper, bytes.host() + end - sizeof upper, sizeof upper);
    is_finite &= (upper & exponent) < least_overflowing;
  }
  return is_finite;
}

std::optional<double> number_of(const Program& program, const Step& step, const Expr& value) {
  if (value.op() == Op::constant) return value.term().value.real();
  if (value.op() != Op::scalar && value.op() != Op::read) return std::nullopt;
  const std::optional<Scalar> single =
      value.op() == Op::scalar ? step.scalars[value.slot()].fixed()
                               : single_value(program, step.inputs[value.slot()], step.problem.inputs[value.slot()]);
  return single ? std::optional{single->real()} : std::nullopt;
}

}  // namespace baton

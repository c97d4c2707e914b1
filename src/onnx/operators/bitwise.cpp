// Bitwise operators, in two's complement.
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/tensor_data.hpp"

namespace baton::onnx {
namespace {

/// Throws InvalidType unless all inputs have one integer dtype.
DType bitwise_dtype(const Call& call) {
  const DType dtype = call.input(0).dtype;
  for (const Value& input : call.inputs()) {
    if (!is_integer(input.dtype) || input.dtype != dtype)
      fail<InvalidType>("an input is {}, but all must have one integer dtype", input.dtype);
  }
  return dtype;
}

Values bitwise(const Call& call, std::string_view function) {
  bitwise_dtype(call);
  return {call.map(function, {call.input(0), call.input(1)})};
}

Values bitwise_not(const Call& call) {
  bitwise_dtype(call);
  return {call.map("bitwise_not", {call.input(0)})};
}

Values bit_shift(const Call& call) {
  if (!call.has("direction")) fail("direction is missing");
  const Op op = call.choice("direction", {"LEFT", "RIGHT"}) == 0 ? Op::shift_left : Op::shift_right;
  return {call.formula("bitwise", {call.input(0), call.input(1)}, bitwise_dtype(call),
                       [op](Exprs x) { return baton::call(op, {x[0], x[1]}); })};
}

/// Passes take an intermediate to have one dtype, but leave a scratch array alone. So the bits go through one.
Values bit_cast(const Call& call) {
  const Value& x = call.input(0);
  const DType dtype = dtype_from_code(call.integer("to"));
  if (size_of(dtype) != size_of(x.dtype)) fail<InvalidType>("{} and {} differ in size", x.dtype, dtype);
  if (dtype == x.dtype || (!is_floating(dtype) && !is_floating(x.dtype))) return {call.cast(x, dtype)};
  Value bits = call.builder().scratch(x.shape, x.dtype);
  call.builder().assign("bit_cast", bits, x);
  bits.dtype = dtype == DType::boolean ? DType::u8 : dtype;
  return {call.cast(call.builder().as_of_now(bits), dtype)};
}

constexpr auto bitwise_table = std::to_array<Operator>({
    {"BitCast", "to", bit_cast},
    {"BitShift", "direction=LEFT|RIGHT", bit_shift},
    {"BitwiseAnd", "", [](const Call& c) { return bitwise(c, "bitwise_and"); }},
    {"BitwiseNot", "", bitwise_not},
    {"BitwiseOr", "", [](const Call& c) { return bitwise(c, "bitwise_or"); }},
    {"BitwiseXor", "", [](const Call& c) { return bitwise(c, "bitwise_xor"); }},
});

}  // namespace

std::span<const Operator> bitwise_operators() { return bitwise_table; }

}  // namespace baton::onnx

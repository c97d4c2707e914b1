// Bitwise operators, in two's complement. Expr has no such primitives, so they are written in wrapping arithmetic.
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"

namespace baton::onnx {
namespace {

DType bitwise_dtype(const Call& call) {
  const DType dtype = call.input(0).dtype;
  for (const Value& input : call.inputs()) {
    if (!is_integer(input.dtype) || input.dtype != dtype)
      fail<InvalidType>("an input is {}, but all must have one integer dtype", input.dtype);
  }
  return dtype;
}

int bit_count(DType dtype) { return 8 * static_cast<int>(size_of(dtype)); }

Expr power_of_two(const Expr& exponent) { return call(Op::power, {constant_like(exponent, 2), exponent}); }

/// An arithmetic shift. From `bits - 1` places on only the sign is left, and the divisor would overflow.
Expr shifted_right(const Expr& x, const Expr& places, int bits) {
  const Expr sign = select(expr::less(x, 0), constant_like(x, -1), expr::zero_like(x));
  const Expr is_past_end = expr::either(expr::less(places, 0), expr::less(bits - 2, places));
  return select(is_past_end, sign, expr::floor_divide(x, power_of_two(places)));
}

/// Wrapping drops the bits that leave at the top. A negative count gives 0, as an integer's negative power does.
Values bit_shift(const Call& call) {
  if (!call.has("direction")) fail("direction is missing");
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == 0;
  const DType dtype = bitwise_dtype(call);
  return {call.formula("bit_shift", {call.input(0), call.input(1)}, dtype, [&](Exprs x) {
    return is_left ? x[0] * power_of_two(x[1]) : shifted_right(x[0], x[1], bit_count(compute_type(dtype)));
  })};
}

/// Sums, along a new axis of bit positions, the values of the bits that both inputs have.
Value common_bits(const Call& call) {
  const DType dtype = bitwise_dtype(call);
  const Values inputs{call.unsqueeze(call.input(0), -1), call.unsqueeze(call.input(1), -1),
                      call.count_to(bit_count(dtype))};
  const Value terms = call.formula("bitwise_and", inputs, compute_type(dtype), [&](Exprs x) {
    const auto bit_of = [&](const Expr& word) {
      const Expr shifted = shifted_right(word, x[2], bit_count(compute_type(dtype)));
      return expr::modulo(shifted, constant_like(word, 2));
    };
    return bit_of(x[0]) * bit_of(x[1]) * power_of_two(x[2]);
  });
  return call.cast(call.reduce(lower::Statistic::sum, terms, Dims{-1}, false), dtype);
}

/// A sum counts each common bit twice. OR counts it once, and XOR not at all.
Values sum_without_common_bits(const Call& call, int times) {
  const Value common = common_bits(call);
  return {call.formula("bitwise", {call.input(0), call.input(1), common}, common.dtype,
                       [&](Exprs x) { return x[0] + x[1] - (x[2] * times); })};
}

Values bitwise_not(const Call& call) {
  return {call.formula("bitwise_not", {call.input(0)}, bitwise_dtype(call), [](Exprs x) { return -x[0] - 1; })};
}

constexpr auto bitwise_table = std::to_array<Operator>({
    {"BitShift", "direction", bit_shift},
    {"BitwiseAnd", "", [](const Call& c) { return Values{common_bits(c)}; }},
    {"BitwiseNot", "", bitwise_not},
    {"BitwiseOr", "", [](const Call& c) { return sum_without_common_bits(c, 1); }},
    {"BitwiseXor", "", [](const Call& c) { return sum_without_common_bits(c, 2); }},
});

}  // namespace

std::span<const Operator> bitwise_operators() { return bitwise_table; }

}  // namespace baton::onnx

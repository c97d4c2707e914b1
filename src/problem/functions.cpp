#include "problem/functions.hpp"

#include <algorithm>
#include <array>
#include <numbers>

#include "core/text.hpp"

namespace baton {
namespace {

using Values = std::span<const Expr>;

Expr zero(const Expr& like) { return constant_like(like, 0); }
Expr one(const Expr& like) { return constant_like(like, 1); }
Expr less(const Expr& x, const Expr& y) { return call(Op::less, {x, y}); }
Expr differs(const Expr& x, const Expr& y) { return call(Op::logical_not, {call(Op::equal, {x, y})}); }
Expr relu(const Expr& x) { return call(Op::maximum, {x, zero(x)}); }
Expr sigmoid(const Expr& x) { return one(x) / (call(Op::exp, {-x}) + 1); }

Expr clamp(const Expr& x, const Expr& low, const Expr& high) {
  return call(Op::minimum, {call(Op::maximum, {x, low}), high});
}

Expr hard_sigmoid(const Expr& x) { return clamp(x * (1.0 / 6) + 0.5, zero(x), one(x)); }

Expr gelu(const Expr& x) { return x * (call(Op::erf, {x * (std::numbers::sqrt2 / 2)}) * 0.5 + 0.5); }

// (1 + tanh(y)) / 2 is sigmoid(2y), which needs one `exp` and has no cancellation for negative x.
Expr gelu_tanh(const Expr& x) {
  constexpr double factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / (call(Op::exp, {x * (x * x * (-0.044715 * factor) - factor)}) + 1);
}

Expr softplus(const Expr& x) { return relu(x) + call(Op::log1p, {call(Op::exp, {-call(Op::abs, {x})})}); }

// Zeros and NaN stay as they are.
Expr sign(const Expr& x) { return select(less(zero(x), x), one(x), select(less(x, zero(x)), -one(x), x)); }

Expr has_opposite_sign(const Expr& x, const Expr& y) {
  return select(less(y, zero(y)), less(zero(y), x), less(x, zero(y)));
}

// With the sign of the divisor, as in Python.
Expr floored_remainder(const Expr& x, const Expr& y) {
  const Expr rest = call(Op::remainder, {x, y});
  return select(has_opposite_sign(rest, y), rest + y, rest);
}

// As Python's `//`. It follows from the exact remainder, since `floor(x / y)` is wrong where the quotient rounds up to
// a whole number: 1 // 0.1 is 9.
Expr floored_quotient(const Expr& x, const Expr& y) {
  const Expr rest = call(Op::remainder, {x, y});
  const Expr is_opposite = has_opposite_sign(rest, y);
  if (!is_floating(x.dtype())) return select(is_opposite, (x / y) - 1, x / y);
  const Expr toward_zero = call(Op::round, {(x - rest) / y});
  return select(differs(y, zero(y)), select(is_opposite, toward_zero - 1, toward_zero), x / y);
}

template <Op op>
Expr direct(Values x) {
  return call(op, {x.begin(), x.end()});
}

template <Op op>
Expr swapped(Values x) {
  return call(op, {x[1], x[0]});
}

template <Op op>
Expr rounding(Values x) {
  return is_floating(x[0].dtype()) ? call(op, {x[0]}) : x[0];
}

template <Expr (*function)(const Expr&)>
Expr unary(Values x) {
  return function(x[0]);
}

bool is_boolean(Values x) { return x[0].dtype() == DType::boolean; }

template <Op on_integers, Op on_booleans>
Expr bitwise(Values x) {
  return call(is_boolean(x) ? on_booleans : on_integers, {x[0], x[1]});
}

Expr bitwise_xor(Values x) {
  return is_boolean(x) ? select(x[0], call(Op::logical_not, {x[1]}), x[1]) : call(Op::bitwise_xor, {x[0], x[1]});
}

Expr truncating_divide(Values x) {
  Expr quotient = x[0] / x[1];
  if (!is_floating(quotient.dtype())) return quotient;
  return select(less(quotient, zero(quotient)), call(Op::ceil, {quotient}), call(Op::floor, {quotient}));
}

using enum DTypeRule;

constexpr auto function_table = std::to_array<Function>({
    {"add", 2, any, direct<Op::add>},
    {"subtract", 2, numeric, direct<Op::subtract>},
    {"multiply", 2, any, direct<Op::multiply>},
    {"divide", 2, floating, direct<Op::divide>},
    {"divide_toward_zero", 2, numeric, truncating_divide},
    {"floor_divide", 2, numeric, [](Values x) { return floored_quotient(x[0], x[1]); }},
    {"fmod", 2, numeric, direct<Op::remainder>},
    {"remainder", 2, numeric, [](Values x) { return floored_remainder(x[0], x[1]); }},
    {"pow", 2, numeric, direct<Op::power>},
    {"minimum", 2, any, direct<Op::minimum>},
    {"maximum", 2, any, direct<Op::maximum>},
    {"clamp", 3, numeric, [](Values x) { return clamp(x[0], x[1], x[2]); }},
    {"negative", 1, numeric, direct<Op::negate>},
    {"abs", 1, numeric, direct<Op::abs>},
    {"sign", 1, numeric, unary<sign>},
    {"floor", 1, numeric, rounding<Op::floor>},
    {"ceil", 1, numeric, rounding<Op::ceil>},
    {"round", 1, numeric, rounding<Op::round>},
    {"reciprocal", 1, floating, [](Values x) { return one(x[0]) / x[0]; }},
    {"sqrt", 1, floating, direct<Op::sqrt>},
    {"rsqrt", 1, floating, [](Values x) { return one(x[0]) / call(Op::sqrt, {x[0]}); }},
    {"exp", 1, floating, direct<Op::exp>},
    {"log", 1, floating, direct<Op::log>},
    {"sin", 1, floating, direct<Op::sin>},
    {"cos", 1, floating, direct<Op::cos>},
    {"erf", 1, floating, direct<Op::erf>},

    {"equal", 2, comparison, direct<Op::equal>},
    {"not_equal", 2, comparison, [](Values x) { return differs(x[0], x[1]); }},
    {"less", 2, comparison, direct<Op::less>},
    {"less_equal", 2, comparison, direct<Op::less_equal>},
    {"greater", 2, comparison, swapped<Op::less>},
    {"greater_equal", 2, comparison, swapped<Op::less_equal>},
    {"isnan", 1, comparison, [](Values x) { return differs(x[0], x[0]); }},
    {"logical_not", 1, logical, direct<Op::logical_not>},
    {"logical_and", 2, logical, direct<Op::logical_and>},
    {"logical_or", 2, logical, direct<Op::logical_or>},
    {"bitwise_not", 1, integral, [](Values x) { return is_boolean(x) ? call(Op::logical_not, {x[0]}) : -x[0] - 1; }},
    {"bitwise_and", 2, integral, bitwise<Op::bitwise_and, Op::logical_and>},
    {"bitwise_or", 2, integral, bitwise<Op::bitwise_or, Op::logical_or>},
    {"bitwise_xor", 2, integral, bitwise_xor},
    {"where", 3, choice, [](Values x) { return select(x[0], x[1], x[2]); }},

    {"relu", 1, numeric, unary<relu>},
    {"leaky_relu", 2, floating, [](Values x) { return select(less(x[0], zero(x[0])), x[0] * x[1], x[0]); }},
    {"elu", 2, floating, [](Values x) { return select(less(x[0], zero(x[0])), call(Op::expm1, {x[0]}) * x[1], x[0]); }},
    {"sigmoid", 1, floating, unary<sigmoid>},
    {"tanh", 1, floating, direct<Op::tanh>},
    {"silu", 1, floating, [](Values x) { return x[0] / (call(Op::exp, {-x[0]}) + 1); }},
    {"gelu", 1, floating, unary<gelu>},
    {"gelu_tanh", 1, floating, unary<gelu_tanh>},
    {"softplus", 1, floating, unary<softplus>},
    {"hardsigmoid", 1, floating, unary<hard_sigmoid>},
    {"hardswish", 1, floating, [](Values x) { return x[0] * hard_sigmoid(x[0]); }},
});

}  // namespace

std::span<const Function> all_functions() { return function_table; }

const Function& function_named(std::string_view name) {
  const auto* const found = std::ranges::find(function_table, name, &Function::name);
  if (found == function_table.end()) fail("there is no elementwise function {}", in_quotes(name));
  return *found;
}

}  // namespace baton

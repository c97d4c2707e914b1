// Elementwise functions that only ONNX has, each written as one formula of Expr's primitives. Each avoids the
// cancellation and the overflow of its textbook form, so its relative error stays within a few ulps.
#include <cmath>
#include <numbers>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/functions.hpp"
#include "problem/lower/expr_math.hpp"

namespace baton::onnx {
namespace {

/// Extends a function of `|x|` that is 0 at 0 to an odd function. A zero keeps its sign.
Expr with_sign_of(const Expr& x, const Expr& magnitude) {
  return select(expr::less(x, 0), -magnitude, select(expr::equal(x, 0), x, magnitude));
}

/// For a slope from -1 to 1.
Expr angle_of_gentle_slope(const Expr& slope) {
  // A minimax fit of `atan(t) / t` in powers of t², whose relative error is under a third of f32's unit roundoff.
  std::vector coefficients{1.0,           -0.333331527, 0.199937728,   -0.142110551, 0.106660038,
                           -0.0755221224, 0.0432118342, -0.0163679102, 0.00292068744};
  Expr t = slope;
  if (compute_type(slope.dtype()) == DType::f64) {
    // Twice the tangent of half the angle, of which each term of the Taylor series adds 2.5 bits.
    t = slope / (expr::sqrt((slope * slope * 0.25) + 0.25) + 0.5);
    coefficients.resize(20);
    for (int k = 0; k < std::ssize(coefficients); ++k) coefficients[k] = std::pow(-0.25, k) / ((2 * k) + 1);
  }
  const Expr square = t * t;
  Expr series = constant_like(t, coefficients.back());
  for (auto next = coefficients.rbegin() + 1; next != coefficients.rend(); ++next) series = (series * square) + *next;
  return t * series;
}

/// A steep slope has the complement of its reciprocal's angle.
Expr arctangent(const Expr& x) {
  const Expr size = expr::abs(x);
  const Expr limited = expr::minimum(expr::maximum(x, -1), 1);
  const Expr angle = angle_of_gentle_slope(limited / expr::maximum(size, 1));
  return select(expr::less(1, size), (limited * (std::numbers::pi / 2)) - angle, angle);
}

Expr arcsine(const Expr& x) { return angle_of_gentle_slope(x / (expr::sqrt(expr::one_minus(x) * (x + 1)) + 1)) * 2; }
Expr arccosine(const Expr& x) { return arctangent(expr::sqrt(expr::one_minus(x) / (x + 1))) * 2; }
Expr tangent(const Expr& x) { return select(expr::equal(x, 0), x, call(Op::sin, {x}) / expr::cos(x)); }

/// `exp(|x|) / 2`, which is still finite a little beyond where `exp` overflows.
Expr half_exponential(const Expr& x) {
  const Expr root = expr::exp(expr::abs(x) * 0.5);
  return root * 0.5 * root;
}

Expr hyperbolic_cosine(const Expr& x) { return half_exponential(x) + (expr::exp(-expr::abs(x)) * 0.5); }

Expr hyperbolic_sine(const Expr& x) {
  constexpr double negligible_tail = 20;  // From here on, exp(-x) is below half an ulp of exp(x), even in f64.
  const Expr rise = expr::expm1(expr::abs(x));
  return with_sign_of(
      x, select(expr::less(expr::abs(x), negligible_tail), (rise + (rise / (rise + 1))) * 0.5, half_exponential(x)));
}

/// asinh and acosh both equal `log(2x)` for a large x, whose square could overflow.
Expr log_of_double_if_large(const Expr& x, const Expr& otherwise) {
  return select(expr::less(0x1p28, x), expr::log(x) + std::numbers::ln2, otherwise);
}

Expr area_sine(const Expr& x) {
  const Expr size = expr::abs(x);
  const Expr square = size * size;
  return with_sign_of(x, log_of_double_if_large(size, expr::log1p(size + (square / (expr::sqrt(square + 1) + 1)))));
}

Expr area_cosine(const Expr& x) {
  return log_of_double_if_large(x, expr::log1p(x - 1 + (expr::sqrt(x - 1) * expr::sqrt(x + 1))));
}

Expr area_tangent(const Expr& x) {
  const Expr size = expr::abs(x);
  return with_sign_of(x, expr::log1p(size * 2 / expr::one_minus(size)) * 0.5);
}

Expr softsign(const Expr& x) { return x / (expr::abs(x) + 1); }
Expr mish(const Expr& x) { return x * call(Op::tanh, {function_named("softplus").build({&x, 1})}); }
Expr swish(const Expr& x, double alpha) { return x / (expr::exp(x * -alpha) + 1); }

Values real_formula(const Call& call, const Values& inputs, const std::function<Expr(Exprs)>& element) {
  const std::string_view name = find_operator(call.node().qualified_type())->name;
  require_floating(name, inputs.front().dtype);
  return {call.formula(name, inputs, inputs.front().dtype, element)};
}

Values real_function(const Call& call, const std::function<Expr(const Expr&)>& function) {
  return real_formula(call, {call.input(0)}, [&](Exprs x) { return function(x[0]); });
}

template <Expr (*Function)(const Expr&)>
Values plain_function(const Call& call) {
  return real_function(call, Function);
}

Values celu(const Call& call) {
  const double alpha = call.real("alpha", 1);
  return real_function(
      call, [&](const Expr& x) { return expr::maximum(x, 0) + expr::minimum(expr::expm1(x / alpha) * alpha, 0); });
}

Values selu(const Call& call) {
  const double alpha = call.real("alpha", 1.67326319217681884765625);
  const double gamma = call.real("gamma", 1.05070102214813232421875);
  return real_function(call,
                       [&](const Expr& x) { return select(expr::less(0, x), x, expr::expm1(x) * alpha) * gamma; });
}

Values thresholded_relu(const Call& call) {
  return real_function(
      call, [&](const Expr& x) { return select(expr::less(call.real("alpha", 1), x), x, expr::zero_like(x)); });
}

Values shrink(const Call& call) {
  const Value& input = call.input(0);
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  const Value result =
      call.formula("shrink", {input}, is_floating(input.dtype) ? input.dtype : DType::f64, [&](Exprs x) {
        return select(expr::less(x[0], -limit), x[0] + bias,
                      select(expr::less(limit, x[0]), x[0] - bias, expr::zero_like(x[0])));
      });
  return {call.cast(result, input.dtype)};
}

Values is_infinite(const Call& call) {
  return real_function(call, [&](const Expr& x) {
    const Expr counts = select(expr::less(x, 0), Expr::constant(call.flag("detect_negative", true), DType::boolean),
                               Expr::constant(call.flag("detect_positive", true), DType::boolean));
    return baton::call(Op::logical_and, {expr::is_infinite(x), counts});
  });
}

Values scaled_swish(const Call& call, double default_alpha) {
  return real_function(call, [&](const Expr& x) { return swish(x, call.real("alpha", default_alpha)); });
}

/// `activation(gate) * value`.
Values gated_unit(const Call& call, const std::function<Expr(const Expr&)>& activation) {
  if (call.input(0).shape != call.input(1).shape)
    fail("the inputs are {} and {}, but must have one shape", call.input(0).shape, call.input(1).shape);
  return real_formula(call, {call.input(0), call.input(1)}, [&](Exprs x) { return activation(x[0]) * x[1]; });
}

Values geglu(const Call& call) {
  const Function& gelu = function_named(call.choice("approximate", {"none", "tanh"}) == 1 ? "gelu_tanh" : "gelu");
  return gated_unit(call, [&](const Expr& x) { return gelu.build({&x, 1}); });
}

Values swiglu(const Call& call) {
  return gated_unit(call, [&](const Expr& x) { return swish(x, call.real("alpha", 1)); });
}

/// `a0 - a1 * cos(angle) + a2 * cos(2 * angle)`, where the angle goes once round the circle along the window.
Values cosine_window(const Call& call, double a0, double a1, double a2) {
  const std::vector<SymInt> size = call.known_sizes(0);
  if (size.size() != 1 || size[0] < 0) fail("the size must be one number that is not negative");
  const DType dtype = call.dtype("output_datatype", DType::f32);
  const Values inputs{call.count_to(size[0]), call.size_scalar(size[0] - (call.flag("periodic", true) ? 0 : 1))};
  const Value window = call.formula("window", inputs, dtype == DType::f64 ? dtype : DType::f32, [&](Exprs x) {
    const Expr angle = x[0] / x[1] * (2 * std::numbers::pi);
    return (expr::cos(angle) * -a1) + (expr::cos(angle * 2) * a2) + a0;
  });
  return {call.cast(window, dtype)};
}

Values hamming_window(const Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54), call.real("beta", 0.46), 0);
}

constexpr auto math_function_table = std::to_array<Operator>({
    {"Acos", "", plain_function<arccosine>},
    {"Acosh", "", plain_function<area_cosine>},
    {"Asin", "", plain_function<arcsine>},
    {"Asinh", "", plain_function<area_sine>},
    {"Atan", "", plain_function<arctangent>},
    {"Atanh", "", plain_function<area_tangent>},
    {"BlackmanWindow", "output_datatype periodic", [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
    {"Celu", "alpha", celu},
    {"Cosh", "", plain_function<hyperbolic_cosine>},
    {"Expm1", "", plain_function<expr::expm1>},
    {"GeGLU", "approximate=none|tanh", geglu},
    {"HammingWindow", "alpha beta output_datatype periodic", hamming_window},
    {"HannWindow", "output_datatype periodic", [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
    {"IsInf", "detect_negative detect_positive", is_infinite},
    {"Log1p", "", plain_function<expr::log1p>},
    {"Mish", "", plain_function<mish>},
    {"Selu", "alpha gamma", selu},
    {"Shrink", "bias lambd", shrink},
    {"Sinh", "", plain_function<hyperbolic_sine>},
    {"Softsign", "", plain_function<softsign>},
    {"SwiGLU", "alpha", swiglu},
    {"Swish", "alpha", [](const Call& c) { return scaled_swish(c, 1); }},
    {"Tan", "", plain_function<tangent>},
    {"ThresholdedRelu", "alpha", thresholded_relu},
    {"com.microsoft.QuickGelu", "alpha", [](const Call& c) { return scaled_swish(c, 1.702); }},
});

}  // namespace

std::span<const Operator> math_function_operators() { return math_function_table; }

}  // namespace baton::onnx

#include "problem/reference/number.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/lazy.hpp"
#include "problem/primitives.hpp"

namespace baton::reference {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();

double distance(double left, double right) {
  if (left == right || (std::isnan(left) && std::isnan(right))) return 0;
  return std::isnan(left - right) ? unbounded : std::abs(left - right);
}

/// How far `function` moves from `exact` at the ends of its arguments' ranges.
template <class Function>
double spread(const Function& function, double exact, const Number& x, const Number& y) {
  if (x.error == 0 && y.error == 0) return 0;
  double most = 0;
  for (const double dx : {-x.error, x.error}) {
    for (const double dy : {-y.error, y.error})
      most = std::max(most, distance(function(x.real + dx, y.real + dy), exact));
  }
  return most;
}

/// 1 if the error intervals of `x` and `y` overlap, so that a comparison may go either way. Otherwise 0.
double comparison_error(const Number& x, const Number& y) {
  return x.error + y.error > 0 && std::abs(x.real - y.real) <= x.error + y.error ? 1 : 0;
}

Number compute_real(const Primitive& function, DType type, const Number& x, const Number& y) {
  // Emulate f32's overflow to infinity, but not its rounding, which the error bound covers.
  const auto in_range = [&](double first, double second) {
    const double value = function.real(first, second);
    return type == DType::f32 && std::isinf(static_cast<float>(value)) ? value * unbounded : value;
  };
  Number result{in_range(x.real, y.real)};
  result.error = spread(in_range, result.real, x, y);
  if (function.relative_error == 0 || !std::isfinite(result.real)) return result;

  const auto& roundoff = once([] { return std::array{unit_roundoff(DType::f64), unit_roundoff(DType::f32)}; });
  const auto& step = once([] { return std::array{smallest_step(DType::f64), smallest_step(DType::f32)}; });
  const double u = roundoff[static_cast<int>(type)];
  // The basic operations keep subnormal results. The others may flush them to zero.
  const double underflow = step[static_cast<int>(type)] / (function.relative_error > 1 ? 2 * u : 1);
  result.error += u * (function.relative_error * std::abs(result.real) + function.absolute_error) + underflow;
  return result;
}

}  // namespace

Number load_number(DType dtype, const std::byte* element) {
  return is_floating(dtype) ? Number{load_real(dtype, element)} : Number::of_integer(load_integer(dtype, element));
}

Number number_of(const Scalar& scalar, DType dtype) {
  if (is_floating(dtype)) return {round_to(dtype, scalar.real())};
  return Number::of_integer(wrap_to(dtype, scalar.integer()));
}

Number convert(const Number& x, DType from, DType to) {
  if (is_floating(to)) {
    const auto rounded = [&](double value, double) { return round_to(to, value); };
    Number result{round_to(to, x.real)};
    result.error = spread(rounded, result.real, x, {});
    return result;
  }
  Number result = Number::of_integer(is_floating(from) ? truncate_to(to, x.real) : wrap_to(to, x.integer));
  const auto truncated = [&](double value, double) { return static_cast<double>(truncate_to(to, value)); };
  result.error = to == DType::boolean ? comparison_error(x, {}) : spread(truncated, result.real, x, {});
  return result;
}

Number choose(const Number& condition, const Number& if_true, const Number& if_false) {
  Number result = condition.integer != 0 ? if_true : if_false;
  if (condition.error > 0) result.error = distance(if_true.real, if_false.real) + if_true.error + if_false.error;
  return result;
}

Number compute(Op op, DType type, const Number& x, const Number& y) {
  const Primitive& function = primitive(op);
  if (is_floating(type) && !function.gives_boolean) return compute_real(function, type, x, y);

  const DType result_type = function.gives_boolean ? DType::boolean : type;
  Number result = Number::of_integer(is_floating(type) ? static_cast<int64_t>(function.real(x.real, y.real))
                                                       : wrap_to(result_type, function.integer(x.integer, y.integer)));
  if (x.error + y.error == 0) return result;
  if (!function.gives_boolean) {
    result.error = unbounded;
  } else {
    // `x == x` is the test for NaN, and rounding does not change that.
    result.error = type == DType::boolean ? 1 : (&x == &y ? 0 : comparison_error(x, y));
  }
  return result;
}

}  // namespace baton::reference

// Short names for Expr's primitives, so that a long formula reads as it would on paper.
#pragma once

#include <limits>

#include "problem/expr.hpp"

namespace baton::expr {

inline Expr abs(const Expr& x) { return call(Op::abs, {x}); }
inline Expr cos(const Expr& x) { return call(Op::cos, {x}); }
inline Expr exp(const Expr& x) { return call(Op::exp, {x}); }
inline Expr expm1(const Expr& x) { return call(Op::expm1, {x}); }
inline Expr floor(const Expr& x) { return call(Op::floor, {x}); }
inline Expr log(const Expr& x) { return call(Op::log, {x}); }
inline Expr log1p(const Expr& x) { return call(Op::log1p, {x}); }
inline Expr sin(const Expr& x) { return call(Op::sin, {x}); }
inline Expr tanh(const Expr& x) { return call(Op::tanh, {x}); }
inline Expr sqrt(const Expr& x) { return call(Op::sqrt, {x}); }

inline Expr maximum(const Expr& x, const Expr& y) { return call(Op::maximum, {x, y}); }
inline Expr maximum(const Expr& x, Scalar y) { return maximum(x, constant_like(x, y)); }
inline Expr minimum(const Expr& x, const Expr& y) { return call(Op::minimum, {x, y}); }
inline Expr minimum(const Expr& x, Scalar y) { return minimum(x, constant_like(x, y)); }

inline Expr bitwise_and(const Expr& x, Scalar y) { return call(Op::bitwise_and, {x, constant_like(x, y)}); }
inline Expr bitwise_xor(const Expr& x, const Expr& y) { return call(Op::bitwise_xor, {x, y}); }
inline Expr shift_right(const Expr& x, Scalar y) { return call(Op::shift_right, {x, constant_like(x, y)}); }

inline Expr equal(const Expr& x, const Expr& y) { return call(Op::equal, {x, y}); }
inline Expr equal(const Expr& x, Scalar y) { return equal(x, constant_like(x, y)); }
inline Expr less(const Expr& x, const Expr& y) { return call(Op::less, {x, y}); }
inline Expr less(const Expr& x, Scalar y) { return less(x, constant_like(x, y)); }
inline Expr less(Scalar x, const Expr& y) { return less(constant_like(y, x), y); }
inline Expr both(const Expr& x, const Expr& y) { return call(Op::logical_and, {x, y}); }
inline Expr either(const Expr& x, const Expr& y) { return call(Op::logical_or, {x, y}); }
/// Whether `0 <= index < extent`.
inline Expr is_within(const Expr& index, const Expr& extent) { return both(less(-1, index), less(index, extent)); }
inline Expr is_infinite(const Expr& x) { return equal(abs(x), std::numeric_limits<double>::infinity()); }

inline Expr zero_like(const Expr& x) { return constant_like(x, 0); }
inline Expr one_minus(const Expr& x) { return constant_like(x, 1) - x; }
inline Expr reciprocal(const Expr& x) { return constant_like(x, 1) / x; }

/// For integers, with a divisor above 0: the quotient rounded down, and the remainder that goes with it.
inline Expr floor_divide(const Expr& x, const Expr& y) {
  const Expr quotient = x / y;
  return select(less(x, quotient * y), quotient - 1, quotient);
}
inline Expr modulo(const Expr& x, const Expr& y) { return x - (floor_divide(x, y) * y); }

/// The weight of a pixel at `distance` in cubic convolution. `a` is the kernel's slope at distance 1.
inline Expr cubic_weight(const Expr& distance, double a) {
  const Expr d = abs(distance);
  const Expr near = (((d * (a + 2)) - (a + 3)) * d * d) + 1;
  const Expr far = (d - 1) * (d - 2) * (d - 2) * a;
  return select(less(d, 1), near, select(less(2, d), zero_like(d), far));
}

}  // namespace baton::expr

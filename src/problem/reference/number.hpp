// The reference's arithmetic: float64 values that carry a bound on the error of a correct result.
#pragma once

#include "problem/expr.hpp"

namespace baton::reference {

struct Number {
  double real = 0;
  int64_t integer = 0;  ///< The exact value, for an integer or boolean.

  /// The absolute error bound for a result computed in the Expr's compute types, with the errors that primitives allow.
  double error = 0;

  static Number of_integer(int64_t value) { return {static_cast<double>(value), value}; }
};

Number load_number(DType dtype, const std::byte* element);
Number number_of(const Scalar& scalar, DType dtype);

Number convert(const Number& x, DType from, DType to);
Number choose(const Number& condition, const Number& if_true, const Number& if_false);

/// A primitive on arguments of `type`. For a unary primitive, pass the argument as both `x` and `y`.
Number compute(Op op, DType type, const Number& x, const Number& y);

}  // namespace baton::reference

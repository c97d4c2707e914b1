// The table of the functions that an Expr can call, and that every back end therefore implements.
#pragma once

#include <string_view>

#include "problem/expr.hpp"

namespace baton {

struct Primitive {
  std::string_view name;  ///< The enumerator's own.
  int arity = 0;

  /// The reference implementations. Each is null if the primitive does not take that kind of argument, and both are
  /// null for the ops before `negate`. Booleans count as integers.
  double (*real)(double, double) = nullptr;
  int64_t (*integer)(int64_t, int64_t) = nullptr;

  /// The error allowed in a back end, in unit roundoffs: `relative_error * |exact| + absolute_error`.
  double relative_error = 0;
  double absolute_error = 0;

  bool gives_boolean = false;
};

const Primitive& primitive(Op op);

}  // namespace baton

// Ops that lower to a Map which reads every operand at the index that it writes.
#pragma once

#include "problem/functions.hpp"
#include "problem/lower/lowered.hpp"

namespace baton::lower {

/// The kind of one argument of a function. Tensor arguments take the operands in order, and numbers take the scalars.
enum class ArgumentKind : std::uint16_t { tensor, boolean, integer, real };

/// For a Scalar of that dtype.
ArgumentKind argument_kind_of(DType dtype);

struct Elementwise {
  const Function* function;
  std::array<ArgumentKind, 4> argument_kinds{};

  SymLowered lower(SymOperands operands) const;
};

/// A cast, or with the operand's own dtype a copy.
struct Convert {
  DType dtype;
  bool to_row_major = false;

  SymLowered lower(SymOperands operands) const;
};

/// Operands: the input [n, c, ...], the mean and the variance, then the weight and the bias if present. Scalar: eps.
struct BatchNorm {
  bool has_weight = false;
  bool has_bias = false;

  SymLowered lower(SymOperands operands) const;
};

/// Starts a Map over the shape that the operands broadcast to.
SymLowered start_map(std::string_view op, SymOperands operands);

/// Completes a Map from `start_map`. The result has the memory order of the first input that is not broadcast.
void finish_map(SymLowered& lowered, const Expr& value, DType dtype);

}  // namespace baton::lower

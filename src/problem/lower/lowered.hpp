// An op lowers to one Problem. Each op is a struct of its attributes with a function `lower`, which checks the operands
// and throws InvalidArgument or InvalidType. The bytes of that struct are a cache key, so it has no padding.
//
// Lowerings work on symbolic sizes, so that a graph needs them only once. An eager call takes the same path with plain
// numbers, through `lower_fixed`.
#pragma once

#include <functional>

#include "problem/symbolic.hpp"

namespace baton {

using SymOperands = std::span<const SymOperand>;

/// A range check on an index tensor: each element of the op's operand must be in [-extent, extent). The code that runs
/// the op performs the check.
template <class Int>
struct BasicIndexCheck {
  int operand = 0;
  Int extent = 0;
};
using IndexCheck = BasicIndexCheck<int64_t>;

template <class Int>
struct BasicLowered {
  /// The problem's input `i` is a view of the op's operand `i`, with the same base address. It has one output.
  BasicProblem<Int> problem;

  /// The result as the op's caller indexes it, in the op's preferred layout.
  BasicOperand<Int> result;

  /// For each axis of the problem's output, the result's axis, or -1 for an axis of extent 1 that the result lacks.
  Dims result_axes;

  /// Scalars that come from the shapes, such as the count of a mean. Their slots follow those of the op's own.
  std::vector<std::conditional_t<std::is_integral_v<Int>, Scalar, SymScalar>> scalars;

  std::vector<BasicIndexCheck<Int>> index_checks;

  /// Makes `value` the output: a new dense array of `dtype` whose axes lie in memory in `order`.
  void set_result(const Expr& value, DType dtype, const BasicDims<Int>& shape, const Dims& order, const Dims& axes);

  /// Redirects the result to the caller's `out`, which must have the result's shape, and a dtype of the same or a
  /// higher category (boolean < integer < floating).
  void write_into(std::string_view op, const BasicOperand<Int>& out);
};
using Lowered = BasicLowered<int64_t>;
using SymLowered = BasicLowered<SymInt>;

using Lowering = std::function<SymLowered(SymOperands)>;

Lowered lower_with_numbers(const Lowering& lower, std::span<const Operand> operands);

/// Lowers `op` for operands whose sizes are numbers.
template <class Op>
Lowered lower_fixed(const Op& op, std::span<const Operand> operands) {
  return lower_with_numbers([&](SymOperands symbolic) { return op.lower(symbolic); }, operands);
}

/// Throws InvalidArgument if it does not broadcast. That can happen after `broadcast_shapes` has passed it: while a
/// graph is recorded, the guesses about named axes may contradict each other.
SymOperand broadcast_operand(const SymOperand& operand, const SymDims& shape);

/// Adds `operand`, broadcast to the problem's shape, as an input and returns a read of it in the compute type of
/// `dtype`.
Expr add_broadcast_input(SymProblem& problem, const SymOperand& operand, DType dtype);

/// `axis` counted from the front. Throws unless it is in [-rank, rank).
int checked_axis(std::string_view op, int64_t axis, const SymDims& shape);

inline SymInt rows_of(const SymOperand& matrices) { return matrices.shape[matrices.rank() - 2]; }

void require_floating(std::string_view op, DType dtype);

}  // namespace baton

// An op lowers to one Problem. Each op is a struct of its attributes with a function `lower`, which checks the operands
// and throws InvalidArgument or InvalidType. The bytes of that struct are a cache key, so it has no padding.
#pragma once

#include <functional>

#include "problem/problem.hpp"

namespace baton {

using Operands = std::span<const Operand>;

/// Each element of an op's operand must be from `-extent` up to `extent`. Whoever runs the op sees to that.
struct IndexCheck {
  int operand = 0;
  int64_t extent = 0;
};

struct Lowered {
  /// Its input `i` is a view of the op's operand `i` from the same element 0. It has one output.
  Problem problem;

  /// The result as the op's caller indexes it, laid out as the op likes best.
  Operand result;

  /// For each axis of the problem's output, the result's axis, or -1 for an axis of extent 1 that the result lacks.
  Dims result_axes;

  /// Scalars that come from the shapes, such as the count of a mean. Their slots follow those of the op's own.
  std::vector<Scalar> scalars;

  std::vector<IndexCheck> index_checks;

  /// Makes `value` the output: a new dense array of `dtype` whose axes lie in memory in `order`.
  void set_result(const Expr& value, DType dtype, const Dims& shape, const Dims& order, const Dims& axes);

  /// Has the result go to a view of the caller's. It must have the result's shape, and a dtype of the same category or
  /// a higher one.
  void write_into(std::string_view op, const Operand& out);
};

using Lowering = std::function<Lowered(Operands)>;

/// `operand` with another layout.
Operand viewed(const Operand& operand, const Layout& layout);

/// `operand` with its axes picked by `axes`, where -1 gives a new axis of extent 1.
Operand with_axes(const Operand& operand, const Dims& axes);

/// Adds `operand`, broadcast to the problem's shape, as an input and returns a read of it in the compute type of
/// `dtype`.
Expr add_broadcast_input(Problem& problem, const Operand& operand, DType dtype);

/// `axis` counted from the front. Throws unless it is from `-rank` up to `rank`.
int checked_axis(std::string_view op, int64_t axis, const Dims& shape);

inline int64_t rows_of(const Operand& matrices) { return matrices.shape[matrices.rank() - 2]; }

void require_floating(std::string_view op, DType dtype);

}  // namespace baton

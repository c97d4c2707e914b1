// The layouts that fast kernels and vendor libraries need, and into which other operands are staged (copied).
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// The operand is fully aligned. For a Matmul, one of its last two axes has stride 1 and the other strides are
/// multiples of 16 bytes. For any other kind it is row-major.
bool is_contiguous_and_aligned(const Problem& problem, const Operand& operand);

/// Whether `source` is a plain read of such an operand. It must be a reference into `problem`.
bool is_contiguous_and_aligned(const Problem& problem, const Source& source);

/// A contiguous, aligned array for a source's values. For a Matmul it is column-major if the source is, and has extent
/// 1 on the batch axes along which the source is broadcast.
Operand staged_source(const Problem& problem, const Source& source);

/// A contiguous, aligned array for the core's result, in the accumulator's type.
Operand staged_result(const Problem& problem);

}  // namespace baton

// The layouts that fast kernels and vendor libraries expect of a core's sources and output. See routes.hpp.
#pragma once

#include "problem/problem.hpp"

namespace baton {

bool is_contiguous_and_aligned(const Problem& problem, const Operand& operand);

/// Whether `source`, which is the problem's own, reads a tidy input as it is.
bool is_contiguous_and_aligned(const Problem& problem, const Source& source);

/// A tidy array for a source's values. A Matmul's keeps the source's order of rows and columns, and has extent 1 on the
/// batch axes along which the source does not vary.
Operand staged_source(const Problem& problem, const Source& source);

/// A tidy array for the core's result.
Operand staged_result(const Problem& problem);

}  // namespace baton

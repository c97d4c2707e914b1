// The convolutions of a planar (NCHW) image that a GPU can run without transposing it.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// A 1x1 Conv with a planar image or result is a Matmul whose pixels are contiguous. Tensor cores can read those in 16
/// bits, and write them in any dtype. This gives that Matmul, with the same operands in the same order, if the problem
/// is such a Conv.
std::optional<Problem> as_planar_matmul(const Problem& problem);

/// Whether the problem is a Conv that filters each plane of a planar image into a plane of its result.
bool is_planar_depthwise(const Problem& problem);

}  // namespace baton

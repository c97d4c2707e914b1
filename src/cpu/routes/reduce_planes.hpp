// A sum or maximum down the columns of many small planes, such as a mean over the height of an NCHW image. A band of
// reduce.cpp would be one plane, which is too little work to repay its set-up. Here a tile of results spans many.
#pragma once

#include "cpu/routes/routes.hpp"

namespace baton::cpu {

/// Whether the Reduce is of that form: [planes, columns, reduced rows] of a plain f32 input with contiguous columns.
bool reduces_small_planes(const Problem& problem);

Prepared prepare_plane_reduction(const Machine& machine, const Problem& problem, int threads);

}  // namespace baton::cpu

// The reduction kernel, for the families that end in one.
#pragma once

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

/// Adds the kernels for a spec whose problem is a simplified Reduce. Unlike in a Problem from outside, its per-row
/// outputs may read inputs, if those don't vary along a row and the row has several elements.
void add_reduce(KernelSequence& sequence, const KernelSpec& spec);
KernelSequence reduce_kernels(const KernelSpec& spec);

/// What such a Reduce, over rows that are not empty, takes beyond moving its bytes.
double reduce_overhead_seconds(const Gpu& gpu, const Problem& problem);

}  // namespace baton::cuda

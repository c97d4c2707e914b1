// The reduction kernel, for the families that end in one.
#pragma once

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

/// Adds the kernels for a job whose problem is a simplified Reduce. Here even its folded outputs may read
/// inputs, if those don't vary along a row.
void add_reduce(Plan& plan, const Job& job);
Plan plan_reduce(const Job& job);

/// What such a Reduce, over rows that are not empty, takes beyond moving its bytes.
double teamwork_seconds(const Gpu& gpu, const Problem& problem);

}  // namespace baton::cuda

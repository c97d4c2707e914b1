// Approximate f32 functions, for places where rounding the outputs to 16 bits hides the difference.
#pragma once

#include "problem/problem.hpp"

namespace baton::cuda {

/// Whether every output has at most 16 bits and depends continuously on the values, so that an error of a few ULP in
/// f32 can't show.
bool allows_fast_math(const Problem& problem);

/// For each instruction, the cheaper function of kernels/math.cuh that such a problem may call instead, or an empty
/// name. The whole result is empty if no instruction has one.
std::vector<std::string_view> fast_math_functions(const Listing& listing);

}  // namespace baton::cuda

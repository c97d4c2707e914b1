// Cheaper forms of the f32 functions, for places where rounding to 16 bits hides the difference.
#pragma once

#include "problem/problem.hpp"

namespace baton::cuda {

/// Whether the problem's outputs are so narrow, and depend so smoothly on its values, that no last bit shows.
bool allows_fast_math(const Problem& problem);

/// For each instruction, the cheaper function of kernels/math.cuh that such a problem may call instead, or an empty
/// name. The whole result is empty if no instruction has one.
std::vector<std::string_view> fast_math_functions(const Listing& listing);

}  // namespace baton::cuda

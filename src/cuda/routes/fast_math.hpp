// Cheaper forms of the f32 functions, for places where rounding to 16 bits hides the difference.
#pragma once

#include "problem/problem.hpp"

namespace baton::cuda {

/// Whether the problem's outputs are so narrow, and depend so smoothly on its values, that no last bit shows.
bool allows_fast_math(const Problem& problem);

/// For each instruction of such a problem's `listing`, the function of kernels/math.cuh that stands in for its own, or
/// nothing.
std::vector<std::string_view> fast_math_functions(const Listing& listing);

}  // namespace baton::cuda

// Approximate f32 functions, for places where rounding the outputs to 16 bits or to 8-bit codes hides the difference.
#pragma once

#include "problem/problem.hpp"

namespace baton::cuda {

enum class FastMath : std::uint8_t {
  none,
  /// An integer product's f32 epilogue may contract a multiplication and an addition. That only removes a rounding.
  contraction,
  /// Every output also has at most 16 bits, so that an error of a few ULP in f32 can't show. Codes count only behind a
  /// product, whose results have such errors anyway. So does a Recurrence with 16-bit weights, whose f32 states are
  /// rounded later.
  approximation,
};

/// `none` if an output depends on the values through a discontinuous function, other than such quantising.
FastMath fast_math_of(const Problem& problem);

/// Whether `use_fast_math` might change the listing.
bool may_gain_from_fast_math(const Listing& listing);

/// Gives each instruction that has one the cheaper function of kernels/math.cuh, in `functions`.
void use_fast_math(Listing& listing, std::vector<std::string_view>& functions, FastMath allowed);

}  // namespace baton::cuda

// A Conv whose windows lie side by side is a pointwise one on gathered patches.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// A Conv's source, with each window's elements gathered into the channels of one pixel.
struct Patches {
  std::vector<Operand> inputs;  ///< The problem's. Those of the source are seen as `gathered` is.
  Operand gathered;
  Dims shape;  ///< Of the same elements, as the source of a pointwise Conv.
};

/// The image and the filter, if the problem is a Conv of few channels whose windows lie side by side, as in a vision
/// transformer. Kernels walk a window a pixel at a time, and would find too little in each.
std::optional<std::array<Patches, 2>> patches_of(const Problem& problem);

}  // namespace baton

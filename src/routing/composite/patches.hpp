// Patch embedding: a Conv whose stride equals its window is a 1x1 Conv on gathered patches.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// A Conv's source, with each window's elements gathered into the channels of one pixel.
struct Patches {
  std::vector<Operand> inputs;  ///< The problem's inputs. Those that the source reads have the shape of `gathered`.
  Operand gathered;
  Dims shape;  ///< The shape in which the 1x1 Conv sees `gathered`.
};

/// The image and the filter, if the problem is a Conv of few channels whose windows tile the image, as in a vision
/// transformer. Implicit GEMM kernels step through a window one pixel at a time, which wastes most of each K tile.
std::optional<std::array<Patches, 2>> patches_of(const Problem& problem);

}  // namespace baton

// Tensor maps: the descriptors through which TMA, Hopper's tensor memory accelerator, loads and stores boxes of an
// array.
#pragma once

#include <cuda.h>

#include "problem/problem.hpp"

namespace baton::cuda {

/// An array of four axes, innermost first, and the box in which it moves. A box's rows are of 32, 64 or 128 bytes, and
/// are swizzled in shared memory.
struct TensorMapShape {
  int element_bytes = 0;
  std::array<int64_t, 4> extents{1, 1, 1, 1};
  std::array<int64_t, 3> strides{};  ///< In elements, of all axes but the first, whose stride is 1.
  int box_columns = 0;
  int box_rows = 0;
  std::array<int, 2> box_planes{1, 1};  ///< Along the outer two axes.

  /// If set, this is an im2col map: the array is an image [c, w, h, n], and a box has one pixel from each of a run of
  /// windows.
  std::optional<Window> window;
};

/// Whether TMA's im2col mode can take this window.
bool is_window_supported(const Window& window);

CUtensorMap encode(const TensorMapShape& shape, void* address);

}  // namespace baton::cuda

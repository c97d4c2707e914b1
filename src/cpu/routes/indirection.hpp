// Where the pixels under a convolution's windows lie. The microkernel reads them through a table of pointers, so an
// image is never unfolded.
#pragma once

#include "cpu/machine.hpp"

namespace baton::cpu {

/// The most words of a segment that a table may stand for.
inline constexpr int64_t max_kc = 4096;

struct Indirection {
  Dims output;   ///< [n, p, q, ...].
  Layout image;  ///< With its strides in bytes.
  Window window;
  std::array<int64_t, 2> image_dilation{1, 1};

  /// Fills the table of a GemmBlock, whose rows are output pixels and whose segments are taps.
  void locate(const std::byte* data, Interval pixels, Interval taps, const std::byte** table) const;
};

}  // namespace baton::cpu

// Indirect convolution, as in XNNPACK: the microkernel reads the pixels under each window through a table of pointers,
// so there is no im2col buffer. A tap that lies on the padding points to a row of zeros.
#pragma once

#include "cpu/machine.hpp"

namespace baton::cpu {

/// The most words along k in one segment of a GemmBlock that has a table. The row of zeros is this long.
inline constexpr int64_t max_kc = 4096;

inline bool is_transposed(const Conv& conv) { return conv.image_dilation != std::array<int64_t, 2>{1, 1}; }

struct Indirection {
  Dims output;   ///< [n, p, q, ...].
  Layout image;  ///< With its strides in bytes.
  Window window;

  /// Fills the table of a GemmBlock whose rows are output pixels and whose segments are taps.
  void locate(const std::byte* data, Interval pixels, Interval taps, const std::byte** table) const;
};

/// The entry of a tap on the padding.
const std::byte* padding_entry();

}  // namespace baton::cpu

// The launcher that pooling, depthwise convolution and convolution in narrow groups share.
#pragma once

#include "cpu/routes/map.hpp"

namespace baton::cpu {

/// How many neighbouring pixels count as one wide pixel, where an image has too few channels to fill a vector. It is 1
/// otherwise. It depends on the number of channels, and on no other size.
int64_t merged_pixels(const Machine& machine, const Problem& problem);

/// For a Pool, or for a Conv whose filter, packed as [r, s, group, merged pixels, channels] in its held type, is found
/// at the filter's input slot. kernels/window.cpp says what the third axis holds.
Prepared prepare_sliding_window(const Machine& machine, const Problem& problem, int threads);

double sliding_window_cycles(const Machine& machine, const Problem& problem, int threads);

}  // namespace baton::cpu

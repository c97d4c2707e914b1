// The launcher that pooling, depthwise convolution and convolution in narrow groups share.
#pragma once

#include "cpu/routes/map.hpp"

namespace baton::cpu {

/// For a Pool, or for a Conv whose filter, packed as [r, s, group, channels] in its held type, is found at the filter's
/// input slot. kernels/window.cpp says what the third axis holds.
Prepared prepare_sliding_window(const Machine& machine, const Problem& problem, int threads);

double sliding_window_cycles(const Machine& machine, const Problem& problem, int threads);

}  // namespace baton::cpu

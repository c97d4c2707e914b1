// Pooling and depthwise convolution, one vector of channels at a time.
#pragma once

#include "cpu/routes/routes.hpp"

namespace baton::cpu {

/// Whether the problem's dtype and window suit. It depends on none of the image's sizes.
bool can_run_in_bands(const Problem& problem);

/// It takes the same problems and the same packed filter as `prepare_sliding_window`.
Prepared prepare_banded_window(const Machine& machine, const Problem& problem, int threads);

double banded_window_cycles(const Machine& machine, const Problem& problem, int threads);

}  // namespace baton::cpu

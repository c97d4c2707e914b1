// The packed forms of a convolution's filter, and which of them a filter takes when it may have only one.
#pragma once

#include "cpu/routes/routes.hpp"

namespace baton::cpu {

enum class FilterFormat : std::uint8_t {
  panels,  ///< The microkernel's B, with k running over taps and channels. GEMM and Winograd read it.
  window,  ///< A row of channels for each tap, for the sliding window.
  col2im,  ///< The microkernel's B, with k running over channels and a column for each tap of each filter.
};

/// Why the convolution can't run from its filter in this format, or null if it can. A filter that is shared by shapes
/// gets only the format that suits its own shape best, so that it is held once.
const char* format_obstacle(const Machine& machine, const Problem& problem, FilterFormat format);

/// Gives `prepared` its filter as `packing` packs it: once if it is constant, and otherwise at each launch.
Prepared with_packed_filter(const Problem& problem, Prepared prepared, Packing packing);

}  // namespace baton::cpu

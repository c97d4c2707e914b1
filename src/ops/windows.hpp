// From the public options of a convolution to its lowering, for those over any number of axes.
#pragma once

#include "baton/ops.hpp"
#include "problem/lower/windowed.hpp"

namespace baton {

/// `conv` with the padding that keeps the input's size under a filter of this size. Where that is odd, the extra pixel
/// goes at the end. Throws InvalidArgument if it has a stride, or padding of its own.
lower::Conv2d with_same_padding(std::string_view op, lower::Conv2d conv, Pair filter);

lower::ConvTranspose2d transposed_convolution(std::string_view op, const ConvTranspose2dOptions& options);

}  // namespace baton

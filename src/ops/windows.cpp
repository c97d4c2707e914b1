#include "ops/windows.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace baton {

lower::Conv2d with_same_padding(std::string_view op, lower::Conv2d conv, Pair filter) {
  const auto [top, bottom, left, right] = conv.padding;
  if (conv.stride.height != 1 || conv.stride.width != 1) fail("{}: \"same\" padding needs a stride of 1", op);
  if (top != 0 || bottom != 0 || left != 0 || right != 0) fail("{}: give either padding or pad_same", op);
  if (std::min(filter.height, filter.width) < 1) fail("{}: \"same\" padding needs a filter of a fixed size", op);
  const int64_t rows = checked_multiply(filter.height - 1, conv.dilation.height);
  const int64_t columns = checked_multiply(filter.width - 1, conv.dilation.width);
  conv.padding = Padding{rows / 2, rows - (rows / 2), columns / 2, columns - (columns / 2)};
  return conv;
}

lower::ConvTranspose2d transposed_convolution(std::string_view op, const ConvTranspose2dOptions& options) {
  const auto [top, bottom, left, right] = options.padding;
  const auto [rows, columns] = options.output_padding;
  if (std::min({top, bottom, left, right, rows, columns}) < 0)
    fail("{}: padding and output_padding can't be negative", op);
  return {options.stride,
          {top, bottom - rows, left, right - columns},
          options.dilation,
          options.groups,
          options.precision.value_or(Precision::f32)};
}

}  // namespace baton

#include "cpu/routes/indirection.hpp"

#include <algorithm>

namespace baton::cpu {
namespace {

/// What a tap reads where it lies on no pixel. Nothing writes to it: it is not const so that it takes no room in the
/// program's file.
alignas(cache_line) std::array<std::byte, max_kc * sizeof(double)> zero_bytes;

/// The index of the pixel that a tap of a window lies on, or a negative number if it lies on none.
int64_t pixel_at(const Indirection& indirection, int axis, int64_t window_number, int64_t tap) {
  const Window& window = indirection.window;
  const int64_t spacing = indirection.image_dilation[axis];
  int64_t at = window_number * window.stride[axis] - window.pad_before[axis] + tap * window.dilation[axis];
  if (spacing != 1) at = at % spacing == 0 ? at / spacing : -1;
  return at < indirection.image.shape[axis + 1] ? at : -1;
}

/// One tap of some neighbouring windows. `line` is the line of pixels that it lies on.
void locate_tap(const Indirection& indirection, const std::byte* line, Interval windows, int64_t tap,
                const std::byte** table) {
  const int64_t pixel_bytes = indirection.image.strides[2];
  if (indirection.image_dilation[1] != 1) {
    for (int64_t window = 0; window < windows.size; ++window) {
      const int64_t x = pixel_at(indirection, 1, windows.first + window, tap);
      table[window] = x < 0 ? zero_bytes.data() : line + x * pixel_bytes;
    }
    return;
  }
  const int64_t stride = indirection.window.stride[1];
  const auto width = static_cast<std::uint64_t>(indirection.image.shape[2]);
  int64_t x = windows.first * stride - indirection.window.pad_before[1] + tap * indirection.window.dilation[1];
  for (int64_t window = 0; window < windows.size; ++window, x += stride) {
    table[window] = static_cast<std::uint64_t>(x) < width ? line + x * pixel_bytes : zero_bytes.data();
  }
}

}  // namespace

void Indirection::locate(const std::byte* data, Interval pixels, Interval taps, const std::byte** table) const {
  const int64_t first_line = pixels.first / output[2];
  int64_t column = pixels.first % output[2];
  int64_t number = first_line / output[1];
  int64_t line = first_line % output[1];
  const Extent first_tap{taps.first / window.size[1], taps.first % window.size[1]};
  for (int64_t done = 0, count = 0; done < pixels.size; done += count, column = 0) {
    count = std::min(pixels.size - done, output[2] - column);
    auto [tap_row, tap_column] = first_tap;
    for (int64_t tap = 0; tap < taps.size; ++tap) {
      const std::byte** const entries = table + tap * pixels.size + done;
      if (const int64_t y = pixel_at(*this, 0, line, tap_row); y < 0) {
        std::fill_n(entries, count, zero_bytes.data());
      } else {
        locate_tap(*this, data + number * image.strides[0] + y * image.strides[1], {column, count}, tap_column,
                   entries);
      }
      if (++tap_column == window.size[1]) {
        tap_column = 0;
        ++tap_row;
      }
    }
    if (++line == output[1]) {
      line = 0;
      ++number;
    }
  }
}

}  // namespace baton::cpu

#include "cpu/routes/indirection.hpp"

#include <algorithm>

namespace baton::cpu {
namespace {

/// What a tap on the padding reads. Nothing writes to it: it is not const only so that it takes no room in the binary.
alignas(cache_line) std::array<std::byte, max_kc * sizeof(double)> zero_bytes;

/// Fills the entries of one tap for some neighbouring windows. `line` is the line of the image that the tap lies on.
void locate_tap(const Indirection& indirection, const std::byte* line, Interval windows, int64_t tap,
                const std::byte** table) {
  const int64_t pixel_bytes = indirection.image.strides[2];
  const int64_t stride = indirection.window.stride[1];
  const auto width = static_cast<std::uint64_t>(indirection.image.shape[2]);
  int64_t x = windows.first * stride - indirection.window.pad_before[1] + tap * indirection.window.dilation[1];
  // Only windows at the two ends can miss the image, so those between need no test.
  const auto is_outside = [&](int64_t position) { return static_cast<std::uint64_t>(position) >= width; };
  const std::byte** end = table + windows.size;
  for (int64_t last = x + (windows.size - 1) * stride; end != table && is_outside(last); last -= stride)
    *--end = zero_bytes.data();
  for (; table != end && is_outside(x); x += stride) *table++ = zero_bytes.data();
#pragma GCC unroll 4
  for (int64_t offset = x * pixel_bytes; table != end; offset += stride * pixel_bytes) *table++ = line + offset;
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
      const int64_t y = line * window.stride[0] - window.pad_before[0] + tap_row * window.dilation[0];
      if (y < 0 || y >= image.shape[1]) {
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

const std::byte* padding_entry() { return zero_bytes.data(); }

}  // namespace baton::cpu

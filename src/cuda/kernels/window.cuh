// Where the window of an output pixel lies in the image.
#pragma once

#include "generated.cuh"

/// The image's number, and the position of the window's first tap, which may be in the padding.
struct Corner {
  Index image, y, x;
};

/// `pixel` counts output pixels over all images.
inline Corner corner_of(const Arguments& args, Index pixel) {
  const auto [line, q] = divide(pixel, args.pixels_in_line);
  const auto [image, p] = divide(line, args.lines_in_image);
  return {image, p * args.stride_y - args.pad_y, q * args.stride_x - args.pad_x};
}

inline bool is_within(Index position, Index extent) {
  return Unsigned<sizeof(Index)>(position) < Unsigned<sizeof(Index)>(extent);
}

inline bool is_in_image(const Arguments& args, Index y, Index x) {
  return is_within(y, args.height) && is_within(x, args.width);
}

/// One element of a filter: how far from the corner it lies, and its channel within the group.
struct Tap {
  Index down, across, channel;
};

/// Element `k` of a filter that has `depth` elements at each position of its window.
inline Tap tap_of(const Arguments& args, Index k, auto depth) {
  const auto [position, channel] = divide(k, depth);
  const auto [r, s] = divide(position, args.taps_in_line);
  return {r * args.dilation_y, s * args.dilation_x, channel};
}

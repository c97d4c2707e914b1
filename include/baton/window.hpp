// The geometry of convolution and pooling.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace baton {

/// One number for both axes of an image, or one for each.
struct Pair {
  std::int64_t height;
  std::int64_t width;

  constexpr Pair(std::int64_t both) : height(both), width(both) {}
  constexpr Pair(std::int64_t height, std::int64_t width) : height(height), width(width) {}
};

/// One number for all sides, one for each axis, or one for each side: top, bottom, left, right.
struct Padding {
  std::int64_t top;
  std::int64_t bottom;
  std::int64_t left;
  std::int64_t right;

  constexpr Padding(std::int64_t all) : Padding(all, all) {}
  constexpr Padding(std::int64_t height, std::int64_t width) : Padding(height, height, width, width) {}
  constexpr Padding(std::int64_t top, std::int64_t bottom, std::int64_t left, std::int64_t right)
      : top(top), bottom(bottom), left(left), right(right) {}
};

}  // namespace baton
#pragma GCC visibility pop

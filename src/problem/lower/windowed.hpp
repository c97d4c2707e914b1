// Ops that slide a window over an image, which is [n, c, h, w] or [c, h, w].
#pragma once

#include "baton/window.hpp"
#include "problem/lower/lowered.hpp"

namespace baton::lower {

/// Padding with symbolic sizes, since ONNX's `auto_pad` makes it depend on the image's size.
struct SymPadding {
  SymPadding(SymInt top, SymInt bottom, SymInt left, SymInt right)
      : top(top), bottom(bottom), left(left), right(right) {}
  SymPadding(Padding fixed) : SymPadding(fixed.top, fixed.bottom, fixed.left, fixed.right) {}
  SymPadding(int64_t all) : SymPadding(Padding{all}) {}
  SymPadding(int64_t height, int64_t width) : SymPadding(Padding{height, width}) {}

  SymInt top;
  SymInt bottom;
  SymInt left;
  SymInt right;
};

/// Operands: the input and the filter [o, c / groups, r, s], then the bias if present. The result is channels-last.
struct Conv2d {
  Pair stride = 1;
  SymPadding padding = 0;
  Pair dilation = 1;
  int64_t groups = 1;
  Precision precision = Precision::f32;
  bool has_scale = false;  ///< The sums are multiplied by scalar 0, and the result is at least f32.
  std::array<char, 6> unused{};

  SymLowered lower(SymOperands operands) const;
};

/// Convolution along one axis: the input is [n, c, w] or [c, w], and the filter [o, c / groups, s].
struct Conv1d {
  int64_t stride = 1;
  int64_t padding_before = 0;
  int64_t padding_after = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  Precision precision = Precision::f32;
  std::array<char, 7> unused{};

  SymLowered lower(SymOperands operands) const;
};

/// Operands: the input and the filter [c, o / groups, r, s], then the bias if present. Padding crops the result, and
/// negative padding extends it. The result is channels-last.
struct ConvTranspose2d {
  Pair stride = 1;
  SymPadding padding = 0;
  Pair dilation = 1;
  int64_t groups = 1;
  Precision precision = Precision::f32;
  std::array<char, 7> unused{};

  SymLowered lower(SymOperands operands) const;
};

/// The result is laid out as the input.
struct Pool2d {
  Pair size = 1;
  Pair stride = 1;
  SymPadding padding = 0;
  Pair dilation = 1;
  Pooling pooling = Pooling::max;
  bool ceil_mode = false;
  std::array<char, 6> unused{};

  SymLowered lower(SymOperands operands) const;
};

/// Pools each of the last axes down, or up, to a given size. With `n` windows over `length` pixels, window `i` runs
/// from `floor(i * length / n)` to `ceil((i + 1) * length / n)`.
struct AdaptivePool {
  std::array<SymInt, 3> sizes{};
  std::int32_t axis_count = 2;
  bool takes_max = false;
  std::array<char, 3> unused{};

  SymLowered lower(SymOperands operands) const;
};

}  // namespace baton::lower

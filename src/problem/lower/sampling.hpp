// Ops that lower to a Map which interpolates an image at positions that come from another tensor.
#pragma once

#include "problem/lower/lowered.hpp"

namespace baton::lower {

/// From this many channels on, an image is sampled fastest where those lie innermost.
inline constexpr int64_t least_sampled_run = 8;

/// Operands: the image [n, c, spatial...], and then one tensor of coordinates [n, 1, output...] for each spatial axis.
/// Coordinates run from -1 to 1 across the image. The result is [n, c, output...].
struct GridSample {
  enum class Interpolation : std::uint8_t { linear, nearest, cubic };
  /// What a pixel outside the image reads.
  enum class Outside : std::uint8_t { zeros, border, reflection };

  Interpolation interpolation = Interpolation::linear;
  Outside outside = Outside::zeros;
  bool align_corners = false;  ///< -1 and 1 are the centres of the outermost pixels, and not their outer edges.
  bool is_in_pixels = false;   ///< The coordinates count pixels instead, from the centre of the first.

  SymLowered lower(SymOperands operands) const;
};

/// RoiAlign's bilinear samples, pooled over `samples` rows and as many columns. Operands: the image [n, c, h, w], the
/// image's number for each region [r, 1, 1, 1], each of the rows [r, 1, p, 1], and each of the columns [r, 1, 1, q], in
/// pixels. The result is [r, c, p, q], in the image's compute type. A sample more than one pixel outside the image is
/// 0.
struct RoiSamples {
  /// Takes the greatest of the weighted pixels, and not the mean of the samples. ONNX defines its max mode so.
  bool takes_greatest_term = false;
  std::uint8_t samples = 1;

  SymLowered lower(SymOperands operands) const;
};

}  // namespace baton::lower

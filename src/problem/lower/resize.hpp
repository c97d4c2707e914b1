// Resampling along one or two axes. Positions are exact fractions, so no pixel is chosen by a rounding error.
#pragma once

#include "problem/lower/lowered.hpp"

namespace baton::lower {

struct Fraction {
  int64_t numerator = 0;
  int64_t denominator = 1;

  /// A simple fraction that rounds to `scale`, so that 0.1 is a tenth. Throws InvalidArgument unless it is from 1 /
  /// 4096 to 4096.
  static Fraction of(float scale);
  float rounded() const {
    return static_cast<float>(static_cast<double>(numerator) / static_cast<double>(denominator));
  }
};

/// A ratio of sizes.
struct SymFraction {
  SymFraction() = default;
  SymFraction(SymInt numerator, SymInt denominator) : numerator(numerator), denominator(denominator) {}
  SymFraction(Fraction fixed) : SymFraction(fixed.numerator, fixed.denominator) {}

  /// As `Fraction::of`, for a scale that may follow from sizes.
  static SymFraction of(const SymScalar& scale);

  SymInt numerator = 0;
  SymInt denominator = 1;
};

/// The result is laid out as the input.
struct Resize {
  struct Axis {
    int64_t axis = 0;
    SymInt extent = -1;  ///< By default, the input's times the scale, rounded down.
    SymFraction scale;   ///< By default, the ratio of the extents.
    /// The bits of the same scale as a double, or 0. If set, the op follows PyTorch and not ONNX: the extent is
    /// computed in f64, and the scale is ignored where the extent stays as it is, or just doubles under a nearest
    /// sampling.
    std::uint64_t torch_scale = 0;

    SymInt resized_extent(SymInt from) const;
  };
  /// How an output pixel maps to an input position. These are ONNX's coordinate transformation modes.
  enum class CoordinateMode : std::uint16_t {
    asymmetric,
    half_pixel,
    pytorch_half_pixel,
    half_pixel_symmetric,
    align_corners,
    tf_half_pixel_for_nn
  };
  /// The pixel below that position or above it, the nearest with ties going down or up, or a blend of two.
  /// `floor_unless_shrinking` takes the one above on an axis that shrinks, as ONNX did before opset 11.
  enum class Sampling : std::uint16_t {
    floor,
    ceil,
    floor_unless_shrinking,
    round_prefer_floor,
    round_prefer_ceil,
    linear
  };

  std::array<Axis, 2> axes;
  std::int32_t axis_count = 2;
  CoordinateMode coordinate_mode = CoordinateMode::asymmetric;
  Sampling sampling = Sampling::floor;

  SymLowered lower(SymOperands operands) const;
};

/// If `position`, an index of a lowered Resize's load, just repeats each pixel along `axis`: how many times.
std::optional<int64_t> repeats_along(const Expr& position, int axis);

/// The tables for a cubic or antialiased resize along one axis: the pixels that each output pixel reads, or their
/// weights. No operands. The result is [output extent, taps], with each tap's entries side by side. With `antialias`,
/// an axis that shrinks widens the filter by the same factor, so the count of taps depends on the scale.
struct ResizeFilter {
  enum class Table : std::uint8_t {
    pixels,  ///< As i64, clamped to the input.
    weights  ///< As `dtype`. They are not normalised.
  };

  SymInt input_extent = 0;
  Resize::Axis axis;
  double cubic_slope = -0.75;
  Resize::CoordinateMode coordinate_mode = Resize::CoordinateMode::half_pixel;
  bool is_cubic = false;
  bool antialias = false;
  bool excludes_outside = false;  ///< A tap outside the input has weight 0. Otherwise it reads the nearest pixel.
  DType dtype = DType::f32;
  Table table = Table::pixels;
  char unused = 0;

  SymLowered lower(SymOperands operands) const;
};

/// Applies a ResizeFilter's tables along one axis. Operands: the image, the pixels and the weights. Each tap is a term
/// of one Expr, so their count must be fixed and small. The result is laid out as the image.
struct WeightedTaps {
  static constexpr int64_t max_taps = 16;

  int64_t axis = 0;

  SymLowered lower(SymOperands operands) const;
};

}  // namespace baton::lower

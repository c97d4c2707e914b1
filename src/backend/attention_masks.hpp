// Finds the masks in an Attention's score, so that a flash-attention kernel can skip fully masked tiles, and skip the
// masking on tiles that no mask changes.
//
// A mask is a `select` between the score and a fill value, or a bias that is added to it. Its effect on a whole tile is
// bounded by interval arithmetic. The trap is a finite fill, such as the lowest f32: a row whose keys all have that
// fill averages their values. So such a tile may be skipped only where each row is known to have a visible key as well.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// The lowest f16. Exporters hide a key with the lowest number of the model's dtype.
inline constexpr double highest_hiding_mask = -65504;
inline constexpr double lowest_visible_mask = -1000;

/// What is known of all the scores of a tile. Kernels that read these bits must number them alike.
enum TileFlag : std::uint8_t {
  tile_unmasked = 1,  ///< The masks change no score.
  tile_absent = 2,    ///< Every score is minus infinity, so the tile may be skipped.
  tile_hidden = 4,    ///< Every mask is -65504 or lower. It may be skipped if each row has a visible key elsewhere.
  tile_anchored = 8,  ///< The tile's first key is visible to every row.
};

class AttentionMasks {
 public:
  /// A tile's rows span the `row_axes` axes before the key axis. Pass 2 for a kernel that packs grouped-query heads
  /// into the rows of a tile.
  explicit AttentionMasks(const Problem& problem, int row_axes = 1);

  /// Without its masks, the score is `unmasked() * scale()`. The scale is the same for all rows and keys.
  const Expr& unmasked() const { return unmasked_; }
  const Expr& scale() const { return scale_; }

  /// The score, with 0 in place of what the masks apply to.
  const Expr& bias() const { return bias_; }
  /// A boolean: whether the masks leave the score as it is.
  const Expr& is_unmasked() const { return is_unmasked_; }

  bool has_masks() const { return has_masks_; }
  /// Whether a mask compares positions, as a causal mask or a sliding window does.
  bool compares_positions() const { return compares_positions_; }
  /// Whether a mask reads a tensor along the rows or the keys. Such a mask can't be bounded over a tile, so only
  /// `tile_flags(1, 1)` tells anything about it.
  bool reads_tensor() const { return reads_tensor_; }
  /// Whether a mask may hide keys with a finite number, as far as its constants and tensors tell.
  bool has_finite_fill() const { return has_finite_fill_; }
  bool varies_along(int axis) const { return axes_.test(axis); }

  /// An i32 of TileFlags, over the scores' shape, for the `rows` by `keys` scores from that index on.
  Expr tile_flags(int64_t rows, int64_t keys) const;

 private:
  /// Bit `i` is set if a value can differ along axis `i` of the scores.
  using Axes = std::bitset<32>;
  class Bounder;

  /// Takes the masks off `score`, and adds them to `bias_` and `is_unmasked_`.
  Expr peel(const Expr& score);
  Axes axes_of(const Expr& value) const;
  bool is_uniform(const Expr& value) const { return (axes_of(value) & tile_axes_).none(); }
  bool is_affine(const Expr& value) const;
  bool is_position_test(const Expr& value) const;
  bool is_scaled_result(const Expr& value) const;

  int key_axis_;
  Axes tile_axes_;
  std::vector<Axes> input_axes_;
  Expr unmasked_, scale_, bias_, is_unmasked_;
  Axes axes_;
  bool has_masks_ = false, compares_positions_ = false, reads_tensor_ = false, has_finite_fill_ = false;
};

}  // namespace baton

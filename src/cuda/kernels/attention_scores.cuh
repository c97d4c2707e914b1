// Turns a warp's products of queries and keys into scores. That takes one of three paths for each tile. Where the masks
// change nothing, only `Unmasked` is applied, which is mostly nothing, and the softmax applies the scale. Where they
// only hide keys, the same is followed by a test of one bit of the summary for each score. Otherwise all of `Score` is
// evaluated, whose loads of a mask touch eight cache lines each, and take longer than the tile's products.
#pragma once

#include "attention_tiles.cuh"

/// How far a lane's column `j` lies past its first.
constexpr int column_offset(int j) { return j / 2 * 8 + j % 2; }

/// Applies `Function`, which is `Score` or `Unmasked`, to `count` of this lane's columns in a warp's `Scores`, from
/// column `first` on. `load` reads the masks, and can come early, so that other work hides it.
template <class Function, class Scores, int count = Scores::lane_columns>
class ScoreFunction {
 public:
  /// `corner` is where the warp's scores start.
  ScoreFunction(const Arguments& args, Point corner, int first = 0) : args_(args), corner_(corner), first_(first) {}

  void load() {
    for_each_vector([&](int i, int j) { inputs_[i][j / width] = Function::read(args_, inside(point(i, j)), width); });
  }

  void apply(Scores& scores) const {
    for_each_vector([&](int i, int j) {
      f32* const products = &scores.at(i, first_ + j);
      const auto values = Function::value(args_, point(i, j), inputs_[i][j / width], products);
#pragma unroll
      for (int lane = 0; lane < width; ++lane) products[lane] = values[lane];
    });
  }

 private:
  /// A lane's columns come in pairs, which are read together if the count of keys is known to be even.
  static constexpr int width = Function::width;

  static void for_each_vector(const auto& visit) {
#pragma unroll
    for (int j = 0; j < count; j += width) {
#pragma unroll
      for (int i = 0; i < Scores::lane_rows; ++i) visit(i, j);
    }
  }

  Point point(int i, int j) const {
    return {corner_[0], corner_[1] + Scores::row_of(i), corner_[2] + Scores::column_of(first_ + j)};
  }

  /// A score past the end reads the masks of the last one.
  Point inside(Point at) const {
    const Index key = config::has_whole_key_tiles ? at[2] : smaller(at[2], args_.n - width);
    return {at[0], smaller(at[1], args_.m - 1), key};
  }

  const Arguments& args_;
  Point corner_;
  int first_;
  typename Function::Inputs inputs_[Scores::lane_rows][count / width];
};

/// Loads and applies `Function` a few columns at a time, which takes few registers.
template <class Function, class Scores>
void apply_to_scores(const Arguments& args, Point corner, Scores& scores) {
  constexpr int columns = 4;
#pragma unroll
  for (int first = 0; first < Scores::lane_columns; first += columns) {
    ScoreFunction<Function, Scores, columns> function{args, corner, first};
    function.load();
    function.apply(scores);
  }
}

template <class Scores>
void hide_keys_by_bits(const Arguments& args, Point corner, Scores& scores) {
#if BATON_MASK_SUMMARY
  constexpr int words_in_row = ceil_div(config::tile_n, 32);
  constexpr int words = ceil_div(Scores::lane_columns * 4, 32);
  const Index tile = summary_tile(args, corner[0], corner[1], corner[2] / config::tile_n);
  const int column = u32(corner[2] % config::tile_n);
  const u32* const first = reinterpret_cast<const u32*>(args.mask_bits) +
                           (tile * config::tile_m + corner[1] % config::tile_m) * words_in_row + column / 32;
  u32 visible[Scores::lane_rows][words];
#pragma unroll
  for (int i = 0; i < Scores::lane_rows * words; ++i) {
    const u32 word = first[Scores::row_of(i / words) * words_in_row + i % words];
    visible[i / words][i % words] = word >> (column % 32 + Scores::column_of(0));
  }
  Scores::for_each_element([&](int i, int j) {
    const bool is_visible = (visible[i][column_offset(j) / 32] & 1u << column_offset(j) % 32) != 0;
    scores.at(i, j) = is_visible ? scores.at(i, j) : math::lowest<f32>();
  });
#endif
}

/// Which of the three paths a key tile takes.
struct ScorePath {
  bool is_unmasked, has_mask_bits;

  bool is_general() const { return !is_unmasked && !(BATON_MASK_SUMMARY && has_mask_bits); }

  /// Calls `apply_score()` on the general path. `corner` is where the warp's scores start.
  template <class Scores>
  void apply(const Arguments& args, Point corner, Scores& scores, const auto& apply_score) const {
    if (is_general()) {
      apply_score();
    } else {
      apply_to_scores<Unmasked>(args, corner, scores);
      if (!is_unmasked) hide_keys_by_bits(args, corner, scores);
    }
    if (config::has_whole_key_tiles || corner[2] + Scores::lane_columns * 4 <= args.n) return;
    const int keys_left = args.n - corner[2] - Scores::column_of(0);
    Scores::for_each_element(
        [&](int i, int j) { scores.at(i, j) = column_offset(j) < keys_left ? scores.at(i, j) : math::lowest<f32>(); });
  }
};

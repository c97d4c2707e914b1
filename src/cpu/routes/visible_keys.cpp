#include "cpu/routes/visible_keys.hpp"

#include <algorithm>
#include <limits>

namespace baton::cpu {
namespace {

constexpr int64_t least_tile_keys = 64;

/// With fewer keys, reading a mask tensor costs about as much as it can save.
constexpr int64_t least_keys_for_tensors = 256;

/// A program that keeps `value`, an Expr over the problem's scores.
ExprProgram program_for(const Kernels& kernels, const Problem& problem, const Expr& value) {
  const Dims shape = problem.as<Attention>()->score_shape();
  return {kernels, {Map{}, shape, problem.inputs}, {.plane = {shape.size() - 2, shape.size() - 1}, .kept = value}};
}

}  // namespace

/// The search for one group of queries.
class VisibleKeys::Search {
 public:
  Search(const VisibleKeys& keys, const Arguments& arguments, const Dims& origin, int64_t rows)
      : keys_(keys),
        arguments_(arguments),
        origin_(origin),
        rows_(keys.varies_by_row_ ? rows : 1),
        flags_(ceil_div(keys.keys_, keys.tile_keys_)) {}

  KeyRanges run() {
    if (keys_.tile_flags_) classify_by_corners();
    int64_t first = 0;
    int64_t end = std::ssize(flags_);
    while (end > 1 && is_hidden(end - 1)) --end;
    while (first < end - 1 && is_hidden(first)) ++first;

    // The first tile may be the edge of a sliding window, which crosses two tiles at most.
    int64_t unmasked = first;
    while (unmasked < end && unmasked < first + 2 && !is_unmasked(unmasked)) ++unmasked;
    int64_t unmasked_end = unmasked;
    while (unmasked_end < end && is_unmasked(unmasked_end)) ++unmasked_end;

    // A row whose keys all have a finite mask averages their values, so each row must be known to have a visible key.
    const bool is_safe = !has_finite_fill_ || unmasked_end > unmasked || is_anchored(first, end);
    return {is_safe ? keys_of(first, end) : Interval{0, keys_.keys_}, keys_of(unmasked, unmasked_end)};
  }

 private:
  Interval keys_of(int64_t first_tile, int64_t end_tile) const {
    return overlap({first_tile * keys_.tile_keys_, (end_tile - first_tile) * keys_.tile_keys_}, {0, keys_.keys_});
  }

  void classify_by_corners() {
    Evaluator evaluator{*keys_.tile_flags_, arguments_};
    const int64_t widest = keys_.tile_flags_->capacity();
    Dims at = origin_;
    for (at.back() = 0; at.back() < std::ssize(flags_); at.back() += widest) {
      const int64_t count = std::min(widest, std::ssize(flags_) - at.back());
      evaluator.run(at, {1, count});
      std::copy_n(reinterpret_cast<const std::int32_t*>(evaluator.kept().data), count, flags_.begin() + at.back());
    }
  }

  /// Evaluates `program` over a tile in blocks, and calls `visit(values, first row, extent)` for each.
  void for_each_block(const ExprProgram& program, int64_t tile, const auto& visit) const {
    Evaluator evaluator{program, arguments_};
    const Interval keys = keys_of(tile, tile + 1);
    const int64_t widest = std::min(keys.size, program.capacity());
    const int64_t tallest = std::min(program.capacity() / widest, program.tallest());
    const int row_axis = origin_.size() - 2;
    Dims at = origin_;
    for (int64_t row = 0; row < rows_; row += tallest) {
      at[row_axis] = origin_[row_axis] + row;
      for (at.back() = keys.first; at.back() < keys.end(); at.back() += widest) {
        const Extent extent{std::min(tallest, rows_ - row), std::min(widest, keys.end() - at.back())};
        evaluator.run(at, extent);
        visit(evaluator.kept().data, row, extent);
      }
    }
  }

  Partial reduce(const ExprProgram& program, const Reducer& reducer, int64_t tile) const {
    Partial all;
    for_each_block(program, tile, [&](const std::byte* values, int64_t /*row*/, Extent extent) {
      reducer.across(values, {1, extent.count()}, 0, &all);
    });
    return all;
  }

  bool is_hidden(int64_t tile) {
    int& flags = flags_[tile];
    if (keys_.is_unmasked_ && (flags & tile_hidden) == 0) {
      const double highest = reduce(keys_.bias_, keys_.highest_bias_, tile).real;
      flags |= highest <= highest_hiding_mask ? tile_hidden : 0;
      flags |= highest == -std::numeric_limits<double>::infinity() ? tile_absent : 0;
    }
    has_finite_fill_ |= (flags & (tile_absent | tile_hidden)) == tile_hidden;
    return (flags & tile_hidden) != 0;
  }

  bool is_unmasked(int64_t tile) {
    int& flags = flags_[tile];
    if (keys_.is_unmasked_ && (flags & tile_unmasked) == 0)
      flags |= reduce(*keys_.is_unmasked_, keys_.lowest_flag_, tile).integer != 0 ? tile_unmasked : 0;
    return (flags & tile_unmasked) != 0;
  }

  /// Whether each row has a visible key in these tiles.
  bool is_anchored(int64_t first, int64_t end) const {
    std::vector<Partial> highest(rows_);
    for (int64_t tile = first; tile < end; ++tile) {
      for_each_block(keys_.bias_, tile, [&](const std::byte* values, int64_t row, Extent extent) {
        keys_.highest_bias_.across(values, extent, 0, &highest[row]);
      });
      if (std::ranges::all_of(highest, [](const Partial& row) { return row.real > lowest_visible_mask; })) return true;
    }
    return false;
  }

  const VisibleKeys& keys_;
  const Arguments& arguments_;
  const Dims& origin_;
  int64_t rows_;
  std::vector<int> flags_;  ///< For each tile, the TileFlags that are known so far.
  bool has_finite_fill_ = false;
};

VisibleKeys::VisibleKeys(const Kernels& kernels, const Problem& problem, const AttentionMasks& masks,
                         int64_t group_rows, int64_t tile_keys)
    : keys_(problem.as<Attention>()->key.shape.back()),
      tile_keys_(tile_keys),
      varies_by_row_(masks.varies_along(problem.shape.size() - 2)),
      memo_strides_(row_major(problem.as<Attention>()->score_shape()).strides),
      highest_bias_(kernels.reducer(Combine::max, held_type(masks.bias().dtype()))),
      lowest_flag_(kernels.reducer(Combine::min, DType::i32)),
      bias_(program_for(kernels, problem, masks.bias())) {
  const int key_axis = problem.shape.size() - 1;
  for (int axis = 0; axis <= key_axis; ++axis) memo_strides_[axis] *= masks.varies_along(axis) ? 1 : 0;
  if (masks.reads_tensor()) is_unmasked_ = program_for(kernels, problem, cast(masks.is_unmasked(), DType::i32));
  if (!masks.compares_positions()) return;
  const auto from_tile_number = [&](const Expr& node) {
    return node.op() == Op::index && node.slot() == key_axis ? std::optional{node * tile_keys} : std::nullopt;
  };
  // Bounds over a single row would read tensors, at what are here the numbers of tiles.
  const Expr flags = masks.tile_flags(std::max<int64_t>(group_rows, 2), tile_keys);
  tile_flags_ = program_for(kernels, problem, rewrite(flags, from_tile_number));
}

std::optional<VisibleKeys> VisibleKeys::of(const Kernels& kernels, const Problem& problem, const AttentionMasks& masks,
                                           int64_t group_rows, int64_t panel) {
  const int64_t keys = problem.as<Attention>()->key.shape.back();
  const int64_t tile_keys = round_up(least_tile_keys, panel);
  const bool may_gain = masks.compares_positions() || (masks.reads_tensor() && keys >= least_keys_for_tensors);
  if (!may_gain || keys < 2 * tile_keys) return std::nullopt;
  return VisibleKeys{kernels, problem, masks, group_rows, tile_keys};
}

KeyRanges VisibleKeys::find(const Arguments& arguments, const Dims& origin, int64_t rows, Memo& memo) const {
  const auto [known, is_new] = memo.try_emplace(offset_of(origin, memo_strides_));
  if (is_new) known->second = Search{*this, arguments, origin, rows}.run();
  return known->second;
}

}  // namespace baton::cpu

#include "cpu/routes/visible_keys.hpp"

namespace baton::cpu {
namespace {

constexpr int64_t least_tile_keys = 64;

/// With fewer keys, looking at the masks costs about as much as it can save.
constexpr int64_t least_keys_to_skip = 256;

}  // namespace

VisibleKeys::VisibleKeys(ExprProgram flags, const AttentionMasks& masks, const Dims& shape, int64_t tile_keys)
    : flags_(std::move(flags)),
      is_by_score_(masks.reads_tensor()),
      keys_(shape.back()),
      tile_keys_(tile_keys),
      memo_strides_(row_major(shape).strides) {
  for (int axis = 0; axis < shape.size(); ++axis) memo_strides_[axis] *= masks.varies_along(axis) ? 1 : 0;
}

std::optional<VisibleKeys> VisibleKeys::of(const Kernels& kernels, const Problem& problem, int64_t group_rows,
                                           int64_t panel) {
  const Dims shape = problem.as<Attention>()->score_shape();
  const int64_t tile_keys = round_up(least_tile_keys, panel);
  if (shape.back() < std::max(least_keys_to_skip, 2 * tile_keys)) return std::nullopt;
  const AttentionMasks masks{problem};
  const bool is_by_score = masks.reads_tensor();
  if (!is_by_score && !masks.compares_positions()) return std::nullopt;

  const Expr flags = is_by_score ? masks.tile_flags(1, 1) : masks.tile_flags(group_rows, tile_keys);
  ExprProgram program{
      kernels, {Map{}, shape, problem.inputs}, {.plane = {shape.size() - 2, shape.size() - 1}, .kept = flags}};
  if (program.capacity() < tile_keys) return std::nullopt;
  return VisibleKeys{std::move(program), masks, shape, tile_keys};
}

int VisibleKeys::flags_of(Evaluator& evaluator, Dims origin, int64_t rows, int64_t tile) const {
  origin.back() = tile * tile_keys_;
  const Extent whole = is_by_score_ ? Extent{rows, std::min(tile_keys_, keys_ - origin.back())} : Extent{1, 1};
  const int64_t tallest = std::min(flags_.capacity() / tile_keys_, flags_.tallest());
  int of_all = -1;
  int of_first_key = -1;
  for (int64_t row = 0; row < whole.rows; row += tallest, origin[origin.size() - 2] += tallest) {
    const Extent extent{std::min(tallest, whole.rows - row), whole.columns};
    evaluator.run(origin, extent);
    const auto* const flags = reinterpret_cast<const std::int32_t*>(evaluator.kept().data);
    for (int64_t at = 0; at < extent.count(); ++at) of_all &= flags[at];
    for (int64_t at = 0; at < extent.count(); at += extent.columns) of_first_key &= flags[at];
  }
  return of_all | (of_first_key & tile_anchored);
}

Interval VisibleKeys::find(const Arguments& arguments, const Dims& origin, int64_t rows) const {
  Evaluator evaluator{flags_, arguments};
  const int64_t tiles = ceil_div(keys_, tile_keys_);
  bool needs_anchor = false;
  const auto skips = [&](int64_t tile) {
    const int flags = flags_of(evaluator, origin, rows, tile);
    needs_anchor |= (flags & (tile_absent | tile_hidden)) == tile_hidden;
    return (flags & (tile_absent | tile_hidden)) != 0;
  };
  int64_t first = 0;
  int64_t end = tiles;
  while (end > 1 && skips(end - 1)) --end;
  while (first < end - 1 && skips(first)) ++first;

  // A row whose keys all have a finite mask averages their values, so each row must be known to have a visible key.
  for (int64_t tile = first; tile < end && needs_anchor; ++tile)
    needs_anchor = (flags_of(evaluator, origin, rows, tile) & tile_anchored) == 0;
  if (needs_anchor) return {0, keys_};
  const int64_t first_key = std::min(first, keys_ / tile_keys_ - 1) * tile_keys_;
  return {first_key, std::min(end * tile_keys_, keys_) - first_key};
}

Interval VisibleKeys::find(const Arguments& arguments, const Dims& origin, int64_t rows, Memo& memo) const {
  const auto [known, is_new] = memo.try_emplace(offset_of(origin, memo_strides_));
  if (is_new) known->second = find(arguments, origin, rows);
  return known->second;
}

}  // namespace baton::cpu

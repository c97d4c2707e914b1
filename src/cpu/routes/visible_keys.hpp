// Which keys an Attention's masks leave to a group of queries, and which of those they don't change.
#pragma once

#include <map>

#include "backend/attention_masks.hpp"
#include "cpu/evaluator/expr_program.hpp"
#include "cpu/routes/blocking.hpp"

namespace baton::cpu {

/// Each range starts at a tile.
struct KeyRanges {
  Interval visible;   ///< It is never empty.
  Interval unmasked;  ///< A part of that. Applying a mask can cost as much as skipping its hidden keys saves.
};

/// Masks that compare positions are classified from the corners of each tile of keys. A tensor must be read, so each
/// search of it stops at the first tile that gains nothing.
class VisibleKeys {
 public:
  /// Nothing if the problem has no masks, or too few keys to gain. A tile is a multiple of `panel` keys.
  static std::optional<VisibleKeys> of(const Kernels& kernels, const Problem& problem, const AttentionMasks& masks,
                                       int64_t group_rows, int64_t panel);

  /// What one thread has found during a launch. Heads mostly share their masks, so the first pays for all.
  using Memo = std::map<int64_t, KeyRanges>;

  /// For `rows` queries from `origin` on, which is an index of the scores.
  KeyRanges find(const Arguments& arguments, const Dims& origin, int64_t rows, Memo& memo) const;

 private:
  class Search;

  VisibleKeys(const Kernels& kernels, const Problem& problem, const AttentionMasks& masks, int64_t group_rows,
              int64_t tile_keys);

  int64_t keys_, tile_keys_;
  bool varies_by_row_;
  Dims memo_strides_;  ///< Of the scores, with 0 along the axes that the masks ignore.
  Reducer highest_bias_, lowest_flag_;
  ExprProgram bias_;
  std::optional<ExprProgram> tile_flags_;   ///< If a mask compares positions. Its columns are tiles.
  std::optional<ExprProgram> is_unmasked_;  ///< If a mask is a tensor.
};

}  // namespace baton::cpu

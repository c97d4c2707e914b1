// Finds what the `blend` kernel computes: a sum of loads from one input, each times weights that depend on a tile's row
// or on its column. Linear and cubic Resize are that, and GridSample is with its channels last. So is a lone load from
// contiguous rows, as in a Gather or a reflecting Pad.
#pragma once

#include <optional>

#include "cpu/evaluator/variation.hpp"

namespace baton::cpu {

struct Blend {
  static constexpr int max_taps = 16;

  /// Its numbers are those of instructions, or of operations once it is compiled.
  struct Tap {
    BasicDims<int> indices;       ///< For each axis of the input. The one for `column_axis` is -1.
    unsigned row_axes = 0;        ///< A bit for each of those whose index changes from row to row.
    BasicDims<int> weights;       ///< Factors that are the same along a row. Compiling leaves only their product.
    int column_index_slot = -1;   ///< The input that lists each column's index. Without one, columns are a run.
    int column_weight_slot = -1;  ///< The input that lists each column's weight, if any.
  };

  int slot = 0;
  int column_axis = 0;  ///< The input's axis whose index changes along a row.
  std::vector<Tap> taps;
  int64_t depth_stride = 0;  ///< In the input, along the tile's depth axis.
};

std::optional<Blend> blend_at(const Problem& problem, const Listing& listing, std::span<const Varies> varies,
                              int instruction, Plane plane);

/// Whether the load's index on this axis is the column's own, and a row of the tile is so a contiguous run in range.
bool is_whole_run(const Problem& problem, const Listing& listing, const Instruction& load, int axis, Plane plane);

}  // namespace baton::cpu

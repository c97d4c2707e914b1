// Finds a separable resampling in a Map's Exprs: a weighted sum of loads from one input, in which each position and
// each weight depends on one axis of the Map. Resize is one in all its modes. So is a lone load whose indices each
// follow one axis, as in a Gather, a Tile or a reflecting Pad.
#pragma once

#include <optional>
#include <vector>

#include "problem/problem.hpp"

namespace baton::cuda {

/// What an output reads along one axis of the Map.
struct AxisTaps {
  int image_axis = -1;
  std::vector<Expr> positions;
  std::vector<Expr> weights;  ///< One for each position. A lone position may have none.
  bool is_identity = false;   ///< It reads just its own position, which is inside the image.
};

struct Resampling {
  Expr sum;  ///< The node of the Map's Exprs.
  int input = 0;
  std::vector<AxisTaps> axes;  ///< For each axis of the Map.
};

/// The last one in the Map's Exprs, of a floating input.
std::optional<Resampling> resampling_of(const Problem& map);

}  // namespace baton::cuda

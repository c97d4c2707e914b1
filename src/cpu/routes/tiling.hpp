// Cuts an index space into the tiles of an ExprProgram.
#pragma once

#include "cpu/evaluator/expr_program.hpp"

namespace baton::cpu {

class Tiling {
 public:
  /// Tiles of up to `capacity` elements and `widest` columns. They are numbered with the columns' axis innermost, then
  /// the rows', and then the others in row-major order.
  Tiling(const Dims& shape, Plane plane, int64_t capacity, int64_t widest);
  Tiling(const Dims& shape, Plane plane, Extent tile);

  /// Makes tiles up to so many planes deep along the plane's `depth_axis`.
  void deepen(int64_t planes);

  int64_t count() const { return count_; }
  Extent tile() const { return tile_; }

  /// Sets `origin`, which has the shape's rank, to the corner of a tile, and returns that tile's extent.
  Extent locate(int64_t number, Dims& origin) const;

  int64_t depth_at(const Dims& origin) const {
    return depth_ == 1 ? 1 : std::min(depth_, shape_[plane_.depth_axis] - origin[plane_.depth_axis]);
  }

 private:
  Dims shape_;
  Plane plane_;
  Extent tile_;
  Extent grid_;
  int64_t count_;
  int64_t depth_ = 1;
  int64_t layers_ = 0;  ///< The tiles along the depth axis, if they are deep.
};

}  // namespace baton::cpu

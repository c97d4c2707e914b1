#include "cpu/routes/tiling.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace baton::cpu {
namespace {

int64_t rows_of(const Dims& shape, Plane plane) { return plane.row_axis == Plane::none ? 1 : shape[plane.row_axis]; }

Extent largest_tile(const Dims& shape, Plane plane, int64_t capacity, int64_t widest) {
  const int64_t columns = std::clamp<int64_t>(shape[plane.column_axis], 1, std::min(capacity, widest));
  int64_t rows = capacity / columns;
  // A whole number of chunks can be computed where it lies.
  const int64_t granule = rows > chunk ? chunk : chunk / std::gcd(columns, chunk);
  if (rows > granule) rows -= rows % granule;
  return {std::clamp<int64_t>(rows_of(shape, plane), 1, rows), columns};
}

/// Takes the innermost digit off `number`. Most axes have one tile, and division is slow.
int64_t take_digit(int64_t& number, int64_t base) {
  if (number < base) return std::exchange(number, 0);
  if (base == 1) return 0;
  return std::exchange(number, number / base) % base;
}

}  // namespace

Tiling::Tiling(const Dims& shape, Plane plane, int64_t capacity, int64_t widest)
    : Tiling(shape, plane, largest_tile(shape, plane, capacity, widest)) {}

Tiling::Tiling(const Dims& shape, Plane plane, Extent tile)
    : shape_(shape),
      plane_(plane),
      tile_(tile),
      grid_{ceil_div(rows_of(shape, plane), tile.rows), ceil_div(shape[plane.column_axis], tile.columns)},
      count_(grid_.count()) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (axis != plane.row_axis && axis != plane.column_axis) count_ *= shape[axis];
  }
}

void Tiling::deepen(int64_t planes) {
  if (count_ == 0) return;
  depth_ = planes;
  layers_ = ceil_div(shape_[plane_.depth_axis], planes);
  count_ = count_ / shape_[plane_.depth_axis] * layers_;
}

Extent Tiling::locate(int64_t number, Dims& origin) const {
  const int64_t column = take_digit(number, grid_.columns) * tile_.columns;
  const int64_t row = take_digit(number, grid_.rows) * tile_.rows;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    if (axis == plane_.column_axis || axis == plane_.row_axis) {
      origin[axis] = axis == plane_.row_axis ? row : column;
    } else if (axis == plane_.depth_axis && depth_ > 1) {
      origin[axis] = take_digit(number, layers_) * depth_;
    } else {
      origin[axis] = take_digit(number, shape_[axis]);
    }
  }
  return {std::min(tile_.rows, rows_of(shape_, plane_) - row),
          std::min(tile_.columns, shape_[plane_.column_axis] - column)};
}

}  // namespace baton::cpu

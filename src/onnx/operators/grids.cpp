// GridSample, which interpolates an image at given positions, and AffineGrid, which makes such positions.
#include "onnx/operators/grids.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/sampling.hpp"

namespace baton::onnx {
namespace {

Values grid_sample(const Call& call) {
  using lower::GridSample;
  const Value& image = call.input(0);
  const Value& grid = call.input(1);
  const int axes = image.rank() - 2;
  if (axes < 1 || grid.rank() != image.rank() || grid.shape[0] != image.shape[0] || grid.shape.back() != axes)
    fail("the input is {} and the grid is {}, but they must be [n, c, spatial...] and [n, output..., axes]",
         image.shape, grid.shape);
  if (axes > 3) fail<Unsupported>("GridSample over {} axes", axes);
  const int mode = call.opset() < 20 ? call.choice("mode", {"bilinear", "nearest", "bicubic"})
                                     : call.choice("mode", {"linear", "nearest", "cubic"});
  const GridSample op{static_cast<GridSample::Interpolation>(mode),
                      static_cast<GridSample::Outside>(call.choice("padding_mode", {"zeros", "border", "reflection"})),
                      call.flag("align_corners")};
  // The grid lists the coordinate of the last axis first.
  Values operands{ready_to_sample(call, image, element_count(grid.shape.slice(1, axes + 1)))};
  for (int axis = axes - 1; axis >= 0; --axis) operands.push_back(call.unsqueeze(call.select(grid, -1, axis), 1));
  return {call.apply("grid_sample", op, operands)};
}

/// The grid for GridSample that applies the matrices `theta` [n, axes, axes + 1] to each output pixel's coordinates.
Values affine_grid(const Call& call) {
  const Value theta = call.widen(call.input(0));
  require_floating("affine_grid", theta.dtype);
  SymDims shape{call.known_sizes(1)};
  const int axes = shape.size() - 2;
  if (axes < 1 || theta.shape != SymDims{shape[0], axes, axes + 1} ||
      std::ranges::any_of(shape, [](SymInt size) { return size < 0; }))
    fail("theta is {}, which does not fit the size {}", theta.shape, shape);
  shape.erase(1);
  shape.push_back(axes);
  const auto column = [&](int number) {
    SymDims along = SymDims::filled(shape.size(), 1);
    along[0] = shape[0];
    along.back() = axes;
    return call.reshape(call.select(theta, 2, number), along);
  };
  Value grid = column(axes);
  for (int axis = 1; axis <= axes; ++axis) {
    const SymInt span = maximum(shape[axis] - (call.flag("align_corners") ? 1 : 0), 1);
    const Value coordinates = call.formula(
        "coordinates", {call.indices_along(shape, axis), call.size_scalar(shape[axis]), call.size_scalar(span)},
        theta.dtype, [](Exprs x) { return ((x[0] * 2) + 1 - x[1]) / x[2]; });
    grid = call.map("add", {grid, call.map("multiply", {coordinates, column(axes - axis)})});
  }
  return {call.cast(grid, call.input(0).dtype)};
}

constexpr auto grid_table = std::to_array<Operator>({
    {"AffineGrid", "align_corners", affine_grid},
    {"GridSample", "align_corners mode=linear|nearest|cubic|bilinear|bicubic padding_mode=zeros|border|reflection",
     grid_sample},
});

}  // namespace

Value ready_to_sample(const Call& call, const Value& image, SymInt samples) {
  constexpr int64_t copied_pixels_per_sample = 16;
  const SymInt pixels = element_count(image.shape.slice(2, image.rank()));
  if (is_one(image.strides[1]) || typical(image.shape[1]) < lower::least_sampled_run ||
      typical(pixels) / copied_pixels_per_sample > typical(samples)) {
    return image;
  }
  Dims order = identity_axes(image.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return call.permute(call.view(call.permute(image, order), views::contiguous()), inverted(order));
}

std::span<const Operator> grid_operators() { return grid_table; }

}  // namespace baton::onnx

#include "problem/lower/sampling.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::lower {
namespace {

/// One pixel along one axis, and its weight.
struct WeightedPixel {
  Expr index;
  Expr weight;
};
using WeightedPixels = std::vector<WeightedPixel>;

using LoadPixel = std::function<Expr(std::vector<Expr>)>;

/// Loads at `indices` followed by each combination of pixels along `axes`, and joins the weighted values with
/// `combine`.
Expr interpolate_pixels(std::span<const WeightedPixels> axes, const std::vector<Expr>& indices, const LoadPixel& load,
                        Op combine) {
  if (axes.empty()) return load(indices);
  std::optional<Expr> total;
  for (const auto& [index, weight] : axes.front()) {
    std::vector<Expr> longer = indices;
    longer.push_back(index);
    const Expr inner = interpolate_pixels(axes.subspan(1), longer, load, combine);
    const Expr term = axes.front().size() == 1 ? inner : inner * weight;
    total = total ? call(combine, {*total, term}) : term;
  }
  return total.value();
}

/// The pixel that stands in for `index`. For `zeros` that is `index` itself, since a load out of range gives 0.
Expr pixel_inside(const GridSample& op, const Expr& index, const Expr& extent) {
  if (op.outside == GridSample::Outside::zeros) return index;
  if (op.outside == GridSample::Outside::border) return expr::minimum(expr::maximum(index, 0), extent - 1);
  const Expr period = op.align_corners ? expr::maximum((extent - 1) * 2, 1) : extent * 2;
  const Expr phase = expr::modulo(index, period);
  return select(expr::less(phase, extent), phase, (op.align_corners ? period : period - 1) - phase);
}

WeightedPixels grid_pixels(const GridSample& op, const Expr& coordinate, const Expr& extent) {
  const Expr size = promoted(extent, coordinate.dtype());
  const Expr scaled = op.align_corners ? (coordinate + 1) * 0.5 * (size - 1) : (((coordinate + 1) * size) - 1) * 0.5;
  // Far outside any image, and far from where an index would overflow.
  constexpr double farthest = 0x1p50;
  const Expr position = expr::minimum(expr::maximum(op.is_in_pixels ? coordinate : scaled, -farthest), farthest);
  if (op.interpolation == GridSample::Interpolation::nearest)
    return {{pixel_inside(op, cast(call(Op::round, {position}), DType::i64), extent), position}};

  constexpr double cubic_slope = -0.75;
  const bool is_cubic = op.interpolation == GridSample::Interpolation::cubic;
  const int radius = is_cubic ? 2 : 1;
  const Expr below = expr::floor(position);
  const Expr fraction = position - below;
  WeightedPixels pixels;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const Expr linear = offset == 0 ? expr::one_minus(fraction) : fraction;
    pixels.push_back({pixel_inside(op, cast(below, DType::i64) + offset, extent),
                      is_cubic ? expr::cubic_weight(fraction - offset, cubic_slope) : linear});
  }
  return pixels;
}

bool has_channel_runs(const SymOperand& image) {
  return is_one(image.strides[1]) && typical(image.shape[1]) >= least_sampled_run;
}

/// Loads from input 0. Runs of channels are copied fastest if one index picks them, so their pixels become one axis.
LoadPixel pixel_loader(SymLowered& lowered) {
  SymOperand& image = lowered.problem.inputs.front();
  const DType dtype = image.dtype;
  if (image.rank() != 4 || !has_channel_runs(image) ||
      !known_equal(image.strides[2], image.strides[3] * image.shape[3]))
    return [dtype](std::vector<Expr> at) { return Expr::load(0, dtype, std::move(at)); };
  const Expr height = add_extent(lowered, image.shape[2]);
  const Expr width = add_extent(lowered, image.shape[3]);
  image.shape[3] *= image.shape[2];
  image = with_axes(image, {0, 1, 3});
  return [=](const std::vector<Expr>& at) {
    const Expr is_inside = expr::both(expr::is_within(at[2], height), expr::is_within(at[3], width));
    const auto inside = [&](const Expr& index, int64_t otherwise) {
      return select(is_inside, index, constant_like(index, otherwise));
    };
    return Expr::load(0, dtype, {at[0], at[1], (inside(at[2], 0) * width) + inside(at[3], -1)});
  };
}

/// The result keeps runs of channels, so that each position is computed once for a run.
Dims result_order(const SymOperand& image) {
  Dims order = identity_axes(image.rank());
  if (has_channel_runs(image)) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace

SymLowered GridSample::lower(SymOperands operands) const {
  const SymOperand& image = operands[0];
  if (interpolation != Interpolation::nearest) require_floating("grid_sample", image.dtype);
  require_floating("grid_sample", operands[1].dtype);
  const DType real = is_floating(image.dtype) ? promote(image.dtype, operands[1].dtype) : operands[1].dtype;
  SymLowered lowered{.problem = {.shape = operands[1].shape, .inputs = {image}}};
  lowered.problem.shape[1] = image.shape[1];
  std::vector<WeightedPixels> axes;
  for (int axis = 2; axis < image.rank(); ++axis) {
    if (image.shape[axis] == 0) fail("grid_sample: the image is {}, which has no pixels", image.shape);
    const Expr coordinate = add_broadcast_input(lowered.problem, operands[axis - 1], real);
    WeightedPixels& pixels = axes.emplace_back(grid_pixels(*this, coordinate, add_extent(lowered, image.shape[axis])));
    for (WeightedPixel& pixel : pixels) pixel.weight = promoted(pixel.weight, image.dtype);
  }
  lowered.set_result(interpolate_pixels(axes, own_indices(2), pixel_loader(lowered), Op::add), image.dtype,
                     lowered.problem.shape, result_order(image), identity_axes(image.rank()));
  return lowered;
}

SymLowered RoiSamples::lower(SymOperands operands) const {
  const SymOperand& image = operands[0];
  require_floating("roi_align", image.dtype);
  const SymDims shape{operands[1].shape[0], image.shape[1], operands[2].shape[2], operands.back().shape[3]};
  SymLowered lowered{.problem = {.shape = shape, .inputs = {image}}};
  const Expr number = add_broadcast_input(lowered.problem, operands[1], DType::i64);
  std::array<std::vector<WeightedPixels>, 2> places;
  for (const int axis : {0, 1}) {
    const Expr extent = add_extent(lowered, image.shape[axis + 2]);
    const Expr size = promoted(extent, image.dtype);
    for (const SymOperand& positions : operands.subspan(2 + (axis * samples), samples)) {
      const Expr position = add_broadcast_input(lowered.problem, positions, image.dtype);
      const Expr is_outside = expr::either(expr::less(position, -1), expr::less(size, position));
      const auto or_nothing = [&](const Expr& pixel) { return select(is_outside, constant_like(pixel, -1), pixel); };
      const Expr clamped = expr::minimum(expr::maximum(position, 0), size - 1);
      const Expr below = cast(clamped, DType::i64);
      const Expr fraction = clamped - expr::floor(clamped);
      places[axis].push_back({{or_nothing(below), expr::one_minus(fraction)},
                              {or_nothing(expr::minimum(below + 1, extent - 1)), fraction}});
    }
  }
  const Op combine = takes_greatest_term ? Op::maximum : Op::add;
  const auto load = [&](std::vector<Expr> at) { return Expr::load(0, image.dtype, std::move(at)); };
  std::optional<Expr> total;
  for (const WeightedPixels& row : places[0]) {
    for (const WeightedPixels& column : places[1]) {
      const Expr sample = interpolate_pixels(std::array{row, column}, {number, Expr::index(1)}, load, combine);
      total = total ? call(combine, {*total, sample}) : sample;
    }
  }
  lowered.set_result(takes_greatest_term ? total.value() : total.value() * (1.0 / (samples * samples)),
                     compute_type(image.dtype), shape, result_order(image), identity_axes(4));
  return lowered;
}

}  // namespace baton::lower

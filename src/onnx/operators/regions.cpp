// RoiAlign: each bin of a region is the mean, or the maximum, of a grid of bilinear samples.
//
// The trap is a `sampling_ratio` of 0, with which a bin takes about one sample for each pixel, so their count depends
// on the data. A mean of bilinear samples is separable, though: it weighs the image's rows, and then its columns.
#include <limits>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/operators/grids.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/product.hpp"
#include "problem/lower/sampling.hpp"

namespace baton::onnx {
namespace {

/// A Map over the regions and `others`. `element` gets a region's start and length along one axis, in pixels, and then
/// the others. A region is (x1, y1, x2, y2), and `coordinate` is 0 for x and 1 for y.
Value over_regions(const Call& call, int coordinate, const Values& others,
                   const std::function<Expr(const Expr& start, const Expr& length, Exprs others)>& element) {
  const bool has_offset =
      call.opset() >= 16 && call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const double scale = call.real("spatial_scale", 1);
  const auto edge = [&](int number) { return call.unsqueeze(call.slice(call.input(1), 1, number, number + 1), 2); };
  Values operands{edge(coordinate), edge(coordinate + 2)};
  operands.insert(operands.end(), others.begin(), others.end());
  return call.formula("roi_positions", operands, compute_type(call.input(0).dtype), [&](Exprs x) {
    const Expr length = (x[1] * scale) - (x[0] * scale);
    return element((x[0] * scale) - (has_offset ? 0.5 : 0.0), has_offset ? length : expr::maximum(length, 1),
                   x.subspan(2));
  });
}

/// Where `count` samples lie in each region, as [regions, 1, count].
Value sample_positions(const Call& call, int coordinate, SymInt count) {
  return over_regions(call, coordinate, {call.count_to(count)}, [&](const Expr& start, const Expr& length, Exprs x) {
    return start + ((x[0] + 0.5) * (length / count.pinned()));
  });
}

/// The weight of each of an axis's `pixels` in each bin, as [regions, bins, pixels].
Value pixel_weights(const Call& call, int coordinate, int64_t bins, SymInt pixels) {
  const Values others{call.unsqueeze(call.count_to(bins), 1), call.count_to(pixels), call.size_scalar(pixels)};
  return over_regions(call, coordinate, others, [&](const Expr& start, const Expr& length, Exprs x) {
    const auto& [bin, pixel, extent] = std::tie(x[0], x[1], x[2]);
    const Expr bin_length = length / bins;
    const Expr count = baton::call(Op::ceil, {bin_length});
    const Expr step = bin_length / count;
    const Expr origin = start + (bin * bin_length);
    // Several samples are over half a pixel apart, so only a few lie within one pixel of this one.
    constexpr int nearby_samples = 6;
    const Expr first = expr::maximum(expr::floor(((pixel - 1 - origin) / step) - 0.5), 0);
    Expr sum = expr::zero_like(start);
    for (int i = 0; i < nearby_samples; ++i) {
      const Expr position = origin + ((first + (i + 0.5)) * step);
      const Expr is_outside = expr::either(expr::less(position, -1), expr::less(extent, position));
      const Expr distance = expr::abs(expr::minimum(expr::maximum(position, 0), extent - 1) - pixel);
      const Expr weight =
          select(is_outside, expr::zero_like(start), expr::maximum(expr::one_minus(distance), 0) / count);
      sum = sum + select(expr::less(first + i, count), weight, expr::zero_like(start));
    }
    return sum;
  });
}

/// `numbers` has each region's image. The images are stacked along their rows, and a region gives the others' no
/// weight.
Value weighted_sums(const Call& call, const Value& image, const Value& numbers, int64_t height, int64_t width) {
  const auto [batch, channels, rows, columns] =
      std::tuple{image.shape[0], image.shape[1], image.shape[2], image.shape[3]};
  const SymInt regions = numbers.shape[0];
  const Value is_own = call.map("equal", {numbers, call.unsqueeze(call.count_to(batch), 1)});
  const Value by_row =
      call.map("where", {is_own, call.unsqueeze(pixel_weights(call, 1, height, rows), 2), SymScalar{0.0}});
  const Value stacked = call.reshape(call.permute(image, {0, 2, 1, 3}), {batch * rows, channels * columns});
  const Value strips =
      call.apply("matmul", lower::Product{}, {call.reshape(by_row, {regions * height, batch * rows}), stacked});
  const Value means =
      call.apply("matmul", lower::Product{.transpose_b = true},
                 {call.reshape(strips, {regions, height * channels, columns}), pixel_weights(call, 0, width, columns)});
  return call.permute(call.reshape(means, {regions, height, channels, width}), {0, 2, 1, 3});
}

/// A weight of 0 times an infinity would spoil every region. So the pixels that are not finite are weighed apart, as
/// flags, and a NaN counts as both infinities.
Value adaptive_means(const Call& call, const Value& numbers, int64_t height, int64_t width) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Value image = call.widen(call.input(0));
  const auto sums_of = [&](const Value& pixels) { return weighted_sums(call, pixels, numbers, height, width); };
  const Value is_below = call.map("less", {image, SymScalar{infinity}});
  const Value is_above = call.map("greater", {image, SymScalar{-infinity}});
  Value means = sums_of(call.map("where", {call.map("logical_and", {is_below, is_above}), image, SymScalar{0.0}}));
  for (const auto& [is_within, bound] : {std::pair{is_below, infinity}, std::pair{is_above, -infinity}}) {
    const Value flags = call.cast(call.map("logical_not", {is_within}), image.dtype);
    const Value is_reached = call.map("greater", {sums_of(flags), SymScalar{0.0}});
    means = call.map("where", {is_reached, call.map("add", {means, SymScalar{bound}}), means});
  }
  return means;
}

Values roi_align(const Call& call) {
  const Value& image = call.input(0);
  require_floating("roi_align", image.dtype);
  const SymInt regions = element_count(call.input(2).shape);
  const int64_t height = call.integer("output_height", 1);
  const int64_t width = call.integer("output_width", 1);
  if (image.rank() != 4 || call.input(1).shape != SymDims{regions, 4} || height < 1 || width < 1)
    fail("it can't pool regions {} of {} to {} by {}", call.input(1).shape, image.shape, height, width);
  const bool is_max = call.choice("mode", {"avg", "max"}) == 1;
  // The gather checks that each region names an image of the batch.
  const Value numbers = call.gather(call.count_to(image.shape[0]), call.reshape(call.input(2), {regions, 1, 1, 1}), 0);
  const int64_t samples = call.integer("sampling_ratio", 0);
  if (samples < 1) {
    if (is_max)
      throw NeedsValues{"its max mode with adaptive sampling runs on the host, so the model can only run by itself",
                        {}};
    return {call.cast(adaptive_means(call, numbers, height, width), image.dtype)};
  }
  // The usual few samples of a bin are unrolled. More are stored, and then reduced.
  constexpr int64_t most_unrolled_samples = 3;
  const int64_t unrolled = samples <= most_unrolled_samples ? samples : 1;
  Values operands{ready_to_sample(call, image, regions * height * width * samples * samples), numbers};
  for (const int axis : {2, 3}) {
    const SymInt count = SymInt{samples} * (axis == 2 ? height : width);
    const Value positions = call.reshape(sample_positions(call, 3 - axis, count),
                                         {regions, 1, axis == 2 ? count : 1, axis == 2 ? 1 : count});
    for (int64_t first = 0; first < unrolled; ++first)
      operands.push_back(call.slice(positions, axis, first, count, unrolled));
  }
  const Value sampled =
      call.apply("roi_align", lower::RoiSamples{is_max, static_cast<std::uint8_t>(unrolled)}, operands);
  if (unrolled == samples) return {call.cast(sampled, image.dtype)};
  const Value bins = call.reshape(sampled, {regions, image.shape[1], height, samples, width, samples});
  return {call.cast(call.reduce(is_max ? lower::Statistic::max : lower::Statistic::mean, bins, Dims{3, 5}, false),
                    image.dtype)};
}

constexpr auto region_table = std::to_array<Operator>({
    {"RoiAlign",
     "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height output_width "
     "sampling_ratio spatial_scale",
     roi_align},
});

}  // namespace

std::span<const Operator> region_operators() { return region_table; }

}  // namespace baton::onnx

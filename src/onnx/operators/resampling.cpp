// Resize and Upsample.
#include <algorithm>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "graph/ir/shape_values.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/resize.hpp"

namespace baton::onnx {
namespace {

using lower::Resize;

/// Upsample, and Resize before opset 11, have no `roi` input and only the asymmetric coordinate mode.
bool is_early_resize(const Call& call) { return call.opset() < 11 || call.node().op_type == "Upsample"; }

std::vector<SymScalar> resize_scales(const Call& call) {
  if (!call.has("scales")) return call.known_elements(is_early_resize(call) ? 1 : 2);
  const std::vector<double> scales = call.reals("scales");
  return {scales.begin(), scales.end()};
}

/// Gives all the axes one scale: the smallest of their own if the result must fit within the sizes, or else the
/// largest.
void keep_aspect_ratio(std::span<Resize::Axis> axes, const SymDims& shape, bool fits_within) {
  const auto from = [&](const Resize::Axis& one) { return shape[static_cast<int>(one.axis)]; };
  const auto has_smaller_scale = [&](const Resize::Axis& one, const Resize::Axis& other) {
    return one.extent * from(other) < other.extent * from(one);
  };
  const Resize::Axis chosen =
      fits_within ? std::ranges::min(axes, has_smaller_scale) : std::ranges::max(axes, has_smaller_scale);
  const lower::SymFraction scale{chosen.extent, std::max<SymInt>(from(chosen), 1)};
  for (Resize::Axis& one : axes) {
    one.scale = scale;
    one.extent = ((from(one) * scale.numerator) + (scale.denominator / 2)) / scale.denominator;
  }
}

/// Each axis that the node gives a size or a scale.
std::vector<Resize::Axis> listed_axes(const Call& call) {
  const SymDims& shape = call.input(0).shape;
  const Dims axes = axes_or_all("resize", call.integers("axes"), shape);
  const bool has_sizes = call.has_input(3) && element_count(call.input(3).shape) > 0;
  const std::vector<SymScalar> wanted = has_sizes ? call.known_elements(3) : resize_scales(call);
  if (wanted.size() != axes.size() || axes.empty())
    fail("there are {} sizes or scales for {} axes", wanted.size(), axes.size());
  std::vector<Resize::Axis> resized;
  for (int i = 0; i < axes.size(); ++i) {
    if (has_sizes) {
      const SymInt extent = converted(wanted[i], DType::i64).word();
      if (extent < 0 || extent > limits::elements) fail("a size is {}", extent);
      resized.push_back({axes[i], extent});
    } else {
      resized.push_back({axes[i], -1, lower::SymFraction::of(wanted[i])});
    }
  }
  const int policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (has_sizes && policy != 0) keep_aspect_ratio(resized, shape, policy == 1);
  return resized;
}

std::vector<Resize::Axis> resized_axes(const Call& call) {
  const SymDims& shape = call.input(0).shape;
  std::vector<Resize::Axis> resized = listed_axes(call);
  std::erase_if(resized, [&](const Resize::Axis& one) {
    return is_zero(one.scale.numerator) ? one.extent == shape[static_cast<int>(one.axis)]
                                        : one.scale.numerator == one.scale.denominator;
  });
  return resized;
}

/// For heuristics.
double typical_scale(const Resize::Axis& axis, const Value& image) {
  const bool has_scale = !is_zero(axis.scale.numerator);
  const SymInt from = has_scale ? axis.scale.denominator : image.shape[static_cast<int>(axis.axis)];
  return static_cast<double>(typical(has_scale ? axis.scale.numerator : axis.extent)) /
         static_cast<double>(std::max<int64_t>(typical(from), 1));
}

/// A large bilinear enlargement, as at the end of a segmenter, goes along the few lines of the input first. Each line
/// of the result then blends two whole lines. Channels that fill no vectors become planes, while the image is still
/// small.
Value enlarge_separably(const Call& call, Resize op, std::span<const Resize::Axis> axes) {
  constexpr int64_t vector_channels = 8;
  Value image = call.widen(call.input(0));
  if (image.rank() == 4 && !is_zero(image.shape[1] % vector_channels))
    image = call.builder().view(image, views::contiguous());
  op.axis_count = 1;
  for (const Resize::Axis& axis : {axes[1], axes[0]}) {
    op.axes[0] = axis;
    image = call.apply("resize", op, {image});
  }
  return call.cast(image, call.input(0).dtype);
}

Value normalised_taps(const Call& call, const Value& weights) {
  return call.map("divide", {weights, call.reduce(lower::Statistic::sum, weights, Dims{1}, true)});
}

/// Resizes one axis with a separable filter: it gathers each output pixel's taps, and sums them with their weights.
Value filter_axis(const Call& call, const Value& image, lower::ResizeFilter filter) {
  const int axis = static_cast<int>(filter.axis.axis);
  filter.input_extent = image.shape[axis];
  const Value pixels = call.apply("resize_pixels", filter, {});
  filter.table = lower::ResizeFilter::Table::weights;
  Value weights = normalised_taps(call, call.apply("resize_weights", filter, {}));
  if (const auto count = pixels.shape[1].fixed(); count && *count <= lower::WeightedTaps::max_taps)
    return call.apply("resize", lower::WeightedTaps{axis}, {image, pixels, weights});

  const Value taps = call.gather(call.widen(image), pixels, axis);
  for (int later = axis + 1; later < image.rank(); ++later) weights = call.unsqueeze(weights, -1);
  return call.reduce(lower::Statistic::sum, call.map("multiply", {taps, weights}), Dims{axis + 1}, false);
}

Value filtered_resize(const Call& call, Resize::CoordinateMode coordinate_mode, bool is_cubic) {
  Value image = call.input(0);
  std::vector<Resize::Axis> axes = resized_axes(call);
  // The last axis is the slowest to resize, since its taps are gathered one by one. So it has the fewer lines.
  const auto grows = [&](const Resize::Axis& one) { return typical_scale(one, image) > 1; };
  if (std::ranges::all_of(axes, grows)) std::ranges::reverse(axes);
  for (const Resize::Axis& axis : axes) {
    image = filter_axis(call, image,
                        {.axis = axis,
                         .cubic_slope = call.real("cubic_coeff_a", -0.75),
                         .coordinate_mode = coordinate_mode,
                         .is_cubic = is_cubic,
                         .antialias = call.flag("antialias"),
                         .excludes_outside = call.flag("exclude_outside"),
                         .dtype = compute_type(image.dtype)});
  }
  return call.cast(image, call.input(0).dtype);
}

Resize::CoordinateMode coordinate_mode_of(const Call& call) {
  using enum Resize::CoordinateMode;
  const int choice =
      call.choice("coordinate_transformation_mode", {"half_pixel", "asymmetric", "pytorch_half_pixel",
                                                     "half_pixel_symmetric", "align_corners", "tf_half_pixel_for_nn"});
  if (is_early_resize(call)) return asymmetric;
  return std::array{half_pixel,           asymmetric,    pytorch_half_pixel,
                    half_pixel_symmetric, align_corners, tf_half_pixel_for_nn}[choice];
}

Resize::Sampling nearest_sampling_of(const Call& call) {
  using enum Resize::Sampling;
  const int choice = call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  return is_early_resize(call) ? floor_unless_shrinking
                               : std::array{round_prefer_floor, round_prefer_ceil, floor, ceil}[choice];
}

/// Samples one axis at `positions`, which count its pixels and lie within it.
Value sample_axis(const Call& call, const Value& image, int axis, const Value& positions) {
  const std::string_view mode = call.text("mode", "nearest");
  if (mode == "nearest") {
    const Resize::Sampling sampling = nearest_sampling_of(call);
    const Value pixels = call.formula("round", {positions}, positions.dtype, [&](Exprs x) {
      using enum Resize::Sampling;
      if (sampling == floor || sampling == round_prefer_ceil)
        return expr::floor(x[0] + (sampling == floor ? 0.0 : 0.5));
      return baton::call(Op::ceil, {x[0] - (sampling == ceil ? 0.0 : 0.5)});
    });
    return call.gather(image, call.cast(pixels, DType::i64), axis);
  }
  const int radius = mode == "cubic" ? 2 : 1;
  const auto over_taps = [&](bool gives_weights) {
    const Values operands{call.unsqueeze(positions, 1), call.count_to(2 * radius),
                          call.size_scalar(image.shape[axis] - 1)};
    return call.formula("resize_taps", operands, positions.dtype, [&](Exprs x) {
      const Expr pixel = expr::floor(x[0]) + x[1] - (radius - 1);
      Expr clamped = expr::minimum(expr::maximum(pixel, 0), x[2]);
      if (!gives_weights) return clamped;
      const Expr weight = radius == 2 ? expr::cubic_weight(pixel - x[0], call.real("cubic_coeff_a", -0.75))
                                      : expr::one_minus(expr::abs(pixel - x[0]));
      return call.flag("exclude_outside") ? select(expr::equal(clamped, pixel), weight, expr::zero_like(weight))
                                          : weight;
    });
  };
  return call.apply("resize", lower::WeightedTaps{axis},
                    {image, call.cast(over_taps(false), DType::i64), normalised_taps(call, over_taps(true))});
}

/// The mode tf_crop_and_resize. Input 1 has each axis's start and then each one's end, as fractions of the axis.
Value crop_and_resize(const Call& call) {
  Value image = call.input(0);
  const DType real = is_floating(image.dtype) ? compute_type(image.dtype) : DType::f32;
  const std::vector<Resize::Axis> axes = listed_axes(call);
  const std::vector<double> region = call.known_reals(1);
  if (region.size() != 2 * axes.size()) fail("roi has {} numbers for {} axes", region.size(), axes.size());
  Value is_inside = call.number(1, DType::boolean);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i].axis);
    const SymInt from = image.shape[axis];
    const SymInt to = axes[i].resized_extent(from);
    const double start = region[i];
    const double end = region[axes.size() + i];
    if (start == 0 && end == 1 && to == from) continue;
    if (from == 0 && to > 0) fail("an empty axis can't become {} long", to);
    const Value last = call.size_scalar(from - 1);
    const Value positions =
        call.formula("positions", {call.count_to(to), last, call.size_scalar(to - 1)}, real, [&](Exprs x) {
          return select(expr::less(0, x[2]), (x[1] * start) + (x[0] * (end - start) * x[1] / x[2]),
                        x[1] * ((start + end) / 2));
        });
    const Value clamped = call.formula("clamp", {positions, last}, real, [](Exprs x) {
      return select(expr::less(0, x[0]), expr::minimum(x[0], x[1]), expr::zero_like(x[0]));
    });
    image = sample_axis(call, image, axis, clamped);
    Value is_within = call.map("equal", {positions, clamped});
    for (int later = axis + 1; later < image.rank(); ++later) is_within = call.unsqueeze(is_within, -1);
    is_inside = call.map("logical_and", {is_inside, is_within});
  }
  const DType dtype = call.input(0).dtype;
  return call.map("where",
                  {is_inside, call.cast(image, dtype), call.number(call.real("extrapolation_value", 0), dtype)});
}

Values resize(const Call& call) {
  const int mode = call.choice("mode", {"nearest", "linear", "cubic"});
  const bool is_nearest = mode == 0;
  const bool is_cubic = mode == 2;
  Value value = call.input(0);
  if (!is_nearest && !is_floating(value.dtype))
    fail<Unsupported>("{} mode for dtype {}", call.text("mode", ""), value.dtype);
  if (call.text("coordinate_transformation_mode", "") == "tf_crop_and_resize") return {crop_and_resize(call)};
  if (is_cubic || (!is_nearest && call.flag("antialias")))
    return {filtered_resize(call, coordinate_mode_of(call), is_cubic)};

  Resize op{.coordinate_mode = coordinate_mode_of(call),
            .sampling = is_nearest ? nearest_sampling_of(call) : Resize::Sampling::linear};
  std::vector<Resize::Axis> axes = resized_axes(call);
  constexpr double least_separable_scale = 3.5;
  if (!is_nearest && axes.size() == 2 && typical_scale(axes[0], value) >= least_separable_scale)
    return {enlarge_separably(call, op, axes)};
  // The last axis is the slowest to resize, so if it grows, it goes while the image is still small.
  if (axes.size() > op.axes.size() && typical_scale(axes.back(), value) > 1)
    std::ranges::rotate(axes, axes.end() - std::ssize(op.axes));
  for (std::size_t first = 0; first < axes.size(); first += op.axes.size()) {
    op.axis_count = static_cast<int>(std::min(op.axes.size(), axes.size() - first));
    std::copy_n(&axes[first], op.axis_count, op.axes.begin());
    value = call.apply("resize", op, {value});
  }
  return {value};
}

constexpr auto resampling_table = std::to_array<Operator>({
    {"Resize",
     "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic "
     "coordinate_transformation_mode=half_pixel|asymmetric|pytorch_half_pixel|half_pixel_symmetric|align_corners|"
     "tf_half_pixel_for_nn|tf_crop_and_resize keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
     resize},
    {"Upsample", "mode=nearest|linear|cubic scales", resize},
});

}  // namespace

std::span<const Operator> resampling_operators() { return resampling_table; }

}  // namespace baton::onnx

// ONNX operators that pick, pad, resample or mask by position.
#include "problem/lower/indexing.hpp"

#include <algorithm>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "graph/ir/shape_values.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/resize.hpp"

namespace baton::onnx {
namespace {

using lower::Pad;
using lower::Resize;

Values gather(const Call& call) {
  const Value& data = call.input(0);
  const int axis = checked_axis("gather", call.integer("axis", 0), data.shape);
  const std::optional<SymScalar> single = is_integer(call.input(1).dtype) ? call.known_number(1) : std::nullopt;
  if (!single) return {call.apply("gather", lower::Gather{axis}, {data, call.input(1)})};
  lower::check_index("gather", single->word(), data.shape[axis]);
  const SymInt index = single->word() + (single->word() < 0 ? data.shape[axis] : 0);
  SymDims picked = data.shape;
  picked.erase(axis);
  for (int i = 0; i < call.input(1).rank(); ++i) picked.insert(axis, 1);
  return {call.reshape(call.builder().view(data, views::select(axis, index)), picked)};
}

Values gather_elements(const Call& call) {
  return {call.apply("gather", lower::GatherElements{call.integer("axis", 0)}, {call.input(0), call.input(1)})};
}

Values gather_nd(const Call& call) {
  const Value& tuples = call.input(1);
  Values operands{call.input(0)};
  if (tuples.rank() == 0 || tuples.shape.back() < 1 || tuples.shape.back() > operands[0].rank())
    fail("the indices are {}, whose last axis must count some of the axes of {}", tuples.shape, operands[0].shape);
  for (int64_t i = 0; i < tuples.shape.back(); ++i)
    operands.push_back(call.reshape(call.slice(tuples, -1, i, i + 1), tuples.shape.slice(0, tuples.rank() - 1)));
  return {call.apply("gather", lower::GatherSlices{call.integer("batch_dims", 0)}, operands)};
}

Dims axes_or_all(std::string_view op, const std::optional<std::vector<int64_t>>& given, const SymDims& shape) {
  Dims axes = given ? Dims{*given} : identity_axes(shape.size());
  for (int64_t& axis : axes) axis = checked_axis(op, axis, shape);
  return axes;
}

Values pad(const Call& call) {
  Value data = call.input(0);
  const Dims axes = axes_or_all("pad", call.integers("axes", 3), data.shape);
  const std::vector<SymInt> pads = call.sizes("pads", 1).value_or(std::vector<SymInt>{});
  if (pads.size() != 2 * axes.size()) fail("there are {} pads for {} axes", pads.size(), axes.size());
  Pad op{.mode = static_cast<Pad::Mode>(call.choice("mode", {"constant", "edge", "reflect", "wrap"}))};
  for (int i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    SymInt& before = op.before[axis] = pads[i];
    SymInt& after = op.after[axis] = pads[i + axes.size()];
    if (checked_add(checked_add(before, after), data.shape[axis]) < 0)
      fail("the pads cut more from axis {} than {} has", axis, data.shape);
    if (op.mode == Pad::Mode::constant) continue;
    // What is cut off is not repeated.
    const SymInt stop = std::max<SymInt>(data.shape[axis] + std::min<SymInt>(after, 0), 0);
    data = call.slice(data, axis, checked_multiply(std::min<SymInt>(before, 0), -1), stop);
    before = std::max<SymInt>(before, 0);
    after = std::max<SymInt>(after, 0);
  }
  if (op.mode != Pad::Mode::constant) return {call.apply("pad", op, {data})};
  const Value filling =
      call.has_input(2) ? call.reshape(call.input(2), {}) : call.number(call.real("value", 0), data.dtype);
  return {call.apply("pad", op, {data, filling})};
}

/// Each of the few passes adds the sums that lie twice as far back.
Values cumulative_sum(const Call& call) {
  const Value& input = call.input(0);
  const std::vector<int64_t> axes = call.known_integers(1);
  if (axes.size() != 1) fail("axis must be one number");
  const int axis = checked_axis("cumsum", axes[0], input.shape);
  const SymInt length = input.shape[axis];
  const bool is_reversed = call.integer("reverse", 0) != 0;
  Value sums = call.cast(input, compute_type(input.dtype));
  const auto shifted = [&](int64_t distance) {
    Pad op;
    (is_reversed ? op.after : op.before)[axis] = distance;
    const int64_t first = is_reversed ? distance : 0;
    return call.apply("pad", op,
                      {call.slice(sums, axis, first, first + length - distance), call.number(0, sums.dtype)});
  };
  if (call.integer("exclusive", 0) != 0 && length > 0) sums = shifted(1);
  for (int64_t distance = 1; distance < length; distance *= 2) sums = call.map("add", {sums, shifted(distance)});
  return {call.cast(sums, input.dtype)};
}

Values triangle(const Call& call) {
  const Value& input = call.input(0);
  if (input.rank() < 2) fail("the input is {}, but needs two axes", input.shape);
  const SymInt rows = input.shape[input.rank() - 2];
  const Value diagonal =
      call.map("subtract", {call.count_to(input.shape.back()), call.reshape(call.count_to(rows), {rows, 1})});
  const Value limit = call.has_input(1) ? call.reshape(call.input(1), {}) : call.number(0, DType::i64);
  const Value is_kept = call.map(call.integer("upper", 1) != 0 ? "greater_equal" : "less_equal", {diagonal, limit});
  return {call.map("where", {is_kept, input, call.number(0, input.dtype)})};
}

/// Gives all the axes the one scale that fits the sizes, from within or from without.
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

std::vector<Resize::Axis> resized_axes(const Call& call) {
  const SymDims& shape = call.input(0).shape;
  const Dims axes = axes_or_all("resize", call.integers("axes"), shape);
  const bool has_sizes = call.has_input(3) && element_count(call.input(3).shape) > 0;
  const std::vector<SymScalar> wanted = call.known_elements(has_sizes ? 3 : (call.opset() < 11 ? 1 : 2));
  if (wanted.size() != axes.size() || axes.empty())
    fail("there are {} sizes or scales for {} axes", wanted.size(), axes.size());
  std::vector<Resize::Axis> resized;
  for (int i = 0; i < axes.size(); ++i) {
    if (has_sizes) {
      const SymInt extent = converted(wanted[i], DType::i64).word();
      if (extent < 0 || extent > limits::elements) fail("a size is {}", extent);
      resized.push_back({axes[i], extent});
    } else {
      resized.push_back({axes[i], -1, lower::Fraction::of(static_cast<float>(wanted[i].pinned().real()))});
    }
  }
  const int policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (has_sizes && policy != 0) keep_aspect_ratio(resized, shape, policy == 1);
  std::erase_if(resized, [&](const Resize::Axis& one) {
    return is_zero(one.scale.numerator) ? one.extent == shape[static_cast<int>(one.axis)]
                                        : one.scale.numerator == one.scale.denominator;
  });
  return resized;
}

Values resize(const Call& call) {
  using enum Resize::CoordinateMode;
  using enum Resize::Sampling;
  const bool is_linear = call.choice("mode", {"nearest", "linear"}) == 1;
  if (is_linear && !is_floating(call.input(0).dtype))
    fail<Unsupported>("linear mode for dtype {}", call.input(0).dtype);
  if (is_linear && call.integer("antialias", 0) != 0) fail<Unsupported>("antialias");
  const int coordinate_mode =
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"});
  const int rounding = call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const Resize::Sampling nearest = std::array{round_prefer_floor, round_prefer_ceil, floor, ceil}[rounding];
  const bool is_early = call.opset() < 11;
  Resize op{.coordinate_mode = is_early ? asymmetric
                                        : std::array{half_pixel, asymmetric, pytorch_half_pixel, half_pixel_symmetric,
                                                     align_corners}[coordinate_mode],
            .sampling = is_linear  ? linear
                        : is_early ? floor_unless_shrinking
                                   : nearest};
  const std::vector<Resize::Axis> axes = resized_axes(call);
  Value value = call.input(0);
  for (std::size_t first = 0; first < axes.size(); first += op.axes.size()) {
    op.axis_count = static_cast<int>(std::min(op.axes.size(), axes.size() - first));
    std::copy_n(&axes[first], op.axis_count, op.axes.begin());
    value = call.apply("resize", op, {value});
  }
  return {value};
}

constexpr auto indexing_table = std::to_array<Operator>({
    {"CumSum", "exclusive reverse", cumulative_sum},
    {"Gather", "axis", gather},
    {"GatherElements", "axis", gather_elements},
    {"GatherND", "batch_dims", gather_nd},
    {"Pad", "mode pads value", pad},
    {"Resize",
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     resize},
    {"Trilu", "upper", triangle},
});

}  // namespace

std::span<const Operator> indexing_operators() { return indexing_table; }

}  // namespace baton::onnx

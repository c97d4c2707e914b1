#include "problem/lower/resize.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "core/text.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/slots.hpp"

namespace baton::lower {
namespace {

/// Output position `p` maps to `(p * step + shift) / unit` in the input. `unit` is even.
struct Line {
  SymInt step = 0;
  SymInt shift = 0;
  SymInt unit = 2;
};

Line line_of(Resize::CoordinateMode coordinate_mode, SymInt from, SymInt to, SymFraction scale) {
  using enum Resize::CoordinateMode;
  const auto [up, down] = scale;
  if ((coordinate_mode == align_corners || coordinate_mode == pytorch_half_pixel) && to <= 1) return {};
  if (coordinate_mode == align_corners) return {2 * (from - 1), 0, 2 * (to - 1)};
  if (coordinate_mode == asymmetric) return {2 * down, 0, 2 * up};
  if (coordinate_mode == tf_half_pixel_for_nn) return {2 * down, down, 2 * up};
  return {2 * down, down - up + (coordinate_mode == half_pixel_symmetric ? (from * up) - (to * down) : 0), 2 * up};
}

bool is_simple(const SymFraction& scale) {
  constexpr int64_t largest = 32;
  const std::optional<int64_t> up = scale.numerator.fixed();
  const std::optional<int64_t> down = scale.denominator.fixed();
  return up && down && std::max(*up, *down) <= largest && std::min(*up, *down) <= 2;
}

/// `to / from`, in its lowest terms if it is a whole number.
SymFraction ratio_of(SymInt to, SymInt from) {
  const std::optional<SymInt> factor = is_zero(from) ? std::nullopt : exact_quotient(to, from);
  return factor && factor->fixed() ? SymFraction{*factor, 1} : SymFraction{to, from};
}

SymInt rounding_shift(Resize::Sampling sampling, const Line& line) {
  const SymInt unit = line.unit;
  switch (sampling) {
    case Resize::Sampling::ceil: return unit - 1;
    case Resize::Sampling::floor_unless_shrinking: return line.step > unit ? unit - 1 : 0;
    case Resize::Sampling::round_prefer_floor: return (unit / 2) - 1;
    case Resize::Sampling::round_prefer_ceil: return unit / 2;
    default: return 0;
  }
}

/// Multiplies in f32, as ONNX's shape inference does, unless an extent is above 2^24 and so not exact in f32.
int64_t scaled_as_in_onnx(int64_t from, Fraction scale) {
  const int64_t exact = checked_multiply(from, scale.numerator) / scale.denominator;
  if (std::max(from, exact) > (int64_t{1} << std::numeric_limits<float>::digits)) return exact;
  return static_cast<int64_t>(static_cast<float>(from) * scale.rounded());
}

Fraction fraction_of_bits(int64_t bits) { return Fraction::of(static_cast<float>(std::bit_cast<double>(bits))); }

SymInt scaled_extent(SymInt extent, const Resize::Axis& axis) {
  const auto [up, down] = axis.scale;
  const double torch_scale = std::bit_cast<double>(axis.torch_scale);
  // An integer scale gives a plain product, which later layers can reason about.
  if (up.fixed() && is_one(down) && (torch_scale == 0 || torch_scale == static_cast<double>(up.pinned())))
    return extent * up;
  if (torch_scale != 0) {
    const auto scaled = [](int64_t from, int64_t bits) {
      return static_cast<int64_t>(static_cast<double>(from) * std::bit_cast<double>(bits));
    };
    return SymInt::opaque("scale in f64", scaled, extent, axis.torch_scale);
  }
  // An opaque function has two arguments, so the scale goes in as the bits of one number.
  const auto quotient = [](int64_t numerator, int64_t denominator) {
    return std::bit_cast<int64_t>(static_cast<double>(Fraction{numerator, denominator}.rounded()));
  };
  const auto scaled = [](int64_t from, int64_t bits) { return scaled_as_in_onnx(from, fraction_of_bits(bits)); };
  return SymInt::opaque("scale in f32", scaled, extent, SymInt::opaque("quotient", quotient, up, down));
}

/// The input positions sampled along one axis: `low` for nearest, or `low * (1 - share) + high * share` for linear.
struct Taps {
  int axis;
  Expr low;
  Expr high;
  Expr share;
};

Expr blend(std::span<const Taps> taps, std::vector<Expr> indices, DType dtype, bool is_linear) {
  if (taps.empty()) return Expr::load(0, dtype, std::move(indices));
  const auto at = [&](const Expr& position) {
    indices[taps.front().axis] = position;
    return blend(taps.subspan(1), indices, dtype, is_linear);
  };
  Expr low = at(taps.front().low);
  if (!is_linear) return low;
  const Expr& share = taps.front().share;
  return (low * (constant_like(share, 1) - share)) + (at(taps.front().high) * share);
}

}  // namespace

Fraction Fraction::of(float scale) {
  if (!(scale >= 0x1p-12F && scale <= 0x1p12F)) fail("resize: a scale is {}, but must be from 1/4096 to 4096", scale);
  constexpr int64_t unit = int64_t{1} << 36;
  Fraction rest{static_cast<int64_t>(static_cast<double>(scale) * unit), unit};
  // Try the convergents of the scale's continued fraction, simplest first. The last is exact, so the loop ends.
  for (Fraction earlier{0, 1}, near{1, 0};;) {
    const int64_t whole = rest.numerator / rest.denominator;
    earlier = std::exchange(
        near, {whole * near.numerator + earlier.numerator, whole * near.denominator + earlier.denominator});
    if (near.rounded() == scale) return near;
    rest = {rest.denominator, rest.numerator % rest.denominator};
  }
}

SymFraction SymFraction::of(const SymScalar& scale) {
  if (scale.dtype() != DType::f64) return Fraction::of(static_cast<float>(scale.pinned().real()));
  const auto numerator = [](int64_t bits, int64_t /*unused*/) { return fraction_of_bits(bits).numerator; };
  const auto denominator = [](int64_t bits, int64_t /*unused*/) { return fraction_of_bits(bits).denominator; };
  return {SymInt::opaque("numerator", numerator, scale.word(), 0),
          SymInt::opaque("denominator", denominator, scale.word(), 0)};
}

SymInt Resize::Axis::resized_extent(SymInt from) const { return extent < 0 ? scaled_extent(from, *this) : extent; }

SymLowered Resize::lower(SymOperands operands) const {
  const SymOperand& input = operands[0];
  const bool is_linear = sampling == Sampling::linear;
  if (is_linear) require_floating("resize", input.dtype);
  SymLowered lowered{.problem = {.shape = input.shape, .inputs = {input}}};
  std::vector<Taps> taps;
  for (const Axis& resized : std::span{axes}.first(axis_count)) {
    const int axis = checked_axis("resize", resized.axis, input.shape);
    const SymInt from = input.shape[axis];
    const SymInt to = resized.resized_extent(from);
    if (from == 0 && to > 0) fail("resize: axis {} of {} is empty, and can't become {} long", axis, input.shape, to);
    lowered.problem.shape[axis] = to;
    const bool ignores_scale = resized.torch_scale != 0 && (to == from || (!is_linear && to == 2 * from));
    const SymFraction scale = is_zero(resized.scale.numerator) || ignores_scale ? ratio_of(to, from) : resized.scale;
    const Line line = line_of(coordinate_mode, from, to, scale);
    // A simple scale is compiled in, which saves the divisions. Any other is passed, so that one kernel serves all.
    const bool is_compiled_in = is_simple(scale) && coordinate_mode != CoordinateMode::align_corners &&
                                coordinate_mode != CoordinateMode::half_pixel_symmetric;
    const SymInt offset = line.shift + rounding_shift(sampling, line);
    const bool repeats = !is_linear && is_compiled_in && is_one(scale.denominator) &&
                         known_equal(to, from * scale.numerator) && known_at_most(0, offset) &&
                         known_at_most(offset + 1, line.step);
    if (repeats) {
      if (!is_one(scale.numerator)) taps.push_back({.axis = axis, .low = Expr::index(axis) / scale.numerator.pinned()});
      continue;
    }
    const auto number = [&](SymInt size) {
      return is_compiled_in ? add_size(lowered, size) : add_extent(lowered, size);
    };
    const Expr step = number(line.step);
    const Expr shift = number(offset);
    const Expr unit = number(line.unit);
    const Expr last = add_extent(lowered, from - 1);
    const Expr units = call(Op::maximum, {(Expr::index(axis) * step) + shift, constant_like(step, 0)});
    const Expr whole = units / unit;
    const DType real = is_linear ? input.dtype : DType::f32;
    taps.push_back({axis, call(Op::minimum, {whole, last}), call(Op::minimum, {whole + 1, last}),
                    promoted(units - (whole * unit), real) / promoted(unit, real)});
  }
  lowered.set_result(blend(taps, own_indices(input.rank()), input.dtype, is_linear), input.dtype, lowered.problem.shape,
                     memory_order(input), identity_axes(input.rank()));
  return lowered;
}

std::optional<int64_t> repeats_along(const Expr& position, int axis) {
  const auto is_index = [&](const Expr& node) { return node.op() == Op::index && node.slot() == axis; };
  if (is_index(position)) return 1;
  const std::vector<Expr>& terms = position.arguments();
  if (position.op() != Op::divide || !is_index(terms[0]) || terms[1].op() != Op::constant) return std::nullopt;
  return terms[1].term().value.integer();
}

SymLowered ResizeFilter::lower(SymOperands /*operands*/) const {
  const SymInt from = input_extent;
  const SymInt to = axis.resized_extent(from);
  if (from == 0 && to > 0) fail("resize: an empty axis can't become {} long", to);
  const SymFraction scale = is_zero(axis.scale.numerator) ? SymFraction{maximum(to, 1), maximum(from, 1)} : axis.scale;
  const Line line = line_of(coordinate_mode, from, to, scale);
  const SymFraction width =
      antialias ? SymFraction{maximum(scale.denominator, scale.numerator), scale.numerator} : SymFraction{1, 1};
  const SymInt radius = ceil_div(width.numerator * (is_cubic ? 2 : 1), width.denominator);

  SymLowered lowered{.problem = {.shape = {to, 2 * radius}}};
  const auto number = [&](SymInt size) { return add_size(lowered, size); };
  const Expr unit = number(line.unit);
  const Expr step = number(line.step);
  const Expr position = (Expr::index(0) * step) + number(line.shift);
  const Expr pixel = expr::floor_divide(position, unit) + Expr::index(1) - number(radius - 1);
  Expr value = expr::minimum(expr::maximum(pixel, 0), number(from - 1));
  if (table == Table::weights) {
    const Expr denominator = promoted(number(width.denominator), dtype);
    const Expr narrowing = denominator / promoted(number(width.numerator), dtype);
    const Expr distance = promoted((pixel * unit) - position, dtype) / promoted(unit, dtype) * narrowing;
    const Expr weight =
        is_cubic ? expr::cubic_weight(distance, cubic_slope) : expr::maximum(expr::one_minus(expr::abs(distance)), 0);
    value = excludes_outside ? select(expr::equal(value, pixel), weight, expr::zero_like(weight)) : weight;
  }
  lowered.set_result(value, table == Table::weights ? dtype : DType::i64, lowered.problem.shape, {1, 0}, {0, 1});
  return lowered;
}

SymLowered WeightedTaps::lower(SymOperands operands) const {
  const SymOperand& image = operands[0];
  const SymDims& table = operands[1].shape;
  const int along = static_cast<int>(axis);
  SymLowered lowered{.problem = {.shape = image.shape, .inputs = {operands.begin(), operands.end()}}};
  lowered.problem.shape[along] = table[0];
  std::optional<Expr> sum;
  for (int64_t tap = 0; tap < table[1]; ++tap) {
    const std::vector entry{Expr::index(along), Expr::constant(tap, DType::i64)};
    std::vector<Expr> indices = own_indices(image.rank());
    indices[along] = Expr::load(1, DType::i64, entry);
    const Expr term = Expr::load(0, image.dtype, std::move(indices)) * Expr::load(2, operands[2].dtype, entry);
    sum = sum ? *sum + term : term;
  }
  lowered.set_result(sum.value(), operands[2].dtype, lowered.problem.shape, memory_order(image),
                     identity_axes(image.rank()));
  return lowered;
}

}  // namespace baton::lower

#include <algorithm>
#include <limits>
#include <random>

#include "check/cases.hpp"
#include "core/text.hpp"
#include "problem/lower/attention.hpp"

namespace baton {
namespace cases {
namespace {

using enum DType;

/// A seed must give the same case everywhere. So this uses no std distribution, whose output differs between libraries,
/// and never draws two arguments of one call, whose order of evaluation differs between compilers.
class CaseGenerator {
 public:
  static constexpr int kinds = 6;

  explicit CaseGenerator(std::uint64_t seed) : seed_(seed), engine_(seed), label_(formatted("seed {}", seed)) {}

  Case draw() {
    static constexpr std::array<Case (CaseGenerator::*)(), kinds> makers{
        &CaseGenerator::map,         &CaseGenerator::reduction, &CaseGenerator::product,
        &CaseGenerator::convolution, &CaseGenerator::pool,      &CaseGenerator::attention};
    Case drawn = (this->*makers[seed_ % kinds])();
    drawn.guard = Guard::page;
    if (one_in(3)) add_special_values(drawn);
    return drawn;
  }

 private:
  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(engine_() % (most - least + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  DType floating() { return one_of({f32, f32, f32, f16, f16, bf16, f64}); }

  /// Extents whose product is at most about `most`. For a quarter of the seeds, one axis is instead longer than 65,535,
  /// the limit of a CUDA grid's y and z.
  Dims sizes(int count, int64_t most) {
    const auto round = static_cast<int64_t>(seed_ / kinds);
    Dims drawn = Dims::filled(count, 1);
    if (round % 4 == 3) {
      for (int64_t& size : drawn) size = one_in(count) ? between(2, 3) : 1;
      drawn[static_cast<int>(round / 4 % count)] = 65536 + between(0, 300);
      return drawn;
    }
    for (int64_t& size : drawn) {
      const int64_t edge = one_of({2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512});
      size = one_in(8) ? 1 : edge + (one_in(2) ? 0 : between(-1, 1));
    }
    while (!fits(drawn, most)) drawn[static_cast<int>(between(0, count - 1))] = between(1, 5);
    return drawn;
  }

  static bool fits(const Dims& sizes, int64_t most) {
    for (const int64_t size : sizes) most /= size;
    return most > 0;
  }

  /// Half of these are dense in `order`, as the fast routes need. The rest are permuted, padded, reversed or unaligned.
  Operand operand(DType dtype, const Dims& shape, Dims order = {}) {
    if (order.empty()) order = identity_axes(shape.size());
    if (one_in(2)) return {dense_in_order(shape, order), dtype};
    for (int axis = order.size() - 1; axis > 0; --axis) {
      if (one_in(3)) std::swap(order[axis], order[static_cast<int>(between(0, axis))]);
    }
    Dims padded = shape;
    for (int64_t& extent : padded) extent += one_in(4) && element_count(padded) < 100'000 ? between(1, 3) : 0;
    Operand drawn = strided(dtype, shape, dense_in_order(padded, order).strides);
    const int64_t spacing = one_in(6) ? 2 : 1;
    for (int64_t& stride : drawn.strides) stride *= one_in(6) ? -spacing : spacing;
    return one_in(2) ? unaligned(drawn) : drawn;
  }

  /// Only the first operand may be broadcast. If both were, a sum would have equal terms, whose rounding errors add up
  /// beyond the reference's bound for random ones.
  Operand first_operand(DType dtype, const Dims& shape, const Dims& order = {}) {
    Operand drawn = operand(dtype, shape, order);
    if (one_in(8)) drawn.strides[static_cast<int>(between(0, shape.size() - 1))] = 0;
    return drawn;
  }

  Operand weights(DType dtype, const Dims& shape) {
    const Operand drawn = operand(dtype, shape);
    return one_in(2) ? constant(drawn) : drawn;
  }

  template <class Op>
  Case finished(const Op& op, const std::vector<Operand>& operands, std::vector<Scalar> scalars = {}) {
    Lowered lowered = lower_fixed(op, operands);
    const Operand result = lowered.result;
    const auto out =
        one_in(2) ? std::optional{operand(result.dtype, result.shape, memory_order(result))} : std::nullopt;
    Case drawn = from_lowered(label_, std::move(lowered), std::move(scalars), out);
    if (!is_floating(result.dtype) || drawn.problem.as<Reduce>() != nullptr || one_in(2)) return drawn;
    const bool has_residual = one_in(2);
    drawn = with_epilogue(drawn, one_of({"relu", "relu", "tanh"}), has_residual);
    const bool may_overwrite = drawn.problem.as<Pool>() == nullptr && drawn.problem.as<Attention>() == nullptr;
    return has_residual && may_overwrite && one_in(2) ? in_place(drawn) : drawn;
  }

  /// Puts NaN, an infinity or a subnormal at a few places of the first input.
  void add_special_values(Case& drawn) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const Operand& input = drawn.problem.inputs.front();
    // Processors' bf16 dot products take subnormals for zero.
    const double subnormal = input.dtype == bf16 ? 0 : 3 * smallest_step(input.dtype);
    const double value = one_of({std::numeric_limits<double>::quiet_NaN(), infinity, -infinity, subnormal});
    if (!is_floating(input.dtype) || (std::isinf(value) && drawn.problem.as<Attention>() != nullptr)) return;
    const int64_t period = between(2, element_count(input.shape) + 2);
    drawn.data = [=](int slot, int64_t position) {
      return slot == 0 && position % period == period / 2 ? std::optional{value} : std::nullopt;
    };
    drawn.name += formatted(", some {}", value);
  }

  Case map() {
    const DType dtype = one_of({f32, f32, f16, bf16, f64, i64, i32, i8, u8});
    const Dims shape = sizes(one_of({1, 2, 3, 3, 4}), 50'000);
    const Function& function = function_named(one_of({"add", "multiply", "maximum", "less", "abs", "sigmoid"}));
    std::vector operands{first_operand(dtype, shape)};
    Dims broadcast = shape;
    for (int64_t& extent : broadcast) extent = one_in(4) ? 1 : extent;
    if (function.arity == 2) operands.push_back(operand(dtype, broadcast));
    return finished(lower::Elementwise{&function}, operands);
  }

  Case reduction() {
    using enum lower::Statistic;
    const DType dtype = floating();
    Dims shape = sizes(3, 50'000);
    const int64_t axis = between(0, 2);
    const auto axes = lower::AxisList::of("", one_in(4) ? Dims{axis, (axis + 1) % 3} : Dims{axis});
    const int64_t sort = between(0, 3);
    if (sort == 0) return finished(lower::Softmax{axes, one_in(4)}, {first_operand(dtype, shape)});
    if (sort == 1) {
      const std::vector operands{operand(dtype, shape), weights(dtype, {shape[2]}), weights(dtype, {shape[2]})};
      return finished(lower::Normalize{1, true, true, true}, operands, {1e-5});
    }
    const lower::ReduceAxes reduction{one_of({sum, sum, mean, max, min, argmax}), axes, true};
    if (reduction.statistic == sum && one_in(6)) shape[static_cast<int>(axis)] = 0;
    return finished(reduction, {first_operand(dtype, shape)});
  }

  Case product() {
    const DType dtype = one_in(8) ? one_of({i8, u8}) : floating();
    Dims size = sizes(4, 3'000'000);
    if (size[0] < 65536) size[0] = one_in(3) ? std::min<int64_t>(size[0], 5) : 1;
    const auto [batch, m, n, k] = std::array{size[0], size[1], size[2], one_in(24) && size[3] < 65536 ? 0 : size[3]};
    const lower::Product op{.transpose_b = one_in(2),
                            .has_alpha = is_floating(dtype) && one_in(4),
                            .has_bias = is_floating(dtype) && one_in(2)};
    const int64_t right_batch = one_in(2) ? 1 : batch;
    std::vector operands{
        first_operand(dtype, {batch, m, k}),
        weights(dtype == u8 ? i8 : dtype, op.transpose_b ? Dims{right_batch, n, k} : Dims{right_batch, k, n})};
    if (op.has_bias) operands.push_back(weights(dtype, {n}));
    return finished(op, operands, op.has_alpha ? std::vector<Scalar>{-0.5} : std::vector<Scalar>{});
  }

  /// The padding grows until the window fits.
  Padding padding_for(const Dims& image, Pair size, Pair dilation) {
    const auto sides = [&](int64_t extent, int64_t span) {
      std::array pads{between(0, span / 2), between(0, span - 1)};
      for (int side = 0; extent + pads[0] + pads[1] < span; side ^= 1) pads[side] = std::min(pads[side] + 1, span - 1);
      return pads;
    };
    const auto [top, bottom] = sides(image[2], ((size.height - 1) * dilation.height) + 1);
    const auto [left, right] = sides(image[3], ((size.width - 1) * dilation.width) + 1);
    return {top, bottom, left, right};
  }

  Pair window_size() { return one_in(2) ? Pair{one_of({1, 3, 3})} : Pair{between(1, 3), between(1, 5)}; }
  Pair window_step() { return one_in(3) ? Pair{between(1, 2), between(1, 3)} : Pair{1}; }

  Case convolution() {
    const DType dtype = floating();
    const Dims size = sizes(5, 400'000);
    const bool is_depthwise = one_in(5);
    const int64_t groups = is_depthwise ? size[1] : one_of({1, 1, 1, 2});
    const Dims image{size[0], is_depthwise ? groups : groups * size[1], size[2], size[3]};
    const Pair taps = window_size();
    lower::Conv2d op{.stride = window_step(), .dilation = window_step(), .groups = groups};
    op.padding = padding_for(image, taps, op.dilation);
    const Dims filter{is_depthwise ? groups : groups * size[4], image[1] / groups, taps.height, taps.width};
    return finished(op,
                    {first_operand(dtype, image, {0, 2, 3, 1}), weights(dtype, filter), weights(dtype, {filter[0]})});
  }

  Case pool() {
    const DType dtype = floating();
    const Dims image = sizes(4, 50'000);
    lower::Pool2d op{.size = window_size(),
                     .stride = window_step(),
                     .dilation = window_step(),
                     .pooling = one_of({Pooling::max, Pooling::average, Pooling::average_with_padding}),
                     .ceil_mode = one_in(2)};
    op.padding = padding_for(image, op.size, op.dilation);
    return finished(op, {first_operand(dtype, image, {0, 2, 3, 1})});
  }

  Case attention() {
    const DType dtype = floating();
    const Dims size = sizes(4, 1'000'000);
    const auto [batch, m, n, d] = std::array{size[0], size[1], size[2], size[3]};
    std::vector operands{first_operand(dtype, {batch, m, d}), operand(dtype, {batch, n, d}),
                         operand(dtype, {batch, n, d})};
    if (one_in(2)) operands.push_back(one_in(2) ? operand(boolean, {m, n}) : operand(dtype, {batch, 1, n}));
    return finished(lower::DotProductAttention{.is_causal = one_in(3)}, operands);
  }

  std::uint64_t seed_;
  std::mt19937_64 engine_;
  std::string label_;
};

}  // namespace
}  // namespace cases

Case random_case(std::uint64_t seed) { return cases::CaseGenerator{seed}.draw(); }

}  // namespace baton

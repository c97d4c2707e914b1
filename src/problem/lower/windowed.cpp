#include "problem/lower/windowed.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/lower/product.hpp"
#include "problem/slots.hpp"

namespace baton::lower {
namespace {

// Far above real use, and low enough that no position in a window overflows.
constexpr int64_t max_window_setting = int64_t{1} << 30;

/// The axes of an image as a Problem indexes them.
Dims channels_last_axes(std::string_view op, const Operand& image) {
  if (image.rank() == 4) return {0, 2, 3, 1};
  if (image.rank() == 3) return {-1, 1, 2, 0};
  fail("{}: input is {}, but must be [batch, channels, height, width] or [channels, height, width]", op, image.shape);
}

Window checked_window(std::string_view op, Pair size, Pair stride, Pair dilation, Padding padding) {
  const Window window{{size.height, size.width},
                      {stride.height, stride.width},
                      {dilation.height, dilation.width},
                      {padding.top, padding.left},
                      {padding.bottom, padding.right}};
  const auto check = [&](std::string_view name, std::array<int64_t, 2> values, int64_t least) {
    if (std::ranges::min(values) < least || std::ranges::max(values) > max_window_setting) {
      fail("{}: {} is ({}), but must be from {} to {}", op, name, joined(values), least, max_window_setting);
    }
  };
  check("the window's size", window.size, 1);
  check("stride", window.stride, 1);
  check("dilation", window.dilation, 1);
  check("padding", window.pad_before, 0);
  check("padding", window.pad_after, 0);
  return window;
}

int64_t span_of(const Window& window, int axis) { return (window.size[axis] - 1) * window.dilation[axis] + 1; }

/// [n, p, q, channels].
Dims output_shape(std::string_view op, const Dims& image, const Window& window, int64_t channels, bool ceil_mode) {
  Dims shape{image[0], 0, 0, channels};
  for (const int axis : {0, 1}) {
    const int64_t end = checked_add(image[axis + 1], window.pad_before[axis]);
    const int64_t stride = window.stride[axis];
    const int64_t room =
        checked_add(end, window.pad_after[axis] - span_of(window, axis) + (ceil_mode ? stride - 1 : 0));
    if (room < 0 || image[axis + 1] == 0) {
      fail("{}: the window spans {} along the {}, but the input has {} and padding of {} and {}", op,
           span_of(window, axis), axis == 0 ? "height" : "width", image[axis + 1], window.pad_before[axis],
           window.pad_after[axis]);
    }
    const int64_t last = room / stride;
    const bool starts_past_image = ceil_mode && last * stride >= end;
    shape[axis + 1] = starts_past_image ? last : last + 1;
  }
  return shape;
}

/// The problem's shape as the caller indexes it, who has `rank` axes.
Dims result_shape(const Dims& shape, int rank) { return permuted(shape, {0, 3, 1, 2}).slice(4 - rank, 4); }

}  // namespace

Lowered Conv2d::lower(Operands operands) const {
  const Operand& input = operands[0];
  const Operand& weight = operands[1];
  const Dims axes = channels_last_axes("conv2d", input);
  const Operand image = with_axes(input, axes);
  if (weight.rank() != 4) fail("conv2d: weight is {}, but must be [filters, channels, height, width]", weight.shape);
  const int64_t filters = weight.shape[0];
  if (groups < 1 || filters % groups != 0) fail("conv2d: {} filters can't be split into {} groups", filters, groups);
  if (checked_multiply(weight.shape[1], groups) != image.shape.back()) {
    fail("conv2d: input {} has {} channels, but weight {} takes {} with groups = {}", input.shape, image.shape.back(),
         weight.shape, weight.shape[1] * groups, groups);
  }
  const Window window = checked_window("conv2d", {weight.shape[2], weight.shape[3]}, stride, dilation, padding);

  Lowered lowered;
  Problem& problem = lowered.problem;
  problem.shape = output_shape("conv2d", image.shape, window, filters, false);
  const auto [pixels, filter] = add_factors("conv2d", problem, image, with_axes(weight, {0, 2, 3, 1}));
  problem.kind = Conv{.image = pixels, .filter = filter, .window = window, .groups = groups};
  if (pixels.dtype() == DType::f32) problem.precision = precision;

  DType dtype = product_dtype(pixels);
  Expr value = Expr::result(0, result_type(problem));
  if (has_scale) {
    dtype = promote(dtype, DType::f32);
    value = promoted(value, dtype) * Expr::scalar(0, dtype);
  }
  if (operands.size() == 3) {
    const Operand& bias = operands[2];
    if (bias.shape != Dims{filters}) fail("conv2d: bias is {}, but there are {} filters", bias.shape, filters);
    if (is_floating(bias.dtype) && !is_floating(dtype)) {
      fail<InvalidType>("conv2d: bias is {}, but the result is {}", bias.dtype, dtype);
    }
    value = value + add_broadcast_input(problem, bias, dtype);
  }
  lowered.set_result(value, dtype, result_shape(problem.shape, input.rank()), axes.slice(4 - input.rank(), 4), axes);
  return lowered;
}

Lowered Pool2d::lower(Operands operands) const {
  const std::string_view op = pooling == Pooling::max ? "max_pool2d" : "avg_pool2d";
  const Operand& input = operands[0];
  if (pooling != Pooling::max || input.dtype == DType::boolean) require_floating(op, input.dtype);
  const Dims axes = channels_last_axes(op, input);
  const Operand image = with_axes(input, axes);
  const Window window = checked_window(op, size, stride, dilation, padding);
  for (const int axis : {0, 1}) {
    const int64_t most = std::max(window.pad_before[axis], window.pad_after[axis]);
    if (most >= span_of(window, axis)) {
      fail("{}: padding of {} holds a whole window, which spans {}", op, most, span_of(window, axis));
    }
  }

  Lowered lowered;
  Problem& problem = lowered.problem;
  problem.shape = output_shape(op, image.shape, window, image.shape.back(), ceil_mode);
  problem.kind = Pool{{add_input(problem, image), image.shape}, window, pooling};
  lowered.set_result(Expr::result(0, result_type(problem)), input.dtype, result_shape(problem.shape, input.rank()),
                     memory_order(input), axes);
  return lowered;
}

}  // namespace baton::lower

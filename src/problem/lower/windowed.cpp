#include "problem/lower/windowed.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/product.hpp"
#include "problem/slots.hpp"

namespace baton::lower {
namespace {

/// The permutation from NCHW or CHW to the NHWC order that a Problem uses.
Dims channels_last_axes(std::string_view op, const SymOperand& image) {
  if (image.rank() == 4) return {0, 2, 3, 1};
  if (image.rank() == 3) return {-1, 1, 2, 0};
  fail("{}: input is {}, but must be [batch, channels, height, width] or [channels, height, width]", op, image.shape);
}

SymWindow checked_window(std::string_view op, Pair size, Pair stride, Pair dilation, const SymPadding& padding) {
  const SymWindow window{{size.height, size.width},
                         {stride.height, stride.width},
                         {dilation.height, dilation.width},
                         {padding.top, padding.left},
                         {padding.bottom, padding.right}};
  const auto check = [&](std::string_view name, const auto& values, int64_t least) {
    if (std::ranges::any_of(values, [&](SymInt value) { return value < least || value > limits::window; })) {
      fail("{}: {} is ({}), but must be from {} to {}", op, name, joined(values), least, limits::window);
    }
  };
  check("the window's size", window.size, 1);
  check("stride", window.stride, 1);
  check("dilation", window.dilation, 1);
  check("padding", window.pad_before, 0);
  check("padding", window.pad_after, 0);
  return window;
}

/// Pins the filter's size: another size is another layer, so recompiling for it is acceptable.
Pair filter_size(const SymOperand& weight) { return {weight.shape[2].pinned(), weight.shape[3].pinned()}; }

int64_t span_of(const SymWindow& window, int axis) { return (window.size[axis] - 1) * window.dilation[axis] + 1; }

/// [n, p, q, channels].
SymDims output_shape(std::string_view op, const SymDims& image, const SymWindow& window, SymInt channels,
                     bool ceil_mode) {
  SymDims shape{image[0], 0, 0, channels};
  for (const int axis : {0, 1}) {
    const SymInt end = checked_add(image[axis + 1], window.pad_before[axis]);
    const int64_t stride = window.stride[axis];
    const SymInt room = checked_add(end, window.pad_after[axis] - span_of(window, axis) + (ceil_mode ? stride - 1 : 0));
    if (room < 0 || image[axis + 1] == 0) {
      fail("{}: the window spans {} along the {}, but the input has {} and padding of {} and {}", op,
           span_of(window, axis), axis == 0 ? "height" : "width", image[axis + 1], window.pad_before[axis],
           window.pad_after[axis]);
    }
    const SymInt last = room / stride;
    const bool starts_past_image = ceil_mode && last * stride >= end;
    shape[axis + 1] = starts_past_image ? last : last + 1;
  }
  return shape;
}

/// The problem's NHWC shape as the caller's NCHW, or as CHW if `rank` is 3.
SymDims result_shape(const SymDims& shape, int rank) { return permuted(shape, {0, 3, 1, 2}).slice(4 - rank, 4); }

void finish_convolution(std::string_view op, SymLowered& lowered, SymOperands operands, bool has_scale) {
  SymProblem& problem = lowered.problem;
  const SymOperand& input = operands[0];
  const Dims axes = channels_last_axes(op, input);
  const SymInt filters = problem.shape.back();
  DType dtype = product_dtype(std::get<SymConv>(problem.kind).image);
  Expr value = Expr::result(0, result_type(problem));
  if (has_scale) {
    dtype = promote(dtype, DType::f32);
    value = promoted(value, dtype) * Expr::scalar(0, dtype);
  }
  if (operands.size() == 3) {
    const SymOperand& bias = operands[2];
    if (bias.shape != SymDims{filters}) fail("{}: bias is {}, but there are {} filters", op, bias.shape, filters);
    if (is_floating(bias.dtype) && !is_floating(dtype)) {
      fail<InvalidType>("{}: bias is {}, but the result is {}", op, bias.dtype, dtype);
    }
    value = value + add_broadcast_input(problem, bias, dtype);
  }
  lowered.set_result(value, dtype, result_shape(problem.shape, input.rank()), axes.slice(4 - input.rank(), 4), axes);
}

/// A transposed convolution's filters [c, o / groups, r, s], flipped in space and indexed as a Conv's
/// [o, r, s, c / groups].
SymSource flipped_filters(const SymOperand& weight, int64_t groups, DType dtype) {
  const Dims shape = pinned(weight.shape);
  const int64_t channels = shape[0] / groups;
  const Expr filter = Expr::index(0);
  const Expr group = filter / shape[1];
  const auto flipped = [&](int axis) { return constant_like(filter, shape[axis + 1] - 1) - Expr::index(axis); };
  const Expr element = Expr::load(
      1, weight.dtype, {(group * channels) + Expr::index(3), filter - (group * shape[1]), flipped(1), flipped(2)});
  return {cast(element, dtype), SymDims{checked_multiply(shape[1], groups), shape[2], shape[3], channels}};
}

/// Padding above `(size - 1) * dilation` would make the equivalent Conv's padding negative. So this crops the image by
/// the pixels that then reach no output. `shape` is the result's.
void crop_unused_pixels(SymConv& conv, DType stored, const SymDims& shape) {
  std::vector<Expr> indices = own_indices(4);
  for (const int axis : {0, 1}) {
    const int64_t spacing = conv.image_dilation[axis];
    SymInt& before = conv.window.pad_before[axis];
    SymInt& after = conv.window.pad_after[axis];
    SymInt& pixels = conv.image.shape[axis + 1];
    const auto crop = [&](SymInt& padding) {
      const int64_t unused = padding < 0 ? ceil_div(-padding.pinned(), spacing) : 0;
      padding += unused * spacing;
      pixels -= unused;
      return unused;
    };
    indices[axis + 1] = indices[axis + 1] + crop(before);
    crop(after);
    if (pixels > 0) continue;
    // The result lies wholly between two pixels. A load out of range stands for one of 0.
    indices[axis + 1] = constant_like(indices[axis + 1], -1);
    pixels = 1;
    before = 0;
    after = shape[axis + 1] + span_of(conv.window, axis) - 2;
  }
  conv.image.value = cast(Expr::load(0, stored, std::move(indices)), conv.image.dtype());
}

/// Errors name `op`, and the shapes that its caller has `given`.
SymLowered convolve(std::string_view op, const Conv2d& conv, SymOperands operands, SymOperands given) {
  const int64_t groups = conv.groups;
  const SymOperand& input = operands[0];
  const SymOperand& weight = operands[1];
  const Dims axes = channels_last_axes(op, input);
  const SymOperand image = with_axes(input, axes);
  if (weight.rank() != 4) fail("{}: weight is {}, but must be [filters, channels, height, width]", op, weight.shape);
  const SymInt filters = weight.shape[0];
  if (groups < 1 || filters % groups != 0) fail("{}: {} filters can't be split into {} groups", op, filters, groups);
  if (checked_multiply(weight.shape[1], groups) != image.shape.back()) {
    fail("{}: input {} has {} channels, but weight {} takes {} with groups = {}", op, given[0].shape,
         image.shape.back(), given[1].shape, weight.shape[1] * groups, groups);
  }
  const SymWindow window = checked_window(op, filter_size(weight), conv.stride, conv.dilation, conv.padding);

  SymLowered lowered;
  SymProblem& problem = lowered.problem;
  problem.shape = output_shape(op, image.shape, window, filters, false);
  const auto [pixels, filter] = add_product_operands(op, problem, image, with_axes(weight, {0, 2, 3, 1}));
  problem.kind = SymConv{.image = pixels, .filter = filter, .window = window, .groups = groups};
  if (pixels.dtype() == DType::f32) problem.precision = conv.precision;

  finish_convolution(op, lowered, operands, conv.has_scale);
  return lowered;
}

}  // namespace

SymLowered Conv2d::lower(SymOperands operands) const { return convolve("conv2d", *this, operands, operands); }

SymLowered Conv1d::lower(SymOperands operands) const {
  const int rank = operands[0].rank();
  if (rank < 2 || rank > 3 || operands[1].rank() != 3) {
    fail(
        "conv1d: input is {} and weight is {}, but they must be [batch, channels, length] and [filters, channels, "
        "size]",
        operands[0].shape, operands[1].shape);
  }
  std::vector<SymOperand> images(operands.begin(), operands.end());
  images[0] = with_axes(images[0], rank == 3 ? Dims{0, 1, -1, 2} : Dims{0, -1, 1});
  images[1] = with_axes(images[1], {0, 1, -1, 2});
  SymLowered lowered =
      convolve("conv1d", {{1, stride}, {0, 0, padding_before, padding_after}, {1, dilation}, groups, precision}, images,
               operands);
  lowered.result = with_axes(lowered.result, rank == 3 ? Dims{0, 1, 3} : Dims{0, 2});
  lowered.result_axes = {rank - 3, -1, rank - 1, rank - 2};
  return lowered;
}

SymLowered ConvTranspose2d::lower(SymOperands operands) const {
  constexpr std::string_view op = "conv_transpose2d";
  const SymOperand image = with_axes(operands[0], channels_last_axes(op, operands[0]));
  const SymOperand& weight = operands[1];
  if (weight.rank() != 4 || weight.shape[0] != image.shape.back() || groups < 1 || weight.shape[0] % groups != 0) {
    fail(
        "{}: input is {} and weight is {} with groups = {}, but weight must be [channels, filters / groups, height, "
        "width]",
        op, operands[0].shape, weight.shape, groups);
  }
  const auto magnitude = [](SymInt side) { return side < 0 ? checked_multiply(side, -1) : side; };
  const SymPadding sizes{magnitude(padding.top), magnitude(padding.bottom), magnitude(padding.left),
                         magnitude(padding.right)};
  const SymWindow given = checked_window(op, filter_size(weight), stride, dilation, sizes);

  SymLowered lowered;
  SymProblem& problem = lowered.problem;
  const auto [pixels, filter] = add_product_operands(op, problem, image, weight);
  SymConv conv{.image = pixels,
               .filter = flipped_filters(weight, groups, filter.dtype()),
               .window = {.size = given.size, .dilation = given.dilation},
               .image_dilation = given.stride,
               .groups = groups};
  problem.shape = {image.shape[0], 0, 0, conv.filter.shape[0]};
  for (const int axis : {0, 1}) {
    const int64_t reach = span_of(given, axis) - 1;
    const SymInt before = conv.window.pad_before[axis] = reach - (axis == 0 ? padding.top : padding.left);
    const SymInt after = conv.window.pad_after[axis] = reach - (axis == 0 ? padding.bottom : padding.right);
    problem.shape[axis + 1] =
        checked_add(checked_multiply(image.shape[axis + 1] - 1, given.stride[axis]), before + after + 1 - reach);
    if (image.shape[axis + 1] == 0 || problem.shape[axis + 1] < 1)
      fail("{}: input {} gives no pixels along the {} with this padding", op, operands[0].shape,
           axis == 0 ? "height" : "width");
  }
  const auto cuts = [](SymInt side) { return side < 0; };
  if (std::ranges::any_of(conv.window.pad_before, cuts) || std::ranges::any_of(conv.window.pad_after, cuts))
    crop_unused_pixels(conv, image.dtype, problem.shape);
  problem.kind = conv;
  if (pixels.dtype() == DType::f32) problem.precision = precision;
  finish_convolution(op, lowered, operands, false);
  return lowered;
}

SymLowered Pool2d::lower(SymOperands operands) const {
  const std::string_view op = pooling == Pooling::max ? "max_pool2d" : "avg_pool2d";
  const SymOperand& input = operands[0];
  constexpr std::array pooled_integers{DType::i64, DType::i32, DType::i8, DType::u8};
  if (pooling != Pooling::max || std::ranges::count(pooled_integers, input.dtype) == 0)
    require_floating(op, input.dtype);
  const Dims axes = channels_last_axes(op, input);
  const SymOperand image = with_axes(input, axes);
  const SymWindow window = checked_window(op, size, stride, dilation, padding);
  for (const int axis : {0, 1}) {
    const SymInt most = maximum(window.pad_before[axis], window.pad_after[axis]);
    if (most >= span_of(window, axis)) {
      fail("{}: padding of {} holds a whole window, which spans {}", op, most, span_of(window, axis));
    }
  }

  SymLowered lowered;
  SymProblem& problem = lowered.problem;
  problem.shape = output_shape(op, image.shape, window, image.shape.back(), ceil_mode);
  problem.kind = SymPool{{add_input(problem, image), image.shape}, window, pooling};
  lowered.set_result(Expr::result(0, result_type(problem)), input.dtype, result_shape(problem.shape, input.rank()),
                     memory_order(input), axes);
  return lowered;
}

// A Reduce over the taps of the longest window. A shorter window repeats its last pixel, which a mean leaves out.
SymLowered AdaptivePool::lower(SymOperands operands) const {
  const SymOperand& input = operands[0];
  SymLowered lowered{.problem = {.shape = input.shape, .inputs = {input}}};
  SymDims& shape = lowered.problem.shape;
  std::vector<Expr> indices = own_indices(input.rank());
  Dims result_axes = identity_axes(input.rank());
  Expr is_inside = Expr::constant(true, DType::boolean);
  for (int i = 0; i < axis_count; ++i) {
    const int axis = input.rank() - axis_count + i;
    const Expr length = add_size(lowered, input.shape[axis]);
    const Expr windows = add_size(lowered, sizes[i]);
    const Expr pixel = (Expr::index(axis) * length / windows) + Expr::index(shape.size());
    const Expr last = (((Expr::index(axis) + 1) * length) - 1) / windows;
    is_inside = call(Op::logical_and, {is_inside, call(Op::less_equal, {pixel, last})});
    indices[axis] = call(Op::minimum, {pixel, last});
    shape[axis] = sizes[i];
    shape.push_back(ceil_div(input.shape[axis] + sizes[i] - 1, sizes[i]));
    result_axes.push_back(-1);
  }
  const Expr x = Expr::load(0, input.dtype, std::move(indices));
  const DType type = compute_type(input.dtype);
  const Expr zero = Expr::constant(0, type);
  lowered.problem.kind =
      takes_max
          ? Reduce{axis_count, {{Combine::max, x}}}
          : Reduce{axis_count, {{Combine::sum, select(is_inside, x, zero)}, {Combine::sum, cast(is_inside, type)}}};
  lowered.set_result(takes_max ? Expr::result(0, type) : Expr::result(0, type) / Expr::result(1, type), input.dtype,
                     shape.slice(0, input.rank()), identity_axes(input.rank()), result_axes);
  return lowered;
}

}  // namespace baton::lower

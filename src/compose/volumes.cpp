#include "compose/volumes.hpp"

#include "core/text.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/overlap_add.hpp"

namespace baton::compose {
namespace {

constexpr int64_t least_interleaved_channels = 8;

using Order = std::array<int64_t, 5>;

/// The depth of the result, from that of the same op on a line of pixels. This also checks the channels and the groups.
template <class Op>
SymInt result_depth(const Op& depth, const Value& x, const Value& weight) {
  if (weight.rank() != 5) fail("the weight is {}, but needs 5 axes", weight.shape);
  const Dims line{0, 1, 2, -1};
  return depth.lower(std::array{with_axes(x, line), with_axes(weight, line)}).result.shape[2];
}

/// From [n, c, depth, height, width], the planes under each window: [n, planes, taps, c, height, width]. A load gives
/// the padding's zeros.
struct StackPlanes {
  SymInt planes;
  SymInt taps;
  SymInt before;
  int64_t stride;
  int64_t dilation;

  Order order{};  ///< In memory, of the axes after the batch.

  SymLowered lower(SymOperands operands) const {
    const SymOperand& x = operands[0];
    const SymDims shape{x.shape[0], planes, taps, x.shape[1], x.shape[3], x.shape[4]};
    SymLowered lowered{.problem = {.shape = shape, .inputs = {x}}};
    const std::vector<Expr> at = lower::own_indices(shape.size());
    const Expr plane = (at[1] * stride) + (at[2] * dilation) - lower::add_size(lowered, before);
    const Dims axes = identity_axes(shape.size());
    const Dims in_memory{0, order[0], order[1], order[2], order[3], order[4]};
    lowered.set_result(Expr::load(0, x.dtype, {at[0], at[3], plane, at[4], at[5]}), x.dtype, shape, in_memory, axes);
    return lowered;
  }
};

/// They are a view where each window is just its own plane.
Value windows_of(const Composer& steps, const Value& x, const StackPlanes& stack) {
  const bool is_view =
      is_one(stack.taps) && is_zero(stack.before) && stack.stride == 1 && known_equal(stack.planes, x.shape[2]);
  return is_view ? steps.unsqueeze(steps.permute(x, {0, 2, 1, 3, 4}), 2) : steps.prepare("stack_planes", stack, {x});
}

Value convolve(const Composer& steps, const lower::Conv2d& op, const Value& images, const Value& filters,
               const Value& bias) {
  return steps.apply("conv2d", op, bias.is_present() ? Values{images, filters, bias} : Values{images, filters});
}

/// One transposition is faster than a copy for each tap that transposes.
Value with_channels_last(const Composer& steps, const Value& x) {
  const Dims last{0, 2, 3, 4, 1};
  if (typical(x.strides[1]) <= 1) return x;
  return steps.permute(steps.view(steps.permute(x, last), views::contiguous()), inverted(last));
}

/// From images [n * planes, c, height, width].
Value as_volume(const Composer& steps, const Value& y, const SymInt& n, const SymInt& planes) {
  return steps.permute(steps.reshape(y, {n, planes, y.shape[1], y.shape[2], y.shape[3]}), {0, 2, 1, 3, 4});
}

/// The planes under a window become more channels. With groups, the taps of a channel lie together.
Value convolve_stacked_channels(const Composer& steps, const Value& x, const Value& weight, const Value& bias,
                                StackPlanes stack, lower::Conv2d plane) {
  const auto [outer, inner] = plane.groups == 1 ? std::pair<int64_t, int64_t>{2, 3} : std::pair<int64_t, int64_t>{3, 2};
  const bool is_planar = (plane.groups > 1 && !is_one(stack.taps)) || typical(x.shape[1]) < least_interleaved_channels;
  stack.order = is_planar ? Order{1, outer, inner, 4, 5} : Order{1, 4, 5, outer, inner};
  const Value windows = windows_of(steps, is_planar ? x : with_channels_last(steps, x), stack);
  const Value images = steps.reshape(steps.permute(windows, {0, 1, outer, inner, 4, 5}),
                                     {x.shape[0] * stack.planes, stack.taps * x.shape[1], x.shape[3], x.shape[4]});
  const Value filters =
      steps.reshape(plane.groups == 1 ? steps.permute(weight, {0, 2, 1, 3, 4}) : weight,
                    {weight.shape[0], stack.taps * weight.shape[1], weight.shape[3], weight.shape[4]});
  return as_volume(steps, convolve(steps, plane, images, filters, bias), x.shape[0], stack.planes);
}

/// The planes under a window take turns row by row, which leaves the groups as they are.
Value convolve_stacked_rows(const Composer& steps, const Value& x, const Value& weight, const Value& bias,
                            StackPlanes stack, lower::Conv2d plane) {
  const auto [n, c, width] = std::tuple{x.shape[0], x.shape[1], x.shape[4]};
  const SymInt rows = x.shape[3] * stack.taps;
  const Value filters =
      steps.reshape(steps.permute(weight, {0, 1, 3, 2, 4}),
                    {weight.shape[0], weight.shape[1], weight.shape[3] * stack.taps, weight.shape[4]});
  plane.stride.height = checked_multiply(plane.stride.height, stack.taps.pinned());
  plane.padding.top = checked_multiply(plane.padding.top, stack.taps);
  plane.padding.bottom = checked_multiply(plane.padding.bottom, stack.taps);
  const bool is_depthwise = is_one(weight.shape[1]) && known_equal(weight.shape[0], c);
  if (!is_depthwise || typical(x.strides[1]) <= 1 || stack.planes.fixed().value_or(0) == 0) {
    stack.order = {1, 4, 2, 5, 3};
    const Value windows = steps.permute(windows_of(steps, with_channels_last(steps, x), stack), {0, 1, 3, 4, 2, 5});
    const Value images = steps.reshape(windows, {n * stack.planes, c, rows, width});
    return as_volume(steps, convolve(steps, plane, images, filters, bias), n, stack.planes);
  }
  // A planar volume needs no transposition if each of its output planes is a channel, with a copy of its filter.
  const auto for_each_plane = [&](const Value& per_channel) {
    SymDims shape = per_channel.shape;
    shape.insert(1, stack.planes);
    const Value repeated = steps.broadcast(steps.unsqueeze(per_channel, 1), shape);
    shape.erase(1);
    shape[0] *= stack.planes;
    return steps.reshape(repeated, shape);
  };
  if (bias.is_present() && bias.shape != SymDims{c}) fail("the bias is {}, but there are {} filters", bias.shape, c);
  stack.order = {3, 1, 4, 2, 5};
  plane.groups = checked_multiply(plane.groups, stack.planes.pinned());
  const Value windows = steps.permute(windows_of(steps, x, stack), {0, 3, 1, 4, 2, 5});
  const Value y = convolve(steps, plane, steps.reshape(windows, {n, c * stack.planes, rows, width}),
                           for_each_plane(filters), bias.is_present() ? for_each_plane(bias) : bias);
  return steps.reshape(y, {n, c, stack.planes, y.shape[2], y.shape[3]});
}

bool is_unpadded(const lower::Conv2d& op) {
  const auto [top, bottom, left, right] = op.padding;
  return is_zero(top) && is_zero(bottom) && is_zero(left) && is_zero(right);
}

}  // namespace

// Each output plane becomes an image of the batch, in which the input planes under its window are stacked. That takes a
// copy of the input for each of the filter's planes, and leaves one 2-D convolution.
Value convolve_volume(const Composer& steps, const Value& x, const Value& weight, const Value& bias,
                      const lower::Conv2d& depth, const lower::Conv2d& plane) {
  const SymInt planes = result_depth(depth, x, weight);
  const auto [n, filters, channels, taps] = std::tuple{x.shape[0], weight.shape[0], weight.shape[1], weight.shape[2]};
  // A window along the depth alone takes each plane as one line of an image. Pixels that a stride skips are left out
  // first, since that may take a copy.
  if (is_one(weight.shape[3]) && is_one(weight.shape[4]) && is_unpadded(plane) &&
      std::min(plane.stride.height, plane.stride.width) >= 1) {
    lower::Conv2d along = depth;
    const int64_t plane_step = is_one(taps) && is_unpadded(depth) ? std::exchange(along.stride.height, 1) : 1;
    Value used = x;
    for (const auto& [axis, step] : {std::pair{2, plane_step}, {3, plane.stride.height}, {4, plane.stride.width}}) {
      if (step > 1) used = steps.slice(used, axis, 0, x.shape[axis], step);
    }
    const Value lines = steps.reshape(used, {n, x.shape[1], used.shape[2], used.shape[3] * used.shape[4]});
    const Value y = convolve(steps, along, lines, steps.reshape(weight, {filters, channels, taps, 1}), bias);
    return steps.reshape(y, {n, filters, planes, used.shape[3], used.shape[4]});
  }
  const StackPlanes stack{planes, taps, depth.padding.top, depth.stride.height, depth.dilation.height};
  const bool stacks_rows = plane.groups > 1 && plane.dilation.height == 1 && !is_one(taps);
  return (stacks_rows ? convolve_stacked_rows : convolve_stacked_channels)(steps, x, weight, bias, stack, plane);
}

// Each input plane becomes an image of the batch, and each of the filter's planes more filters. That leaves one 2-D
// transposed convolution, and an overlap-add along the depth.
Value convolve_volume(const Composer& steps, const Value& x, const Value& weight, const Value& bias,
                      const lower::ConvTranspose2d& depth, const lower::ConvTranspose2d& plane) {
  const SymInt planes = result_depth(depth, x, weight);
  const auto [n, c, d] = std::tuple{x.shape[0], x.shape[1], x.shape[2]};
  const auto [filters, taps] = std::tuple{weight.shape[1], weight.shape[2]};
  const Value images = steps.reshape(steps.permute(x, {0, 2, 1, 3, 4}), {n * d, c, x.shape[3], x.shape[4]});
  const Value by_plane =
      steps.reshape(steps.permute(weight, {0, 2, 1, 3, 4}), {c, taps * filters, weight.shape[3], weight.shape[4]});
  const Value products = steps.apply("conv_transpose2d", plane, {images, by_plane});

  const auto [p, q] = std::tuple{products.shape[2], products.shape[3]};
  const lower::OverlapAdd adding{
      {taps.pinned(), depth.stride.height, depth.dilation.height}, depth.padding.top, planes};
  const Value by_tap = steps.reshape(products, {n, d, depth.groups, taps, filters, p, q});
  const SymInt channels = filters * depth.groups;
  // Where the filter's planes lie end to end, there is nothing to add.
  const bool tiles = adding.axis.taps == depth.stride.height && depth.dilation.height == 1 &&
                     is_zero(depth.padding.top) && is_zero(depth.padding.bottom);
  const Value y =
      tiles ? steps.permute(steps.reshape(steps.permute(by_tap, {0, 1, 3, 5, 6, 2, 4}), {n, planes, p, q, channels}),
                            {0, 4, 1, 2, 3})
            : steps.permute(steps.reshape(steps.prepare("overlap_add", adding, {by_tap}), {n, planes, channels, p, q}),
                            {0, 2, 1, 3, 4});
  if (!bias.is_present()) return y;
  if (bias.shape != SymDims{channels}) fail("the bias is {}, but there are {} filters", bias.shape, channels);
  return steps.cast(steps.map("add", {y, steps.reshape(bias, {channels, 1, 1, 1})}), y.dtype);
}

// Every pool is separable: a max of maxes, a mean of means, or a norm of norms.
Value pool_volume(const Composer& steps, const Value& x, const PoolImage& depth, const PoolImage& plane) {
  const auto [n, c, d] = std::tuple{x.shape[0], x.shape[1], x.shape[2]};
  // The depth joins whichever of the batch and the channels lies next to it in memory.
  const bool is_planar = typical(x.strides[1]) > typical(x.strides[2]);
  const Dims swap = is_planar ? identity_axes(5) : Dims{0, 2, 1, 3, 4};
  const Value pooled = plane(
      steps.reshape(steps.permute(x, swap), {is_planar ? n : n * d, is_planar ? c * d : c, x.shape[3], x.shape[4]}));
  // A graph fuses this cast with the pool, and so rounds only once.
  const Value planes = is_floating(x.dtype) ? steps.widen(pooled) : pooled;
  const auto [p, q] = std::tuple{planes.shape[2], planes.shape[3]};
  const Value volume = steps.permute(steps.reshape(planes, permuted(SymDims{n, c, d, p, q}, swap)), swap);
  const Value y = depth(steps.reshape(volume, {n, c, d, p * q}));
  return steps.cast(steps.reshape(y, {n, c, y.shape[2], p, q}), x.dtype);
}

}  // namespace baton::compose

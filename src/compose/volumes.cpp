#include "compose/volumes.hpp"

#include "core/text.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/overlap_add.hpp"

namespace baton::compose {
namespace {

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

  static bool interleaves(const SymOperand& x) {
    constexpr int64_t least_channels = 8;
    return typical(x.shape[1]) >= least_channels;
  }

  SymLowered lower(SymOperands operands) const {
    const SymOperand& x = operands[0];
    const SymDims shape{x.shape[0], planes, taps, x.shape[1], x.shape[3], x.shape[4]};
    SymLowered lowered{.problem = {.shape = shape, .inputs = {x}}};
    const std::vector<Expr> at = lower::own_indices(shape.size());
    const Expr plane = (at[1] * stride) + (at[2] * dilation) - lower::add_size(lowered, before);
    const Dims axes = identity_axes(shape.size());
    const Dims order = interleaves(x) ? Dims{0, 1, 4, 5, 2, 3} : axes;
    lowered.set_result(Expr::load(0, x.dtype, {at[0], at[3], plane, at[4], at[5]}), x.dtype, shape, order, axes);
    return lowered;
  }
};

/// The images [n * planes, taps * c, height, width]. They are a view where each window is just its own plane.
Value images_of(const Composer& steps, const Value& x, const StackPlanes& stack) {
  const bool is_view =
      is_one(stack.taps) && is_zero(stack.before) && stack.stride == 1 && known_equal(stack.planes, x.shape[2]);
  const Value windows = is_view ? steps.permute(x, {0, 2, 1, 3, 4}) : steps.prepare("stack_planes", stack, {x});
  return steps.reshape(windows, {x.shape[0] * stack.planes, stack.taps * x.shape[1], x.shape[3], x.shape[4]});
}

Value convolve(const Composer& steps, const lower::Conv2d& op, const Value& images, const Value& filters,
               const Value& bias) {
  return steps.apply("conv2d", op, bias.is_present() ? Values{images, filters, bias} : Values{images, filters});
}

bool is_unpadded(const lower::Conv2d& op) {
  const auto [top, bottom, left, right] = op.padding;
  return is_zero(top) && is_zero(bottom) && is_zero(left) && is_zero(right);
}

}  // namespace

// Each output plane becomes an image of the batch, and the input planes under its window become more channels. That
// takes a copy of the input for each of the filter's planes, and leaves one 2-D convolution. Narrow groups would have
// to be interleaved, so they get a convolution for each of the filter's planes.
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
  // One transposition is faster than a copy for each tap that transposes.
  const Dims last{0, 2, 3, 4, 1};
  const Value volume = StackPlanes::interleaves(x) && typical(x.strides[1]) > 1
                           ? steps.permute(steps.view(steps.permute(x, last), views::contiguous()), inverted(last))
                           : x;
  const SymInt stacked = depth.groups == 1 ? taps : 1;
  const Value by_tap = steps.permute(weight, {0, 2, 1, 3, 4});
  Value y;
  for (int64_t tap = 0; tap < (depth.groups == 1 ? 1 : taps.pinned()); ++tap) {
    const StackPlanes stack{planes, stacked, depth.padding.top - (tap * depth.dilation.height), depth.stride.height,
                            depth.dilation.height};
    const Value part = steps.reshape(steps.slice(by_tap, 1, tap, tap + stacked),
                                     {filters, stacked * channels, weight.shape[3], weight.shape[4]});
    const Value sums = convolve(steps, plane, images_of(steps, volume, stack), part, tap == 0 ? bias : Value{});
    y = tap == 0 ? sums : steps.map("add", {y, sums});
  }
  return steps.permute(steps.reshape(y, {n, planes, filters, y.shape[2], y.shape[3]}), {0, 2, 1, 3, 4});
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

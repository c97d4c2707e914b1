#include "compose/volumes.hpp"

#include "core/text.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/ordering.hpp"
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

}  // namespace

// Each output plane becomes an image of the batch, and the input planes under its window become more channels. That
// takes a copy of the input for each of the filter's planes, and leaves one 2-D convolution.
Value convolve_volume(const Composer& steps, const Value& x, const Value& weight, const Value& bias,
                      const lower::Conv2d& depth, const lower::Conv2d& plane) {
  const SymInt planes = result_depth(depth, x, weight);
  const SymInt taps = weight.shape[2];
  const lower::Pad pad{.before = {0, 0, depth.padding.top}, .after = {0, 0, depth.padding.bottom}};
  const Value starts = steps.prepare("arange", lower::Arange{planes}, {}, {0, depth.stride.height});
  const Value offsets = steps.prepare("arange", lower::Arange{taps}, {}, {0, depth.dilation.height});
  const Value windows = steps.prepare("gather", lower::Unchecked{lower::Gather{2}},
                                      {steps.prepare("pad", pad, {x, steps.number(0, x.dtype)}),
                                       steps.map("add", {steps.unsqueeze(starts, 1), offsets})});
  Values operands{steps.reshape(steps.permute(windows, {0, 2, 1, 3, 4, 5}),
                                {x.shape[0] * planes, x.shape[1] * taps, x.shape[3], x.shape[4]}),
                  steps.reshape(weight, {weight.shape[0], weight.shape[1] * taps, weight.shape[3], weight.shape[4]})};
  if (bias.is_present()) operands.push_back(bias);
  const Value y = steps.apply("conv2d", plane, operands);
  return steps.permute(steps.reshape(y, {x.shape[0], planes, y.shape[1], y.shape[2], y.shape[3]}), {0, 2, 1, 3, 4});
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
  const Value sums =
      steps.prepare("overlap_add", adding, {steps.reshape(products, {n, d, depth.groups, taps, filters, p, q})});
  const SymInt channels = filters * depth.groups;
  const Value y = steps.permute(steps.reshape(sums, {n, planes, channels, p, q}), {0, 2, 1, 3, 4});
  if (!bias.is_present()) return y;
  if (bias.shape != SymDims{channels}) fail("the bias is {}, but there are {} filters", bias.shape, channels);
  return steps.cast(steps.map("add", {y, steps.reshape(bias, {channels, 1, 1, 1})}), y.dtype);
}

// Every pool is separable: a max of maxes, a mean of means, or a norm of norms.
Value pool_volume(const Composer& steps, const Value& input, const PoolImage& depth, const PoolImage& plane) {
  const Value x = is_floating(input.dtype) ? steps.widen(input) : input;
  const auto [n, c, d] = std::tuple{x.shape[0], x.shape[1], x.shape[2]};
  const Value planes = plane(steps.reshape(x, {n, c * d, x.shape[3], x.shape[4]}));
  const auto [p, q] = std::tuple{planes.shape[2], planes.shape[3]};
  const Value y = depth(steps.reshape(planes, {n, c, d, p * q}));
  return steps.cast(steps.reshape(y, {n, c, y.shape[2], p, q}), input.dtype);
}

}  // namespace baton::compose

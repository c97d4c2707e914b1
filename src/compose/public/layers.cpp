// The public layers that are made of others: windows over one and three axes, adaptive pools, group norms, and
// attention with grouped heads.
#include "baton/layers.hpp"

#include <algorithm>

#include "compose/compositions.hpp"
#include "compose/public/run_composite.hpp"
#include "compose/volumes.hpp"
#include "core/text.hpp"
#include "ops/apply.hpp"
#include "ops/windows.hpp"
#include "problem/lower/attention.hpp"

namespace baton {
namespace {

using compose::composed;
using compose::Composer;
using compose::SymInts;
using compose::Values;

void check_image_rank(std::string_view op, const Tensor& input, int window_axes) {
  if (input.rank() == window_axes + 1 || input.rank() == window_axes + 2) return;
  fail("{}: input is {}, but must be [batch, channels, ...] or [channels, ...], with {} after the channels", op,
       input.shape(), counted(window_axes, "axis", "axes"));
}

/// `layer` of a volume [n, c, d, h, w], for an input that may lack the batch axis.
Value on_batch(const Composer& steps, const Value& input, const std::function<Value(const Value&)>& layer) {
  return input.rank() == 5 ? layer(input) : steps.select(layer(steps.unsqueeze(input, 0)), 0, 0);
}

// A window over three axes as the two windows of compose/volumes.hpp. The second axis of the first is left alone.
Pair along_depth(Triple sizes, int64_t neutral = 1) { return {sizes.depth, neutral}; }
Pair along_plane(Triple sizes) { return {sizes.height, sizes.width}; }
Padding both_sides(Pair amounts) { return {amounts.height, amounts.width}; }

template <class Op>
Tensor convolve_volume(const compose::Composite& op, const Op& depth, const Op& plane, const CallOptions& call) {
  check_image_rank(op.name, op.tensors[0].value(), 3);
  const auto convolve = [depth, plane](const Composer& steps, const Values& inputs, SymInts) {
    return on_batch(steps, inputs[0], [&](const Value& x) {
      return compose::convolve_volume(steps, x, inputs[1], inputs[2], depth, plane);
    });
  };
  return composed(op, convolve, call);
}

template <class PerAxis>
Pooling averaging(const PoolOptions<PerAxis>& options) {
  return options.count_include_pad ? Pooling::average_with_padding : Pooling::average;
}

Tensor pool1d(std::string_view name, Pooling pooling, const Tensor& input, int64_t size,
              const PoolOptions<int64_t>& options, const CallOptions& call) {
  check_image_rank(name, input, 1);
  const lower::Pool2d op{
      {1, size},        {1, options.stride.value_or(size)}, {0, options.padding}, {1, options.dilation}, pooling,
      options.ceil_mode};
  const auto pool = [name, op](const Composer& steps, const Values& inputs, SymInts) {
    return steps.select(steps.apply(name, op, {steps.unsqueeze(inputs[0], -2)}), -2, 0);
  };
  return composed({name, {input}}, pool, call);
}

Tensor pool3d(std::string_view name, Pooling pooling, const Tensor& input, Triple size,
              const PoolOptions<Triple>& options, const CallOptions& call) {
  check_image_rank(name, input, 3);
  const Triple stride = options.stride.value_or(size);
  const lower::Pool2d depth{along_depth(size),
                            along_depth(stride),
                            both_sides(along_depth(options.padding, 0)),
                            along_depth(options.dilation),
                            pooling,
                            options.ceil_mode};
  const lower::Pool2d plane{
      along_plane(size), along_plane(stride), both_sides(along_plane(options.padding)), along_plane(options.dilation),
      pooling,           options.ceil_mode};
  const auto pool = [=](const Composer& steps, const Values& inputs, SymInts) {
    return on_batch(steps, inputs[0], [&](const Value& x) {
      return compose::pool_volume(
          steps, x, [&](const Value& image) { return steps.apply(name, depth, {image}); },
          [&](const Value& image) { return steps.apply(name, plane, {image}); });
    });
  };
  return composed({name, {input}}, pool, call);
}

/// Where every size divides its axis, as 1 does, the windows are axes of a view, and a plain reduction takes them.
Value pool_adaptively(const Composer& steps, std::string_view name, const Value& input, const Dims& output_size,
                      lower::Statistic statistic) {
  const int first = input.rank() - output_size.size();
  lower::AdaptivePool op{.axis_count = output_size.size(), .takes_max = statistic == lower::Statistic::max};
  SymDims windows = input.shape.slice(0, first);
  Dims taps;
  for (int i = 0; i < output_size.size(); ++i) {
    const SymInt length = input.shape[first + i];
    if (length == 0) fail("input is {}, which has no pixels to pool", input.shape);
    op.sizes.at(i) = output_size[i] == -1 ? length : output_size[i];
    const std::optional<SymInt> window = output_size[i] == -1 ? 1 : exact_quotient(length, op.sizes.at(i));
    if (!window) continue;
    windows.push_back(op.sizes.at(i));
    taps.push_back(windows.size());
    windows.push_back(*window);
  }
  if (taps.size() < output_size.size()) return steps.apply(name, op, {input});
  return steps.apply(name, lower::ReduceAxes{statistic, lower::AxisList::of(name, taps)},
                     {steps.reshape(input, windows)});
}

Tensor adaptive_pool(std::string_view name, lower::Statistic statistic, const Tensor& input, const Dims& output_size,
                     const CallOptions& call) {
  const auto is_allowed = [](int64_t size) { return size > 0 || size == -1; };
  if (output_size.empty() || output_size.size() > 3 || !std::ranges::all_of(output_size, is_allowed))
    fail("{}: output_size is {}, but must be one to three positive sizes", name, output_size);
  check_image_rank(name, input, output_size.size());
  require_floating(name, input.dtype());
  const auto pool = [=](const Composer& steps, const Values& inputs, SymInts) {
    return pool_adaptively(steps, name, inputs[0], output_size, statistic);
  };
  return composed({name, {input}}, pool, call);
}

/// Without `groups`, each channel is one.
Tensor normalize_groups(std::string_view name, const Tensor& input, std::optional<int64_t> groups,
                        const NormOptions& options, const CallOptions& call) {
  if (input.rank() < (groups ? 2 : 3)) fail("{}: input is {}, but must be [batch, channels, ...]", name, input.shape());
  const auto normalize = [name, groups, eps = options.eps.value_or(lower::usual_eps)](const Composer& steps,
                                                                                      const Values& inputs, SymInts) {
    const SymInt channels = inputs[0].shape[1];
    for (const auto& [what, parameter] : {std::pair{"weight", inputs[1]}, std::pair{"bias", inputs[2]}}) {
      if (parameter.is_present() && parameter.shape != SymDims{channels})
        fail("{} is {}, but input {} has {} channels", what, parameter.shape, inputs[0].shape, channels);
    }
    return compose::group_norm(steps, name, inputs[0], groups ? *groups : channels, inputs[1], inputs[2], eps);
  };
  return composed({name, {input, options.weight, options.bias}}, normalize, call);
}

}  // namespace

Tensor conv3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv3dOptions& options, const CallOptions& call) {
  const auto window = [&](Pair stride, Pair padding, Pair dilation) {
    return lower::Conv2d{stride, both_sides(padding), dilation, options.groups,
                         options.precision.value_or(Precision::f32)};
  };
  lower::Conv2d depth =
      window(along_depth(options.stride), along_depth(options.padding, 0), along_depth(options.dilation));
  lower::Conv2d plane =
      window(along_plane(options.stride), along_plane(options.padding), along_plane(options.dilation));
  if (options.pad_same && weight.rank() == 5) {
    depth = with_same_padding("conv3d", depth, {weight.shape()[2], 1});
    plane = with_same_padding("conv3d", plane, {weight.shape()[3], weight.shape()[4]});
  }
  return convolve_volume({.name = "conv3d", .tensors = {input, weight, bias}, .precision = options.precision}, depth,
                         plane, call);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions<int64_t>& options, const CallOptions& call) {
  constexpr std::string_view name = "conv_transpose1d";
  check_image_rank(name, input, 1);
  if (weight.rank() != 3)
    fail("{}: weight is {}, but must be [channels, filters / groups, size]", name, weight.shape());
  const ConvTranspose2dOptions as_image{{1, options.stride}, {0, options.padding},  {0, options.output_padding},
                                        options.groups,      {1, options.dilation}, options.precision};
  const auto convolve = [op = transposed_convolution(name, as_image)](const Composer& steps, const Values& inputs,
                                                                      SymInts) {
    Values operands{steps.unsqueeze(inputs[0], -2), steps.unsqueeze(inputs[1], -2)};
    if (inputs[2].is_present()) operands.push_back(inputs[2]);
    return steps.select(steps.apply("conv_transpose2d", op, operands), -2, 0);
  };
  return composed({.name = name, .tensors = {input, weight, bias}, .precision = options.precision}, convolve, call);
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions<Triple>& options, const CallOptions& call) {
  constexpr std::string_view name = "conv_transpose3d";
  const ConvTranspose2dOptions depth{along_depth(options.stride),
                                     both_sides(along_depth(options.padding, 0)),
                                     along_depth(options.output_padding, 0),
                                     options.groups,
                                     along_depth(options.dilation),
                                     options.precision};
  const ConvTranspose2dOptions plane{along_plane(options.stride),         both_sides(along_plane(options.padding)),
                                     along_plane(options.output_padding), options.groups,
                                     along_plane(options.dilation),       options.precision};
  return convolve_volume({.name = name, .tensors = {input, weight, bias}, .precision = options.precision},
                         transposed_convolution(name, depth), transposed_convolution(name, plane), call);
}

Tensor max_pool1d(const Tensor& input, int64_t kernel_size, const PoolOptions<int64_t>& options,
                  const CallOptions& call) {
  return pool1d("max_pool1d", Pooling::max, input, kernel_size, options, call);
}

Tensor avg_pool1d(const Tensor& input, int64_t kernel_size, const PoolOptions<int64_t>& options,
                  const CallOptions& call) {
  return pool1d("avg_pool1d", averaging(options), input, kernel_size, options, call);
}

Tensor max_pool3d(const Tensor& input, Triple kernel_size, const PoolOptions<Triple>& options,
                  const CallOptions& call) {
  return pool3d("max_pool3d", Pooling::max, input, kernel_size, options, call);
}

Tensor avg_pool3d(const Tensor& input, Triple kernel_size, const PoolOptions<Triple>& options,
                  const CallOptions& call) {
  return pool3d("avg_pool3d", averaging(options), input, kernel_size, options, call);
}

Tensor adaptive_avg_pool(const Tensor& input, const Dims& output_size, const CallOptions& call) {
  return adaptive_pool("adaptive_avg_pool", lower::Statistic::mean, input, output_size, call);
}

Tensor adaptive_max_pool(const Tensor& input, const Dims& output_size, const CallOptions& call) {
  return adaptive_pool("adaptive_max_pool", lower::Statistic::max, input, output_size, call);
}

Tensor group_norm(const Tensor& input, int64_t num_groups, const NormOptions& options, const CallOptions& call) {
  return normalize_groups("group_norm", input, num_groups, options, call);
}

Tensor instance_norm(const Tensor& input, const NormOptions& options, const CallOptions& call) {
  return normalize_groups("instance_norm", input, std::nullopt, options, call);
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options,
                 const CallOptions& call) {
  const lower::DotProductAttention op{.has_scale = options.scale.has_value(), .is_causal = options.is_causal};
  const Scalar scale{options.scale.value_or(1)};
  if (!options.enable_gqa)
    return apply("attention", op, Inputs{query, key, value, options.attn_mask}, call, {&scale, op.has_scale ? 1U : 0U});

  if (std::min({query.rank(), key.rank(), value.rank()}) < 3) {
    fail("attention: enable_gqa needs an axis of heads, but query is {}, key is {} and value is {}", query.shape(),
         key.shape(), value.shape());
  }
  const auto attend = [op, scale](const Composer& steps, Values operands, SymInts) {
    if (!operands.back().is_present()) operands.pop_back();
    const Value result = steps.apply("attention", op, compose::in_groups(steps, std::move(operands)),
                                     std::vector<SymScalar>(op.has_scale ? 1 : 0, scale));
    SymDims shape = result.shape;
    const int groups = shape.size() - 4;
    shape[groups] *= shape[groups + 1];
    shape.erase(groups + 1);
    return steps.reshape(result, shape);
  };
  return composed({"attention", {query, key, value, options.attn_mask}}, attend, call);
}

}  // namespace baton

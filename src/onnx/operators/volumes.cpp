#include "onnx/operators/volumes.hpp"

#include "core/text.hpp"
#include "onnx/operators/layers.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

/// A 3-D window as two 2-D ones: over (height, width), and over (depth, an axis that it leaves alone).
struct SplitWindow {
  Node plane;
  Node depth;
};

SplitWindow split_window(const Call& call) {
  SplitWindow split{call.node(), call.node()};
  for (const std::string name : {"dilations", "kernel_shape", "pads", "strides"}) {
    const std::vector<int64_t> all = call.integers(name).value_or(std::vector<int64_t>{});
    if (all.empty()) continue;
    const bool is_pads = name == "pads";
    if (all.size() != (is_pads ? 6 : 3)) fail("{} has {} values, but needs {}", name, all.size(), is_pads ? 6 : 3);
    split.plane.attributes[name].integers =
        is_pads ? std::vector{all[1], all[2], all[4], all[5]} : std::vector{all[1], all[2]};
    split.depth.attributes[name].integers =
        is_pads ? std::vector<int64_t>{all[0], 0, all[3], 0} : std::vector<int64_t>{all[0], 1};
  }
  return split;
}

}  // namespace

// Each output plane becomes an image of the batch, and the input planes under its window become more channels. That
// takes a copy of the input for each of the filter's planes, and leaves one 2-D convolution.
Value convolve_volume(const Call& call) {
  const Value& x = call.input(0);
  const Value& w = call.input(1);
  if (w.rank() != 5) fail("the weight is {}, but needs 5 axes", w.shape);
  const SplitWindow split = split_window(call);
  const auto along_depth = [&](const Value& volume) {
    return call.broadcast(call.number(0, volume.dtype), {volume.shape[0], volume.shape[1], volume.shape[2], 1});
  };
  const lower::Conv2d depth = convolution_of(call.with_node(split.depth, {along_depth(x), along_depth(w)}));
  const SymInt taps = w.shape[2];
  const SymInt planes = depth.lower(std::array<SymOperand, 2>{along_depth(x), along_depth(w)}).result.shape[2];

  const lower::Pad pad{.before = {0, 0, depth.padding.top}, .after = {0, 0, depth.padding.bottom}};
  const Value sources =
      call.formula("conv3d", {call.unsqueeze(call.count_to(planes), 1), call.count_to(taps)}, DType::i64,
                   [&](Exprs at) { return (at[0] * depth.stride.height) + (at[1] * depth.dilation.height); });
  const Value windows = call.gather(call.apply("pad", pad, {x, call.number(0, x.dtype)}), sources, 2);
  const Value images = call.reshape(call.permute(windows, {0, 2, 1, 3, 4, 5}),
                                    {x.shape[0] * planes, x.shape[1] * taps, x.shape[3], x.shape[4]});
  const Value filters = call.reshape(w, {w.shape[0], w.shape[1] * taps, w.shape[3], w.shape[4]});
  const Value y = import_as("Conv", call.with_node(split.plane, {}), {images, filters, call.optional_input(2)});
  return call.permute(call.reshape(y, {x.shape[0], planes, y.shape[1], y.shape[2], y.shape[3]}), {0, 2, 1, 3, 4});
}

// Every pool is separable: a max of maxes, a mean of means, or a norm of norms.
Value pool_volume(const Call& call, Values (*pool)(const Call&)) {
  // ONNX's test suite counts the part of the last window that hangs over the padding, and ONNX Runtime does not.
  if (call.flag("ceil_mode") && call.flag("count_include_pad"))
    fail<Unsupported>("ceil_mode with count_include_pad for a window over 3 axes");
  const Value& input = call.input(0);
  const Value x = is_floating(input.dtype) ? call.widen(input) : input;
  const SplitWindow split = split_window(call);
  const auto [n, c, d] = std::tuple{x.shape[0], x.shape[1], x.shape[2]};
  const Value planes = pool(call.with_node(split.plane, {call.reshape(x, {n, c * d, x.shape[3], x.shape[4]})})).front();
  const auto [p, q] = std::tuple{planes.shape[2], planes.shape[3]};
  const Value y = pool(call.with_node(split.depth, {call.reshape(planes, {n, c, d, p * q})})).front();
  return call.cast(call.reshape(y, {n, c, y.shape[2], p, q}), input.dtype);
}

}  // namespace baton::onnx

#include "onnx/operators/volumes.hpp"

#include "compose/volumes.hpp"
#include "core/text.hpp"
#include "onnx/operators/layers.hpp"

namespace baton::onnx {
namespace {

/// A 3-D window as two 2-D ones: over (height, width), and over (depth, an axis that it leaves alone).
struct SplitWindow {
  Node plane;
  Node depth;
};

SplitWindow split_window(const Call& call) {
  SplitWindow split{call.node(), call.node()};
  for (const std::string name : {"dilations", "kernel_shape", "output_padding", "output_shape", "pads", "strides"}) {
    std::vector<int64_t> all = call.integers(name).value_or(std::vector<int64_t>{});
    if (all.empty()) continue;
    // Some converters include the batch and channel sizes in output_shape.
    if (name == "output_shape" && all.size() == 5) all.erase(all.begin(), all.begin() + 2);
    const int64_t neutral = name == "output_padding" ? 0 : 1;
    const bool is_pads = name == "pads";
    if (all.size() != (is_pads ? 6 : 3)) fail("{} has {} values, but needs {}", name, all.size(), is_pads ? 6 : 3);
    split.plane.attributes[name].integers =
        is_pads ? std::vector{all[1], all[2], all[4], all[5]} : std::vector{all[1], all[2]};
    split.depth.attributes[name].integers =
        is_pads ? std::vector<int64_t>{all[0], 0, all[3], 0} : std::vector<int64_t>{all[0], neutral};
  }
  return split;
}

/// `op_of` gives a node's 2-D op, from its attributes and the extents of its inputs.
template <class Op>
Value convolve(const Call& call, Op (*op_of)(const Call&)) {
  if (call.input(1).rank() != 5) fail("the weight is {}, but needs 5 axes", call.input(1).shape);
  const SplitWindow split = split_window(call);
  const auto op_along = [&](const Node& node, const Dims& axes) {
    Values images{call.input(0), call.input(1)};
    for (Value& image : images) image = {with_axes(image, axes), image.ref};
    return op_of(call.with_node(node, images));
  };
  return compose::convolve_volume(call, call.input(0), call.input(1), call.optional_input(2),
                                  op_along(split.depth, {0, 1, 2, -1}), op_along(split.plane, {0, 1, 3, 4}));
}

}  // namespace

Value convolve_volume(const Call& call) { return convolve(call, convolution_of); }

Value convolve_volume_transposed(const Call& call) { return convolve(call, transposed_convolution_of); }

Value pool_volume(const Call& call, Values (*pool)(const Call&)) {
  const SplitWindow split = split_window(call);
  return compose::pool_volume(
      call, call.input(0), [&](const Value& image) { return pool(call.with_node(split.depth, {image})).front(); },
      [&](const Value& image) { return pool(call.with_node(split.plane, {image})).front(); });
}

}  // namespace baton::onnx

// ONNX's products, convolutions and pools.
#include "onnx/operators/layers.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/operators/qdq.hpp"
#include "onnx/operators/volumes.hpp"
#include "onnx/operators/windows.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/product.hpp"
#include "problem/lower/windowed.hpp"

namespace baton::onnx {
namespace {

SymInt extent_along(const Value& image, int64_t Pair::* axis) { return image.shape[axis == &Pair::height ? 2 : 3]; }

/// The window attributes of a convolution or a pool. A 1-D input is treated as an image of height 1.
class Geometry {
 public:
  explicit Geometry(const Call& call) : call_(call), axes_(call.input(0).rank() - 2) {
    if (axes_ < 1) fail("the input is {}, but needs a batch, a channel and a spatial axis", call.input(0).shape);
    if (axes_ > 2) fail<Unsupported>("a window over {} axes", axes_);
  }

  Value as_image(const Value& value) const {
    if (value.rank() != axes_ + 2) fail("an input is {}, but needs {} axes", value.shape, axes_ + 2);
    return axes_ == 2 ? value : call_.reshape(value, {value.shape[0], value.shape[1], 1, value.shape[2]});
  }

  Value from_image(const Value& image) const {
    return axes_ == 2 ? image : call_.reshape(image, {image.shape[0], image.shape[1], image.shape[3]});
  }

  Pair pair(std::string_view attribute, int64_t otherwise) const {
    const std::vector<int64_t> values = list(attribute, axes_, otherwise);
    return {axes_ == 2 ? values[0] : otherwise, values.back()};
  }

  /// The explicit `pads`, or under `auto_pad` or `output_shape`, `total(axis)` divided between the axis's two ends.
  template <class Total>
  lower::SymPadding padding(const Total& total) const {
    const std::string_view mode = call_.text("auto_pad", "NOTSET");
    const bool is_set = mode != "NOTSET" && !mode.empty();
    if (is_set && mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER")
      fail("auto_pad is {}", in_quotes(mode));
    if (!call_.has("output_shape")) {
      const std::vector<int64_t> pads = list("pads", 2 * axes_, 0);
      if (!is_set) return axes_ == 2 ? Padding{pads[0], pads[2], pads[1], pads[3]} : Padding{0, 0, pads[0], pads[1]};
      if (pads != std::vector<int64_t>(pads.size())) fail("it has both pads and auto_pad");
      if (mode == "VALID") return 0;
    }
    // The total is negative where output_shape is larger than the uncropped result. Unless auto_pad is SAME_*, the
    // extra pixels then all go at the end.
    const auto before = [&](SymInt sum) {
      return !mode.starts_with("SAME") && sum < 0 ? 0 : (mode == "SAME_UPPER" ? sum : sum + 1) / 2;
    };
    const SymInt rows = total(&Pair::height);
    const SymInt columns = total(&Pair::width);
    return {before(rows), rows - before(rows), before(columns), columns - before(columns)};
  }

  lower::SymPadding padding(const Value& image, Pair kernel) const {
    return padding([&](int64_t Pair::* axis) {
      const SymInt size = extent_along(image, axis);
      const int64_t stride = std::max<int64_t>(pair("strides", 1).*axis, 1);
      const int64_t span = checked_multiply(kernel.*axis - 1, pair("dilations", 1).*axis) + 1;
      return span == 1 ? 0 : maximum(((ceil_div(size, stride) - 1) * stride) + span - size, 0);
    });
  }

 private:
  std::vector<int64_t> list(std::string_view attribute, std::size_t count, int64_t otherwise) const {
    std::vector<int64_t> values = call_.integers(attribute).value_or(std::vector<int64_t>{});
    if (values.empty()) values.assign(count, otherwise);
    // Some converters include the batch and channel sizes in output_shape.
    if (attribute == "output_shape" && values.size() == count + 2) values.erase(values.begin(), values.begin() + 2);
    if (values.size() != count) fail("{} has {} values, but needs {}", attribute, values.size(), count);
    if (std::ranges::any_of(values, [](int64_t value) { return value < -limits::window || value > limits::window; }))
      fail("{} is ({}), but the limit is {}", attribute, joined(values), limits::window);
    return values;
  }

  const Call& call_;
  int axes_;
};

/// The image, the filters, and the bias if there is one.
Values convolution_inputs(const Call& call, const Geometry& geometry) {
  Values inputs{geometry.as_image(call.input(0)), geometry.as_image(call.input(1))};
  if (call.has_input(2)) inputs.push_back(call.input(2));
  if (const Pair stated = geometry.pair("kernel_shape", 1);
      call.has("kernel_shape") && (stated.height != inputs[1].shape[2] || stated.width != inputs[1].shape[3])) {
    fail("kernel_shape does not match the weight, which is {}", call.input(1).shape);
  }
  return inputs;
}

Values transposed_conv(const Call& call) {
  if (call.input(0).rank() == 5) return {convolve_volume_transposed(call)};
  if (const auto result = quantised_transposed_convolution(call, transposed_conv)) return {*result};
  const Geometry geometry{call};
  const Values inputs = convolution_inputs(call, geometry);
  return {geometry.from_image(call.apply("conv_transpose2d", transposed_convolution_of(call), inputs))};
}

Values conv(const Call& call) {
  if (call.input(0).rank() == 5) return {convolve_volume(call)};
  if (const auto result = quantised_convolution(call)) return {*result};
  const Geometry geometry{call};
  const Values inputs = convolution_inputs(call, geometry);
  return {geometry.from_image(call.apply("conv2d", convolution_of(call), inputs))};
}

/// A depthwise 1-D convolution over the past samples followed by the new ones. It also returns the next past.
Values causal_conv(const Call& call) {
  const Value& input = call.input(0);
  const Value& weight = call.input(1);
  const int64_t dilation = call.integer("dilation", 1);
  if (input.rank() != 3 || weight.rank() != 3 || weight.shape[2] < 1 || dilation < 1)
    fail("the input is {}, the weight is {} and the dilation is {}", input.shape, weight.shape, dilation);
  const SymInt length = input.shape[2];
  const SymDims past_shape{input.shape[0], input.shape[1], (weight.shape[2] - 1) * dilation};
  const Value past = call.has_input(3) ? call.input(3) : call.broadcast(call.number(0, input.dtype), past_shape);
  if (past.shape != past_shape) fail("the past state is {}, but must be {}", past.shape, past_shape);
  const bool is_activated = call.choice("activation", {"none", "silu", "swish"}) != 0;
  if (length == 0) return {input, past};

  const Value samples = call.concat({past, input}, 2);
  Values operands{call.widen(samples), call.widen(weight)};
  if (call.has_input(2)) operands.push_back(call.input(2));
  const Value sums =
      call.apply("conv1d", lower::Conv1d{.dilation = dilation, .groups = input.shape[1].pinned()}, operands);
  return {call.cast(is_activated ? call.map("silu", {sums}) : sums, input.dtype),
          call.slice(samples, 2, length, samples.shape[2])};
}

/// Whether there is one window, which is the whole of a floating image. Exporters write a global pool so.
bool covers_image(const lower::Pool2d& op, const Value& image) {
  const auto [top, bottom, left, right] = op.padding;
  return is_floating(image.dtype) && std::min({op.size.height, op.size.width, op.stride.height, op.stride.width}) > 0 &&
         op.dilation.height == 1 && op.dilation.width == 1 &&
         known_equal(SymDims{image.shape[2], image.shape[3], top, bottom, left, right},
                     SymDims{op.size.height, op.size.width, 0, 0, 0, 0});
}

Values pool(const Call& call, std::string_view name, Pooling pooling) {
  if (!call.has("kernel_shape")) fail("kernel_shape is missing");
  const Geometry geometry{call};
  const Value image = geometry.as_image(call.input(0));
  const Pair kernel = geometry.pair("kernel_shape", 1);
  const lower::Pool2d op{.size = kernel,
                         .stride = geometry.pair("strides", 1),
                         .padding = geometry.padding(image, kernel),
                         .dilation = geometry.pair("dilations", 1),
                         .pooling = pooling,
                         .ceil_mode = call.integer("ceil_mode", 0) != 0};
  const Value pooled = covers_image(op, image)
                           ? call.reduce(pooling == Pooling::max ? lower::Statistic::max : lower::Statistic::mean,
                                         image, Dims{2, 3}, true)
                           : call.apply(name, op, {image});
  if (pooling != Pooling::max || !call.has_output(1)) return {geometry.from_image(pooled)};
  return {geometry.from_image(pooled), geometry.from_image(positions_of_maxima(call, op, image, pooled))};
}

Values max_pool(const Call& call) {
  if (call.input(0).rank() == 5) return {pool_volume(call, max_pool)};
  if (const auto result = quantised_selection(call, max_pool)) return {*result};
  return pool(call, "max_pool2d", Pooling::max);
}

Values average_pool(const Call& call) {
  if (call.input(0).rank() == 5) return {pool_volume(call, average_pool)};
  return pool(call, "avg_pool2d",
              call.integer("count_include_pad", 0) != 0 ? Pooling::average_with_padding : Pooling::average);
}

/// A Pool can't sum, so this scales an average. Under `ceil_mode` the last window's divisor would differ.
Values lp_pool(const Call& call) {
  if (call.input(0).rank() == 5) return {pool_volume(call, lp_pool)};
  const auto p = static_cast<double>(call.integer("p", 2));
  if (p < 1) fail("p is {}, but must be at least 1", p);
  require_floating("lp_pool", call.input(0).dtype);
  const Value powers = call.map("pow", {call.map("abs", {call.widen(call.input(0))}), SymScalar{p}});
  const Value means = pool(call.with_inputs({powers}), "lp_pool", Pooling::average_with_padding).front();
  const Pair kernel = Geometry{call}.pair("kernel_shape", 1);
  const Value sums = call.map("multiply", {means, SymScalar{kernel.height * kernel.width}});
  return {call.cast(call.map("pow", {sums, SymScalar{1 / p}}), call.input(0).dtype)};
}

Value product(const Call& call, lower::Product op, const std::vector<SymScalar>& scalars = {}) {
  const auto operand = [&](int index, bool transposes) {
    return transposes && call.input(index).rank() == 2 ? call.permute(call.input(index), {1, 0}) : call.input(index);
  };
  if (!op.transpose_a || call.input(0).rank() == 2) {
    if (const auto result = quantised_product(call, operand(0, op.transpose_a), operand(1, op.transpose_b)))
      return op.has_alpha ? call.map("multiply", {*result, scalars.front()}) : *result;
  }
  return call.cast(call.apply("matmul", op, {call.input(0), call.input(1)}, scalars), call.input(0).dtype);
}

Values gemm(const Call& call) {
  if ((call.input(0).rank() != 2 && call.opset() < 29) || call.input(1).rank() != 2) {
    fail("A is {} and B is {}, but each must be a matrix", call.input(0).shape, call.input(1).shape);
  }
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  if (!is_floating(call.input(0).dtype) && (alpha != 1 || beta != 1)) fail<Unsupported>("alpha and beta on integers");
  const lower::Product op{.transpose_a = call.integer("transA", 0) != 0,
                          .transpose_b = call.integer("transB", 0) != 0,
                          .has_alpha = alpha != 1};
  const Value result = product(call, op, op.has_alpha ? std::vector<SymScalar>{alpha} : std::vector<SymScalar>{});
  if (!call.has_input(2) || beta == 0) return {result};
  const Value addend = beta == 1 ? call.input(2) : call.map("multiply", {call.input(2), SymScalar{beta}});
  return {call.map("add", {result, call.broadcast(addend, result.shape)})};
}

constexpr auto layer_table = std::to_array<Operator>({
    {"AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", average_pool},
    {"CausalConvWithState", "activation=none|silu|swish dilation", causal_conv},
    {"com.microsoft.CausalConvWithState", "activation=none|silu|swish channels_last=0 dilation ndim=1 state_window=0",
     causal_conv},
    {"Conv", "auto_pad dilations group kernel_shape pads strides", conv},
    {"ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     transposed_conv},
    {"Gemm", "alpha beta transA transB", gemm},
    {"LpPool", "auto_pad ceil_mode=0 dilations kernel_shape p pads strides", lp_pool},
    {"MatMul", "", [](const Call& c) { return Values{product(c, {})}; }},
    {"MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", max_pool},
});

}  // namespace

lower::Conv2d convolution_of(const Call& call) {
  const Geometry geometry{call};
  const Values inputs = convolution_inputs(call, geometry);
  const Pair kernel{inputs[1].shape[2].pinned(), inputs[1].shape[3].pinned()};
  return {.stride = geometry.pair("strides", 1),
          .padding = geometry.padding(inputs[0], kernel),
          .dilation = geometry.pair("dilations", 1),
          .groups = call.integer("group", 1)};
}

lower::ConvTranspose2d transposed_convolution_of(const Call& call) {
  const Geometry geometry{call};
  const Values inputs = convolution_inputs(call, geometry);
  const Pair extra = geometry.pair("output_padding", 0);
  lower::ConvTranspose2d op{.stride = geometry.pair("strides", 1),
                            .dilation = geometry.pair("dilations", 1),
                            .groups = call.integer("group", 1)};
  op.padding = geometry.padding([&](int64_t Pair::* axis) {
    const SymInt size = extent_along(inputs[0], axis);
    const SymInt reach = checked_multiply(extent_along(inputs[1], axis) - 1, op.dilation.*axis);
    const SymInt spread = checked_multiply(size, op.stride.*axis);
    const SymInt whole = checked_add(checked_add(spread - op.stride.*axis + 1, reach), extra.*axis);
    return whole - (call.has("output_shape") ? geometry.pair("output_shape", 1).*axis : spread);
  });
  op.padding.bottom -= extra.height;
  op.padding.right -= extra.width;
  return op;
}

Value convolve_with_padding_value(const Call& call, const Value& image, const Value& filters, const Value& filling) {
  const Call inner = call.with_inputs({image, filters});
  const Geometry geometry{inner};
  Values inputs = convolution_inputs(inner, geometry);
  lower::Conv2d op = convolution_of(inner);
  const std::array sides{op.padding.top, op.padding.bottom, op.padding.left, op.padding.right};
  if (std::ranges::any_of(sides, [](SymInt side) { return side < 0; })) fail("the padding is ({})", joined(sides));
  if (filling.is_present() && !std::ranges::all_of(sides, [](SymInt side) { return is_zero(side); })) {
    const lower::Pad pad{.before = {0, 0, op.padding.top, op.padding.left},
                         .after = {0, 0, op.padding.bottom, op.padding.right}};
    inputs[0] = call.apply("pad", pad, {inputs[0], filling});
    op.padding = 0;
  }
  return geometry.from_image(call.apply("conv2d", op, inputs));
}

std::span<const Operator> layer_operators() { return layer_table; }

}  // namespace baton::onnx

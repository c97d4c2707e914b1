// ONNX's normalisation operators.
#include "compose/compositions.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/operators/elementwise.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/reduction.hpp"
#include "problem/lower/windowed.hpp"

namespace baton::onnx {
namespace {

using lower::Statistic;

/// With the batch's own statistics. PyTorch also exports weight standardisation in this form.
Values training_batch_norm(const Call& call) {
  const Value& input = call.input(0);
  if (input.rank() < 2) fail("the input is {}, but needs a batch axis and a channel axis", input.shape);
  Dims swap = identity_axes(input.rank());
  std::swap(swap[0], swap[1]);
  const Value channels = call.permute(input, swap);
  SymDims by_channel = SymDims::filled(input.rank(), 1);
  by_channel[0] = input.shape[1];
  const lower::Normalize op{static_cast<std::int8_t>(input.rank() - 1), true, true, true};
  const Values operands{channels, call.reshape(call.input(1), by_channel), call.reshape(call.input(2), by_channel)};
  const Value result = call.apply("batch_norm", op, operands, {call.real("epsilon", 1e-5)});

  const double momentum = call.real("momentum", 0.9);
  const auto mean_of = [&](const Value& value) {
    return call.reduce(Statistic::mean, value, trailing_axes(1, input), true);
  };
  const auto updated = [&](const Value& running, const Value& own) {
    const Value share = call.map("multiply", {call.reshape(own, running.shape), SymScalar{1 - momentum}});
    return call.cast(call.map("add", {call.map("multiply", {running, SymScalar{momentum}}), share}), running.dtype);
  };
  const Value mean = mean_of(call.widen(channels));
  const Value centred = call.map("subtract", {channels, mean});
  return {call.permute(result, swap), updated(call.input(3), mean),
          updated(call.input(4), mean_of(call.map("multiply", {centred, centred})))};
}

Values batch_norm(const Call& call) {
  if (call.flag("training_mode")) return training_batch_norm(call);
  if (call.has_output(1)) fail<Unsupported>("the outputs for training, without training_mode");
  const Value& input = call.input(0);
  const bool has_channels = input.rank() != 1;
  const Values inputs{has_channels ? input : call.reshape(input, {input.shape[0], 1}), call.input(3), call.input(4),
                      call.input(1), call.input(2)};
  const Value result = call.apply("batch_norm", lower::BatchNorm{true, true}, inputs, {call.real("epsilon", 1e-5)});
  return {has_channels ? result : call.reshape(result, input.shape)};
}

Values layer_norm(const Call& call) {
  const Value& input = call.input(0);
  const int axis = checked_axis("layer_norm", call.integer("axis", -1), input.shape);
  const double epsilon = call.real("epsilon", 1e-5);
  const lower::Normalize op{static_cast<std::int8_t>(input.rank() - axis), true, call.has_input(1), call.has_input(2)};
  const Value result = call.apply("layer_norm", op, call.inputs(), {epsilon});
  if (call.node().outputs.size() == 1) return {result};
  const Value wide = call.cast(input, DType::f32);
  const Value mean = call.reduce(Statistic::mean, wide, trailing_axes(axis, input), true);
  const Value centred = call.map("subtract", {wide, mean});
  const Value variance =
      call.reduce(Statistic::mean, call.map("multiply", {centred, centred}), trailing_axes(axis, input), true);
  return {result, mean, call.map("reciprocal", {call.map("sqrt", {call.map("add", {variance, SymScalar{epsilon}})})})};
}

Values rms_norm(const Call& call) {
  const Value& input = call.input(0);
  const int axis = checked_axis("rms_norm", call.integer("axis", -1), input.shape);
  const lower::Normalize op{static_cast<std::int8_t>(input.rank() - axis), false, true, false};
  const Value result = call.apply("rms_norm", op, {input, call.input(1)}, {call.real("epsilon", 1e-5)});
  return {call.cast(result, call.input(1).dtype)};
}

/// The weight and the bias have one value for each channel, except in opset 18, where they have one for each group.
Values group_norm_of(const Call& call, std::string_view name, SymInt groups) {
  return {
      compose::group_norm(call, name, call.input(0), groups, call.input(1), call.input(2), call.real("epsilon", 1e-5))};
}

/// PyTorch exports a group norm as a Reshape to [n, groups, -1], an instance norm and a Reshape back. On a
/// channels-last image both would copy. So this normalises the image as it was, and the Builder then drops both copies.
Values instance_norm(const Call& call) {
  const Value& input = call.input(0);
  const SymInt groups = element_count(call.input(1).shape);
  const std::optional<Value> image = call.builder().before_reshape(input);
  const bool is_grouped = image && input.rank() > 2 && image->rank() > 2 && groups > 0 &&
                          known_equal(input.shape[0], image->shape[0]) && known_equal(input.shape[1], groups) &&
                          is_zero(image->shape[1] % groups);
  if (!is_grouped) return group_norm_of(call, "instance_norm", groups);
  const Call on_image = call.with_inputs({*image, call.input(1), call.input(2)});
  return {call.reshape(group_norm_of(on_image, "group_norm", groups).front(), input.shape)};
}

/// A row of zeros stays zeros.
Values lp_norm(const Call& call) {
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}, but must be 1 or 2", p);
  require_floating("lp_norm", call.input(0).dtype);
  const Value x = call.widen(call.input(0));
  const Value powers = p == 1 ? call.map("abs", {x}) : call.map("multiply", {x, x});
  const Value sums = call.reduce(Statistic::sum, powers, Dims{call.integer("axis", -1)}, true);
  const Value quotient = call.map("divide", {x, p == 1 ? sums : call.map("sqrt", {sums})});
  return {call.cast(call.map("where", {call.map("equal", {sums, SymScalar{0}}), SymScalar{0}, quotient}),
                    call.input(0).dtype)};
}

Values mean_variance_norm(const Call& call) {
  const Value x = call.widen(call.input(0));
  Dims axes{call.integers("axes").value_or(std::vector<int64_t>{0, 2, 3})};
  if (axes.empty()) axes = trailing_axes(0, x);
  const Value centred = call.map("subtract", {x, call.reduce(Statistic::mean, x, axes, true)});
  const Value variance = call.reduce(Statistic::mean, call.map("multiply", {centred, centred}), axes, true);
  const Value deviation = call.map("add", {call.map("sqrt", {variance}), SymScalar{call.real("epsilon", 1e-9)}});
  return {call.cast(call.map("divide", {centred, deviation}), call.input(0).dtype)};
}

/// The mean of squares over neighbouring channels is an average pool, with the channels as the image's height.
Values local_response_norm(const Call& call) {
  const Value x = call.widen(call.input(0));
  const int64_t size = call.integer("size");
  if (x.rank() < 2 || size < 1) fail("the input is {} and size is {}", x.shape, size);
  const SymDims as_image{x.shape[0], 1, x.shape[1], element_count(x.shape.slice(2, x.rank()))};
  const lower::Pool2d pool{
      .size = {size, 1}, .padding = {(size - 1) / 2, size / 2, 0, 0}, .pooling = Pooling::average_with_padding};
  const Value means = call.apply("lrn", pool, {call.reshape(call.map("multiply", {x, x}), as_image)});
  const Value scaled = call.map("multiply", {call.reshape(means, x.shape), SymScalar{call.real("alpha", 1e-4)}});
  const Value base = call.map("add", {scaled, SymScalar{call.real("bias", 1)}});
  return {call.cast(call.map("divide", {x, real_power(call, base, call.real("beta", 0.75))}), call.input(0).dtype)};
}

constexpr auto normalisation_table = std::to_array<Operator>({
    {"BatchNormalization", "epsilon momentum spatial=1 training_mode", batch_norm},
    {"GroupNormalization", "epsilon num_groups stash_type",
     [](const Call& c) { return group_norm_of(c, "group_norm", c.integer("num_groups")); }},
    {"InstanceNormalization", "epsilon", instance_norm},
    {"LayerNormalization", "axis epsilon stash_type", layer_norm},
    {"LpNormalization", "axis p", lp_norm},
    {"LRN", "alpha beta bias size", local_response_norm},
    {"MeanVarianceNormalization", "axes epsilon", mean_variance_norm},
    {"RMSNormalization", "axis epsilon stash_type", rms_norm},
    {"SimplifiedLayerNormalization", "axis epsilon stash_type", rms_norm},  // ONNX Runtime's, in the standard domain.
});

}  // namespace

std::span<const Operator> normalisation_operators() { return normalisation_table; }

}  // namespace baton::onnx

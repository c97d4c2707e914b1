// ONNX's reductions, softmaxes and norms.
#include <algorithm>
#include <limits>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/reduction.hpp"

namespace baton::onnx {
namespace {

using lower::AxisList;
using lower::Statistic;

Dims axes_from(int first, const Value& value) { return identity_axes(value.rank()).slice(first, value.rank()); }

/// What ONNX gives for the greatest or least of no elements.
Value extreme_of_nothing(const Call& call, Statistic statistic, const Value& zeros, DType dtype) {
  const double infinity = std::numeric_limits<double>::infinity();
  if (!is_floating(dtype) && size_of(dtype) == 1) {
    const bool is_signed = dtype == DType::i8;
    return call.broadcast(
        call.number(statistic == Statistic::max ? (is_signed ? -128 : 0) : (is_signed ? 127 : 255), dtype),
        zeros.shape);
  }
  return call.broadcast(call.number(statistic == Statistic::max ? -infinity : infinity, dtype), zeros.shape);
}

Value reduce(const Call& call, Statistic statistic, const Value& input) {
  Dims axes{call.integers("axes", 1).value_or(std::vector<int64_t>{})};
  if (axes.empty() && call.integer("noop_with_empty_axes", 0) != 0) return input;
  if (axes.empty()) axes = axes_from(0, input);
  const bool keepdims = call.integer("keepdims", 1) != 0;
  SymInt count = 1;
  for (const int64_t axis : axes) count *= input.shape[checked_axis(to_string(statistic), axis, input.shape)];
  if (statistic == Statistic::mean && !is_floating(input.dtype))
    return call.cast(
        call.map("divide_toward_zero", {call.reduce(Statistic::sum, input, axes, keepdims), SymScalar{count}}),
        input.dtype);
  if (count == 0 && (statistic == Statistic::max || statistic == Statistic::min))
    return extreme_of_nothing(call, statistic, call.reduce(Statistic::sum, input, axes, keepdims), input.dtype);
  return call.cast(call.reduce(statistic, input, axes, keepdims), input.dtype);
}

template <Statistic Kind>
Values reduce_input(const Call& call) {
  return {reduce(call, Kind, call.input(0))};
}

Values reduce_l2(const Call& call) {
  const DType dtype = call.input(0).dtype;
  const Value wide = call.cast(call.input(0), is_floating(dtype) ? compute_type(dtype) : DType::f64);
  return {call.cast(call.map("sqrt", {reduce(call, Statistic::sum, call.map("multiply", {wide, wide}))}), dtype)};
}

template <Statistic Kind>
Values global_pool(const Call& call) {
  const Value& input = call.input(0);
  if (input.rank() < 3) fail("the input is {}, but needs a batch, a channel and a spatial axis", input.shape);
  return {call.reduce(Kind, input, axes_from(2, input), true)};
}

Values argmax(const Call& call) {
  const Value& input = call.input(0);
  const int axis = checked_axis("argmax", call.integer("axis", 0), input.shape);
  const bool keepdims = call.integer("keepdims", 1) != 0;
  // No row has to be searched if there are no rows, even when their length is 0 too.
  if (std::ranges::count(input.shape, SymInt{0}) > 1)
    return {call.cast(call.reduce(Statistic::sum, input, Dims{axis}, keepdims), DType::i64)};
  if (call.integer("select_last_index", 0) == 0) return {call.reduce(Statistic::argmax, input, Dims{axis}, keepdims)};
  const Value reversed = call.builder().view(input, views::slice(axis, std::nullopt, std::nullopt, -1));
  return {call.map("subtract",
                   {SymScalar{input.shape[axis] - 1}, call.reduce(Statistic::argmax, reversed, Dims{axis}, keepdims)})};
}

/// Before opset 13 it spans every axis from `axis` on.
template <bool TakeLog>
Values softmax(const Call& call) {
  const std::string_view name = TakeLog ? "log_softmax" : "softmax";
  const Value& input = call.input(0);
  const bool is_one_axis = call.opset() >= 13;
  const int axis = checked_axis(name, call.integer("axis", is_one_axis ? -1 : 1), input.shape);
  return {call.apply(
      name, lower::Softmax{AxisList::of(name, is_one_axis ? Dims{axis} : axes_from(axis, input)), TakeLog}, {input})};
}

Values batch_norm(const Call& call) {
  if (call.integer("training_mode", 0) != 0 || call.has_output(1)) fail<Unsupported>("training_mode");
  if (call.integer("spatial", 1) != 1) fail<Unsupported>("spatial = 0");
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
  const Value mean = call.reduce(Statistic::mean, wide, axes_from(axis, input), true);
  const Value centred = call.map("subtract", {wide, mean});
  const Value variance =
      call.reduce(Statistic::mean, call.map("multiply", {centred, centred}), axes_from(axis, input), true);
  return {result, mean, call.map("reciprocal", {call.map("sqrt", {call.map("add", {variance, SymScalar{epsilon}})})})};
}

Values rms_norm(const Call& call) {
  const Value& input = call.input(0);
  const int axis = checked_axis("rms_norm", call.integer("axis", -1), input.shape);
  const lower::Normalize op{static_cast<std::int8_t>(input.rank() - axis), false, true, false};
  const Value result = call.apply("rms_norm", op, {input, call.input(1)}, {call.real("epsilon", 1e-5)});
  return {call.cast(result, call.input(1).dtype)};
}

/// The weight and the bias have one value for each channel, or in opset 18 one for each group.
Values group_norm_of(const Call& call, std::string_view name, SymInt groups) {
  const Value& input = call.input(0);
  if (input.rank() < 2 || groups < 1 || input.shape[1] % groups != 0)
    fail("{} can't be split into {} groups", input.shape, groups);
  SymDims shape = input.shape;
  shape[1] /= groups;
  shape.insert(1, groups);
  const auto parameter = [&](std::size_t index) {
    SymDims along = SymDims::filled(shape.size() - 1, 1);
    along[0] = groups;
    along[1] = -1;
    return call.reshape(call.input(index), along);
  };
  const lower::Normalize op{static_cast<std::int8_t>(shape.size() - 2), true, true, true};
  const Values inputs{call.reshape(input, shape), parameter(1), parameter(2)};
  return {call.reshape(call.apply(name, op, inputs, {call.real("epsilon", 1e-5)}), input.shape)};
}

constexpr std::string_view reduce_attributes = "axes keepdims noop_with_empty_axes";

constexpr auto reduction_table = std::to_array<Operator>({
    {"ArgMax", "axis keepdims select_last_index", argmax},
    {"BatchNormalization", "epsilon momentum spatial training_mode", batch_norm},
    {"GlobalAveragePool", "", global_pool<Statistic::mean>},
    {"GlobalMaxPool", "", global_pool<Statistic::max>},
    {"GroupNormalization", "epsilon num_groups stash_type",
     [](const Call& c) { return group_norm_of(c, "group_norm", c.integer("num_groups")); }},
    {"InstanceNormalization", "epsilon",
     [](const Call& c) { return group_norm_of(c, "instance_norm", element_count(c.input(1).shape)); }},
    {"LayerNormalization", "axis epsilon stash_type", layer_norm},
    {"LogSoftmax", "axis", softmax<true>},
    {"ReduceL2", reduce_attributes, reduce_l2},
    {"ReduceMax", reduce_attributes, reduce_input<Statistic::max>},
    {"ReduceMean", reduce_attributes, reduce_input<Statistic::mean>},
    {"ReduceMin", reduce_attributes, reduce_input<Statistic::min>},
    {"ReduceSum", reduce_attributes, reduce_input<Statistic::sum>},
    {"RMSNormalization", "axis epsilon stash_type", rms_norm},
    {"Softmax", "axis", softmax<false>},
});

}  // namespace

std::span<const Operator> reduction_operators() { return reduction_table; }

}  // namespace baton::onnx

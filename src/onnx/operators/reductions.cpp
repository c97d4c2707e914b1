// ONNX's reductions and softmaxes.
#include <algorithm>
#include <limits>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/reduction.hpp"

namespace baton::onnx {
namespace {

using lower::AxisList;
using lower::Statistic;

/// The max or min over an empty axis: the lowest or highest value of the dtype, in the shape of `zeros`.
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

/// The axes that the node reduces. There are none only for a scalar, or under `noop_with_empty_axes`.
Dims reduced_axes(const Call& call) {
  const Dims axes{call.integers("axes", 1).value_or(std::vector<int64_t>{})};
  return axes.empty() && !call.flag("noop_with_empty_axes") ? trailing_axes(0, call.input(0)) : axes;
}

Value reduce(const Call& call, Statistic statistic, const Value& input, bool always_keeps_axes = false) {
  const Dims axes = reduced_axes(call);
  if (axes.empty()) return input;
  const bool keepdims = always_keeps_axes || call.flag("keepdims", true);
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

/// The input in a floating compute type.
Value real_input(const Call& call) {
  const Value& input = call.input(0);
  return is_floating(input.dtype) ? call.widen(input) : call.cast(input, DType::f64);
}

Values like_input(const Call& call, const Value& result) { return {call.cast(result, call.input(0).dtype)}; }

Value sum_of_squares(const Call& call, const Value& x) {
  return reduce(call, Statistic::sum, call.map("multiply", {x, x}));
}

Values reduce_l1(const Call& call) { return {reduce(call, Statistic::sum, call.map("abs", {call.input(0)}))}; }

Values reduce_l2(const Call& call) {
  return like_input(call, call.map("sqrt", {sum_of_squares(call, real_input(call))}));
}

Values reduce_sum_square(const Call& call) { return like_input(call, sum_of_squares(call, call.widen(call.input(0)))); }

Values reduce_log_sum(const Call& call) {
  return like_input(call, call.map("log", {reduce(call, Statistic::sum, real_input(call))}));
}

/// Subtracting the max keeps `exp` from overflowing. An infinite max is not subtracted, since that would give NaN.
Values reduce_log_sum_exp(const Call& call) {
  const Value x = real_input(call);
  const Value shift = call.formula("finite", {reduce(call, Statistic::max, x, true)}, x.dtype, [](Exprs top) {
    return select(expr::is_infinite(top[0]), expr::zero_like(top[0]), top[0]);
  });
  const Value sums = reduce(call, Statistic::sum, call.map("exp", {call.map("subtract", {x, shift})}));
  return like_input(call, call.map("add", {call.map("log", {sums}), call.reshape(shift, sums.shape)}));
}

/// A Reduce can't multiply. So each step multiplies the two halves of the axis, which is linear work in all.
Value product_along(const Call& call, Value value, int axis) {
  const auto padded_with_ones = [&](const Value& part, SymInt length) {
    lower::Pad op;
    op.after[axis] = length - part.shape[axis];
    return is_zero(op.after[axis]) ? part : call.apply("pad", op, {part, call.number(1, part.dtype)});
  };
  if (value.shape[axis] == 0) return padded_with_ones(value, 1);
  while (value.shape[axis] > 1) {
    const SymInt half = ceil_div(value.shape[axis], 2);
    const Value upper = padded_with_ones(call.slice(value, axis, half, value.shape[axis]), half);
    value = call.map("multiply", {call.slice(value, axis, 0, half), upper});
  }
  return call.slice(value, axis, 0, 1);
}

Values reduce_product(const Call& call) {
  Dims axes = reduced_axes(call);
  for (int64_t& axis : axes) axis = checked_axis("product", axis, call.input(0).shape);
  std::ranges::sort(axes, std::greater{});
  if (std::ranges::adjacent_find(axes) != axes.end()) fail("axes names an axis twice");
  Value value = call.widen(call.input(0));
  for (const int64_t axis : axes) {
    value = product_along(call, value, static_cast<int>(axis));
    if (!call.flag("keepdims", true)) value = call.select(value, axis, 0);
  }
  return like_input(call, value);
}

template <Statistic Kind>
Values global_pool(const Call& call) {
  const Value& input = call.input(0);
  if (input.rank() < 3) fail("the input is {}, but needs a batch, a channel and a spatial axis", input.shape);
  return {call.reduce(Kind, input, trailing_axes(2, input), true)};
}

Values global_lp_pool(const Call& call) {
  const auto p = static_cast<double>(call.integer("p", 2));
  if (p < 1) fail("p is {}, but must be at least 1", p);
  const Value powers = call.map("pow", {call.map("abs", {real_input(call)}), SymScalar{p}});
  const Value sums = global_pool<Statistic::sum>(call.with_inputs({powers})).front();
  return like_input(call, call.map("pow", {sums, SymScalar{1 / p}}));
}

template <Statistic Kind>
Values position_of_extreme(const Call& call) {
  const Value& input = call.input(0);
  const int axis = checked_axis(to_string(Kind), call.integer("axis", 0), input.shape);
  const bool keepdims = call.integer("keepdims", 1) != 0;
  // An argmax over an empty axis is an error, unless the result is empty too. A sum gives that empty result.
  if (std::ranges::count(input.shape, SymInt{0}) > 1)
    return {call.cast(call.reduce(Statistic::sum, input, Dims{axis}, keepdims), DType::i64)};
  if (call.integer("select_last_index", 0) == 0) return {call.reduce(Kind, input, Dims{axis}, keepdims)};
  const Value reversed = call.builder().view(input, views::slice(axis, std::nullopt, std::nullopt, -1));
  return {call.map("subtract", {SymScalar{input.shape[axis] - 1}, call.reduce(Kind, reversed, Dims{axis}, keepdims)})};
}

/// As with Softmax, before opset 13 a row spans every axis from `axis` on.
Values hardmax(const Call& call) {
  const Value& input = call.input(0);
  const bool is_one_axis = call.opset() >= 13;
  const int axis = checked_axis("hardmax", call.integer("axis", is_one_axis ? -1 : 1), input.shape);
  SymDims shape = is_one_axis ? input.shape : input.shape.slice(0, axis);
  if (!is_one_axis) shape.push_back(element_count(input.shape.slice(axis, input.rank())));
  if (shape[axis] == 0) return {input};
  const Value first_max = call.reduce(Statistic::argmax, call.reshape(input, shape), Dims{axis}, true);
  return like_input(call, call.reshape(call.map("equal", {first_max, call.indices_along(shape, axis)}), input.shape));
}

/// Before opset 13, a row spans every axis from `axis` on.
template <bool TakeLog>
Values softmax(const Call& call) {
  const std::string_view name = TakeLog ? "log_softmax" : "softmax";
  const Value& input = call.input(0);
  const bool is_one_axis = call.opset() >= 13;
  const int axis = checked_axis(name, call.integer("axis", is_one_axis ? -1 : 1), input.shape);
  return {call.apply(name,
                     lower::Softmax{AxisList::of(name, is_one_axis ? Dims{axis} : trailing_axes(axis, input)), TakeLog},
                     {input})};
}

constexpr std::string_view reduce_attributes = "axes keepdims noop_with_empty_axes";

constexpr auto reduction_table = std::to_array<Operator>({
    {"ArgMax", "axis keepdims select_last_index", position_of_extreme<Statistic::argmax>},
    {"ArgMin", "axis keepdims select_last_index", position_of_extreme<Statistic::argmin>},
    {"GlobalAveragePool", "", global_pool<Statistic::mean>},
    {"GlobalLpPool", "p", global_lp_pool},
    {"GlobalMaxPool", "", global_pool<Statistic::max>},
    {"Hardmax", "axis", hardmax},
    {"LogSoftmax", "axis", softmax<true>},
    {"ReduceL1", reduce_attributes, reduce_l1},
    {"ReduceL2", reduce_attributes, reduce_l2},
    {"ReduceLogSum", reduce_attributes, reduce_log_sum},
    {"ReduceLogSumExp", reduce_attributes, reduce_log_sum_exp},
    {"ReduceMax", reduce_attributes, reduce_input<Statistic::max>},
    {"ReduceMean", reduce_attributes, reduce_input<Statistic::mean>},
    {"ReduceMin", reduce_attributes, reduce_input<Statistic::min>},
    {"ReduceProd", reduce_attributes, reduce_product},
    {"ReduceSum", reduce_attributes, reduce_input<Statistic::sum>},
    {"ReduceSumSquare", reduce_attributes, reduce_sum_square},
    {"Softmax", "axis", softmax<false>},
});

}  // namespace

std::span<const Operator> reduction_operators() { return reduction_table; }

}  // namespace baton::onnx

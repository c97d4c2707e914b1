#include "problem/lower/reduction.hpp"

#include <algorithm>
#include <bitset>

#include "core/text.hpp"
#include "problem/slots.hpp"
#include "problem/softmax.hpp"

namespace baton::lower {
namespace {

using AxisSet = std::bitset<max_rank>;

AxisSet checked_axes(std::string_view op, const AxisList& list, const SymDims& shape) {
  AxisSet set;
  for (int axis = 0; axis < shape.size() && list.count < 0; ++axis) set.set(axis);
  for (int entry = 0; entry < list.count; ++entry) {
    const int axis = checked_axis(op, list.axes[entry], shape);
    if (set[axis]) fail("{}: axis {} is given twice", op, axis);
    set.set(axis);
  }
  return set;
}

/// A Reduce under construction, whose axes are those of `order` with the reduced ones moved to the end.
class ReduceBuilder {
 public:
  ReduceBuilder(const SymOperand& input, AxisSet reduced, const Dims& order) : input_(input), order_(order) {
    std::ranges::stable_partition(order_, [&](int64_t axis) { return !reduced[axis]; });
    lowered.problem.shape = permuted(input.shape, order_);
    lowered.problem.kind = Reduce{.axes = static_cast<int>(reduced.count())};
    x = add_input(lowered.problem, with_axes(input, order_));
  }

  Expr reduce(Combine combine, const Expr& value) {
    std::vector<Reduction>& reductions = std::get<Reduce>(lowered.problem.kind).reductions;
    reductions.push_back({combine, value});
    return Expr::result(static_cast<int>(reductions.size()) - 1, reductions.back().dtype());
  }

  SymInt reduced_count() const { return lowered.problem.as<Reduce>()->row_length(lowered.problem.shape); }

  /// The count of reduced elements, as an argument in `slot`, so that one kernel serves every size.
  Expr count_in(int slot) {
    lowered.scalars.emplace_back(reduced_count());
    return Expr::scalar(slot, x.dtype());
  }

  /// The deviations from the row's mean. A variance needs its own pass over these, since E[x²] - E[x]² suffers
  /// catastrophic cancellation. Subtracting a rounded mean leaves an error of an ulp in a constant row, which a small
  /// epsilon would magnify. Centring again removes it.
  Expr centred(const Expr& count) {
    const auto without_mean = [&](const Expr& value) { return value - reduce(Combine::sum, value) / count; };
    return without_mean(without_mean(x));
  }

  Expr add_parameter(std::string_view op, std::string_view name, const SymOperand& parameter) {
    const std::optional<SymLayout> layout = broadcast_to(parameter, input_.shape);
    if (!layout) fail("{}: {} is {}, but input is {}", op, name, parameter.shape, input_.shape);
    return add_broadcast_input(lowered.problem, with_axes(viewed(parameter, *layout), order_), input_.dtype);
  }

  SymLowered finish_like_input(const Expr& value) {
    lowered.set_result(value, input_.dtype, input_.shape, memory_order(input_), order_);
    return std::move(lowered);
  }

  SymLowered finish_reduced(const Expr& value, DType dtype, AxisSet reduced, bool keepdims) {
    SymDims shape;
    Dims result_axis_of = identity_axes(input_.rank());
    for (int axis = 0; axis < input_.rank(); ++axis) {
      result_axis_of[axis] = reduced[axis] ? -1 : shape.size();
      if (keepdims || !reduced[axis]) shape.push_back(reduced[axis] ? 1 : input_.shape[axis]);
    }
    lowered.set_result(value, dtype, shape, identity_axes(shape.size()), permuted(result_axis_of, order_));
    return std::move(lowered);
  }

  SymLowered lowered;
  Expr x;

 private:
  const SymOperand& input_;
  Dims order_;
};

}  // namespace

std::string_view to_string(Statistic statistic) {
  static constexpr std::array<std::string_view, 6> names{"sum", "mean", "max", "min", "argmax", "argmin"};
  return names.at(static_cast<int>(statistic));
}

AxisList AxisList::of(std::string_view op, const Dims& axes) {
  AxisList list{.count = 0};
  for (const int64_t axis : axes) {
    if (axis < -max_rank || axis >= max_rank) fail("{}: axis {} is out of range", op, axis);
    list.axes[list.count++] = static_cast<std::int8_t>(axis);
  }
  return list;
}

SymLowered ReduceAxes::lower(SymOperands operands) const {
  const std::string_view op = to_string(statistic);
  const SymOperand& input = operands[0];
  const AxisSet reduced = checked_axes(op, axes, input.shape);
  const bool gives_position = statistic == Statistic::argmax || statistic == Statistic::argmin;
  ReduceBuilder builder{input, reduced, gives_position ? identity_axes(input.rank()) : memory_order(input)};
  const Expr& x = builder.x;

  if (statistic == Statistic::sum) {
    const DType dtype = is_floating(input.dtype) || input.dtype == DType::u64 ? input.dtype : DType::i64;
    return builder.finish_reduced(builder.reduce(Combine::sum, promoted(x, dtype)), dtype, reduced, keepdims);
  }
  if (statistic == Statistic::mean) {
    require_floating(op, input.dtype);
    return builder.finish_reduced(builder.reduce(Combine::sum, x) / builder.count_in(0), input.dtype, reduced,
                                  keepdims);
  }
  if (builder.reduced_count() == 0) fail("{}: there are no elements to choose from: the shape is {}", op, input.shape);
  const Expr number = input.dtype == DType::boolean ? cast(x, DType::i32) : ordered(x);
  if (gives_position) {
    // `-1 - x` reverses the order of integers, where `-x` can overflow.
    const Expr reversed = is_floating(input.dtype) ? -number : -number - 1;
    const Expr position = builder.reduce(Combine::argmax, statistic == Statistic::argmax ? number : reversed);
    return builder.finish_reduced(position, DType::i64, reduced, keepdims);
  }
  const Combine combine = statistic == Statistic::max ? Combine::max : Combine::min;
  return builder.finish_reduced(unordered(builder.reduce(combine, number), input.dtype), input.dtype, reduced,
                                keepdims);
}

SymLowered Variance::lower(SymOperands operands) const {
  const std::string_view op = takes_root ? "std" : "var";
  const SymOperand& input = operands[0];
  require_floating(op, input.dtype);
  const AxisSet reduced = checked_axes(op, axes, input.shape);
  ReduceBuilder builder{input, reduced, memory_order(input)};
  const Expr count = builder.count_in(1);
  const Expr centred = builder.centred(count);
  const Expr freedom = call(Op::maximum, {count - Expr::scalar(0, input.dtype), constant_like(count, 0)});
  const Expr variance = builder.reduce(Combine::sum, centred * centred) / freedom;
  return builder.finish_reduced(takes_root ? call(Op::sqrt, {variance}) : variance, input.dtype, reduced, keepdims);
}

SymLowered Softmax::lower(SymOperands operands) const {
  const std::string_view op = take_log ? "log_softmax" : "softmax";
  const SymOperand& input = operands[0];
  require_floating(op, input.dtype);
  ReduceBuilder builder{input, checked_axes(op, axes, input.shape), memory_order(input)};
  const SoftmaxTerms terms{builder.x};
  if (!take_log) {
    for (const auto& [combine, value] : terms.reductions) builder.reduce(combine, value);
    return builder.finish_like_input(terms.weight());
  }
  // The largest term of the sum is exp(0) = 1, which would absorb tiny terms. So sum the others apart, and use log1p.
  const Expr zero = constant_like(terms.top, 0);
  const Expr one = constant_like(terms.top, 1);
  builder.reduce(Combine::max, builder.x);
  // Under a maximum that is not finite, some `shifted` is NaN, and so is the rest.
  const Expr is_greatest = call(Op::equal, {terms.shifted, zero});
  const Expr rest = builder.reduce(Combine::sum, select(is_greatest, zero, terms.reductions[1].value));
  const Expr ties = builder.reduce(Combine::sum, select(is_greatest, one, zero)) - 1;
  return builder.finish_like_input(terms.shifted - call(Op::log1p, {rest + ties}));
}

SymLowered Normalize::lower(SymOperands operands) const {
  const std::string_view op = centres ? "layer_norm" : "rms_norm";
  const SymOperand& input = operands[0];
  require_floating(op, input.dtype);
  AxisSet reduced;
  for (int64_t axis = -axis_count; axis < 0; ++axis) reduced.set(checked_axis(op, axis, input.shape));

  ReduceBuilder builder{input, reduced, memory_order(input)};
  const Expr count = builder.count_in(1);
  const Expr centred = centres ? builder.centred(count) : builder.x;
  const Expr variance = builder.reduce(Combine::sum, centred * centred) / count;
  Expr value = centred * (constant_like(count, 1) / call(Op::sqrt, {variance + Expr::scalar(0, input.dtype)}));
  if (has_weight) value = value * builder.add_parameter(op, "weight", operands[1]);
  if (has_bias) value = value + builder.add_parameter(op, "bias", operands.back());
  return builder.finish_like_input(value);
}

}  // namespace baton::lower

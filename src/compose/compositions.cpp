#include "compose/compositions.hpp"

#include <algorithm>
#include <cmath>

#include "core/numbers.hpp"
#include "core/text.hpp"

namespace baton::compose {

SymInt range_length(const SymScalar& start, const SymScalar& stop, const Scalar& step) {
  if (step.real() == 0) fail("a range with a step of 0 has no end");
  if (start.dtype() != DType::f64) {
    const SymInt distance = step.integer() < 0 ? start.word() - stop.word() : stop.word() - start.word();
    const SymInt stride = step.integer() < 0 ? -SymInt{step.integer()} : step.integer();
    return distance <= 0 ? 0 : ((distance - 1) / stride) + 1;
  }
  const auto length = [by = step.real()](int64_t from, int64_t to) {
    const double first = SymScalar::from_word(from, DType::f64).real();
    const double last = SymScalar::from_word(to, DType::f64).real();
    const double count = std::max(std::ceil((last - first) / by), 0.0);
    if (!(count < 0x1p53)) fail("from {} to {} by {} has no end", first, last, by);
    return static_cast<int64_t>(count);
  };
  return SymInt::opaque(formatted("range by {}", step.real()), length, start.word(), stop.word());
}

Value arange(const Composer& steps, const SymScalar& start, const SymScalar& stop, const Scalar& step, DType dtype) {
  return steps.apply("arange", lower::Arange{range_length(start, stop, step), dtype}, {}, {start, step});
}

Value pad(const Composer& steps, Value data, lower::Pad op, const Value& filling, Cropping cropping) {
  const bool is_constant = op.mode == lower::Pad::Mode::constant;
  const auto is_nothing = [](SymInt side) { return is_zero(side); };
  for (int axis = 0; axis < data.rank(); ++axis) {
    SymInt& before = op.before[axis];
    SymInt& after = op.after[axis];
    if (is_nothing(before) && is_nothing(after)) continue;
    if (checked_add(checked_add(before, after), data.shape[axis]) < 0)
      fail("the pads cut more from axis {} than {} has", axis, data.shape);
    if (is_constant || cropping == Cropping::last) continue;
    const SymInt stop = std::max<SymInt>(data.shape[axis] + std::min<SymInt>(after, 0), 0);
    data = steps.slice(data, axis, checked_multiply(std::min<SymInt>(before, 0), -1), stop);
    before = std::max<SymInt>(before, 0);
    after = std::max<SymInt>(after, 0);
  }
  if (std::ranges::all_of(op.before, is_nothing) && std::ranges::all_of(op.after, is_nothing)) return data;
  return steps.apply("pad", op, is_constant ? Values{data, filling} : Values{data});
}

// It compares ranges and not a Map's own indices, so that the passes can recognise a band mask.
Value triangle(const Composer& steps, const Value& input, const Value& diagonal, bool is_upper) {
  if (input.rank() < 2) fail("the input is {}, but needs two axes", input.shape);
  const Value offsets =
      steps.map("subtract", {steps.count_to(input.shape.back()), steps.indices_along(input.shape, input.rank() - 2)});
  const Value is_kept = steps.map(is_upper ? "greater_equal" : "less_equal", {offsets, diagonal});
  return steps.map("where", {is_kept, input, steps.number(0, input.dtype)});
}

Values top_k(const Composer& steps, const Value& input, const lower::Argsort& order) {
  const Value positions = steps.apply("topk", order, {input});
  return {steps.prepare("gather", lower::Unchecked{lower::GatherElements{order.axis}}, {input, positions}), positions};
}

Value scatter_mean(const Composer& steps, Values operands, const std::function<Value(const Values&)>& add) {
  const DType dtype = operands[0].dtype;
  const DType type = is_floating(dtype) ? compute_type(dtype) : (dtype == DType::u64 ? dtype : DType::i64);
  for (const int i : {0, 1}) operands[i] = steps.cast(operands[i], type);
  const Value sums = add(operands);
  for (const int i : {0, 1}) operands[i] = steps.broadcast(steps.number(1, type), operands[i].shape);
  return steps.cast(steps.map(is_floating(type) ? "divide" : "floor_divide", {sums, add(operands)}), dtype);
}

Value group_norm(const Composer& steps, std::string_view name, const Value& input, SymInt groups, const Value& weight,
                 const Value& bias, double epsilon) {
  if (input.rank() < 2 || groups < 1 || input.shape[1] % groups != 0)
    fail("{} can't be split into {} groups", input.shape, groups);
  require_floating(name, input.dtype);
  SymDims shape = input.shape;
  shape[1] /= groups;
  shape.insert(1, groups);
  SymDims parameter_shape = SymDims::filled(shape.size() - 1, 1);
  parameter_shape[0] = groups;
  parameter_shape[1] = -1;
  Values operands{steps.reshape(input, shape)};
  for (const Value& parameter : {weight, bias}) {
    if (parameter.is_present()) operands.push_back(steps.reshape(parameter, parameter_shape));
  }
  const lower::Normalize op{static_cast<std::int8_t>(shape.size() - 2), true, weight.is_present(), bias.is_present()};
  return steps.reshape(steps.apply(name, op, operands, {epsilon}), input.shape);
}

Values in_groups(const Composer& steps, Values operands) {
  const int rank = std::max(operands[0].rank(), operands[1].rank());
  const SymInt heads = operands[0].shape[operands[0].rank() - 3];
  const SymInt key_heads = operands[1].shape[operands[1].rank() - 3];
  const SymInt groups = is_one(key_heads) ? operands[2].shape[operands[2].rank() - 3] : key_heads;
  if (groups == 0 || heads == 0 || heads % groups != 0) fail("{} heads can't share {} of keys", heads, groups);
  for (Value& operand : operands) {
    SymDims shape = operand.shape;
    while (shape.size() < rank) shape.insert(0, 1);
    const int axis = shape.size() - 3;
    const bool is_mask = &operand - operands.data() >= 3;
    if (!is_one(shape[axis]) && shape[axis] != heads && shape[axis] != 1 && (is_mask || shape[axis] != groups))
      fail("{} is {}, which does not fit {} heads in {} groups", is_mask ? "the mask" : "value", operand.shape, heads,
           groups);
    shape.insert(axis + 1, !is_one(shape[axis]) && shape[axis] == heads ? heads / groups : 1);
    shape[axis] /= shape[axis + 1];
    operand = steps.reshape(operand, shape);
  }
  return operands;
}

}  // namespace baton::compose

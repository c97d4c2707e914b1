// ONNX operators that pick, pad or mask by position.
#include "problem/lower/indexing.hpp"

#include <algorithm>

#include "compose/compositions.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "graph/ir/shape_values.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"

namespace baton::onnx {
namespace {

using lower::Pad;

Values gather(const Call& call) {
  const Value& data = call.input(0);
  const int axis = checked_axis("gather", call.integer("axis", 0), data.shape);
  const std::optional<SymScalar> single = is_integer(call.input(1).dtype) ? call.known_number(1) : std::nullopt;
  if (!single) return {call.apply("gather", lower::Gather{axis}, {data, call.input(1)})};
  lower::check_index("gather", single->word(), data.shape[axis]);
  const SymInt index = single->word() + (single->word() < 0 ? data.shape[axis] : 0);
  SymDims picked = data.shape;
  picked.erase(axis);
  for (int i = 0; i < call.input(1).rank(); ++i) picked.insert(axis, 1);
  return {call.reshape(call.builder().view(data, views::select(axis, index)), picked)};
}

Values gather_elements(const Call& call) {
  return {call.apply("gather", lower::GatherElements{call.integer("axis", 0)}, {call.input(0), call.input(1)})};
}

Values gather_nd(const Call& call) {
  const Value& tuples = call.input(1);
  Values operands{call.input(0)};
  if (tuples.rank() == 0 || tuples.shape.back() < 1 || tuples.shape.back() > operands[0].rank())
    fail("the indices are {}, whose last axis must count some of the axes of {}", tuples.shape, operands[0].shape);
  for (int64_t i = 0; i < tuples.shape.back(); ++i)
    operands.push_back(call.reshape(call.slice(tuples, -1, i, i + 1), tuples.shape.slice(0, tuples.rank() - 1)));
  return {call.apply("gather", lower::GatherSlices{call.integer("batch_dims", 0)}, operands)};
}

Values pad(const Call& call) {
  const Value& data = call.input(0);
  const Dims axes = axes_or_all("pad", call.integers("axes", 3), data.shape);
  const std::vector<SymInt> pads = call.sizes("pads", 1).value_or(std::vector<SymInt>{});
  if (pads.size() != 2 * axes.size()) fail("there are {} pads for {} axes", pads.size(), axes.size());
  Pad op{.mode = static_cast<Pad::Mode>(call.choice("mode", {"constant", "edge", "reflect", "wrap"}))};
  for (int i = 0; i < axes.size(); ++i) {
    op.before[axes[i]] = pads[i];
    op.after[axes[i]] = pads[i + axes.size()];
  }
  if (op.mode != Pad::Mode::constant) return {compose::pad(call, data, op, {})};
  const Value filling =
      call.has_input(2) ? call.reshape(call.input(2), {}) : call.number(call.real("value", 0), data.dtype);
  return {compose::pad(call, data, op, filling)};
}

Values triangle(const Call& call) {
  const Value diagonal = call.has_input(1) ? call.reshape(call.input(1), {}) : call.number(0, DType::i64);
  return {compose::triangle(call, call.input(0), diagonal, call.flag("upper", true))};
}

/// A negative index counts from the end, and one that is out of range gives a row of off values.
Values one_hot(const Call& call) {
  const std::vector<SymScalar> given = call.known_elements(1);
  if (given.size() != 1 || element_count(call.input(2).shape) != 2) fail("it needs one depth and two values");
  const SymInt depth = converted(given.front(), DType::i64).word();
  if (depth < 1) fail("the depth is {}", depth);
  const int64_t place = call.integer("axis", -1);
  const Value indices = call.unsqueeze(call.cast(call.input(0), DType::i64), place);
  SymDims shape = indices.shape;
  const int axis = checked_axis("one_hot", place, shape);
  shape[axis] = depth;
  const Value classes = call.indices_along(shape, axis);
  const Value from_end = call.map("subtract", {classes, SymScalar{depth}});
  const Value is_hot =
      call.map("logical_or", {call.map("equal", {indices, classes}), call.map("equal", {indices, from_end})});
  const Value values = call.reshape(call.input(2), {2});
  return {call.map("where", {is_hot, call.select(values, 0, 1), call.select(values, 0, 0)})};
}

Values eye_like(const Call& call) {
  const SymDims& shape = call.input(0).shape;
  if (shape.size() != 2) fail("the input is {}, but must be a matrix", shape);
  const Value diagonal = call.map("subtract", {call.indices_along(shape, 1), call.indices_along(shape, 0)});
  return {call.cast(call.map("equal", {diagonal, SymScalar{call.integer("k", 0)}}),
                    call.dtype("dtype", call.input(0).dtype))};
}

Values reverse_sequence(const Call& call) {
  const Value& input = call.input(0);
  const int batch = checked_axis("reverse_sequence", call.integer("batch_axis", 1), input.shape);
  const int time = checked_axis("reverse_sequence", call.integer("time_axis", 0), input.shape);
  if (batch == time) fail("batch_axis and time_axis are both {}", time);
  SymDims along_batch = SymDims::filled(input.rank(), 1);
  along_batch[batch] = input.shape[batch];
  const Value sources = call.formula(
      "reverse_sequence", {call.indices_along(input.shape, time), call.reshape(call.input(1), along_batch)}, DType::i64,
      [](Exprs x) { return select(expr::less(x[0], x[1]), x[1] - x[0] - 1, x[0]); });
  return {call.apply("gather", lower::GatherElements{time}, {input, call.broadcast(sources, input.shape)})};
}

/// Where the difference in size is odd, the end of the axis gains or loses the extra element.
Values center_crop_pad(const Call& call) {
  const Value& input = call.input(0);
  const Dims axes = axes_or_all("center_crop_pad", call.integers("axes"), input.shape);
  const std::vector<SymInt> sizes = call.known_sizes(1);
  if (sizes.size() != axes.size()) fail("there are {} sizes for {} axes", sizes.size(), axes.size());
  Pad op;
  for (int i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0) fail("a size is {}", sizes[i]);
    const int axis = static_cast<int>(axes[i]);
    const SymInt growth = sizes[i] - input.shape[axis];
    op.before[axis] = (maximum(growth, 0) / 2) - (maximum(-growth, 0) / 2);
    op.after[axis] = growth - op.before[axis];
  }
  return {call.apply("pad", op, {input, call.number(0, input.dtype)})};
}

constexpr auto indexing_table = std::to_array<Operator>({
    {"CenterCropPad", "axes", center_crop_pad},
    {"EyeLike", "dtype k", eye_like},
    {"Gather", "axis", gather},
    {"GatherElements", "axis", gather_elements},
    {"GatherND", "batch_dims", gather_nd},
    {"OneHot", "axis", one_hot},
    {"Pad", "mode=constant|edge|reflect|wrap pads value", pad},
    {"ReverseSequence", "batch_axis time_axis", reverse_sequence},
    {"Trilu", "upper", triangle},
});

}  // namespace

std::span<const Operator> indexing_operators() { return indexing_table; }

}  // namespace baton::onnx

#include "problem/lower/indexing.hpp"

#include <algorithm>
#include <limits>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton::lower {
namespace {

Expr is_negative(const Expr& index) { return call(Op::less, {index, constant_like(index, 0)}); }

/// Adds the indices `index_tensor`, the op's next operand, as an input with a range check. Returns them with negative
/// ones counted from the end of an axis of `extent`.
Expr add_index_input(SymLowered& lowered, const SymOperand& index_tensor, SymInt extent) {
  if (!is_integer(index_tensor.dtype))
    fail<InvalidType>("gather: the indices are {}, but must be integers", index_tensor.dtype);
  if (!is_zero(element_count(index_tensor.shape)))
    lowered.index_checks.push_back({static_cast<int>(lowered.problem.inputs.size()), extent});
  const Expr index = add_broadcast_input(lowered.problem, index_tensor, DType::i64);
  return select(is_negative(index), index + add_extent(lowered, extent), index);
}

void finish(SymLowered& lowered, const Expr& value, DType dtype, const Dims& order) {
  lowered.set_result(value, dtype, lowered.problem.shape, order, identity_axes(order.size()));
}

void finish_gather(SymLowered& lowered, std::vector<Expr> indices) {
  const DType dtype = lowered.problem.inputs.front().dtype;
  finish(lowered, Expr::load(0, dtype, std::move(indices)), dtype, identity_axes(lowered.problem.shape.size()));
}

/// `is_narrow` says that the padding is shorter than the axis, so that one reflection is enough.
Expr padded_position(Pad::Mode mode, const Expr& position, const Expr& extent, bool is_narrow) {
  const Expr last = extent - 1;
  if (mode == Pad::Mode::edge) return call(Op::minimum, {call(Op::maximum, {position, constant_like(last, 0)}), last});
  if (mode == Pad::Mode::wrap) return call(Op::remainder, {call(Op::remainder, {position, extent}) + extent, extent});
  const Expr distance = call(Op::abs, {position});
  return last - call(Op::abs, {last - (is_narrow ? distance : call(Op::remainder, {distance, last * 2}))});
}

/// A Pad that repeats or reflects once, along one axis, in the form of a Concat of three parts. A long signal is then
/// copied, where otherwise each of its elements would have an index to compute.
Expr padded_in_parts(Pad::Mode mode, std::vector<Expr> indices, int axis, const Expr& extent, DType dtype) {
  const Expr position = indices[axis];
  const auto at = [&](const Expr& index) {
    indices[axis] = index;
    return Expr::load(0, dtype, indices);
  };
  const Expr zero = constant_like(position, 0);
  const Expr last = extent - 1;
  const bool reflects = mode == Pad::Mode::reflect;
  const Expr before = at(reflects ? zero - position : zero);
  const Expr after = at(reflects ? (last * 2) - position : last);
  return select(is_negative(position - extent), select(is_negative(position), before, at(position)), after);
}

}  // namespace

std::vector<Expr> own_indices(int rank) {
  std::vector<Expr> indices;
  indices.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) indices.push_back(Expr::index(axis));
  return indices;
}

Expr add_extent(SymLowered& lowered, SymInt extent) {
  lowered.scalars.emplace_back(extent);
  return Expr::scalar(static_cast<int>(lowered.scalars.size()) - 1, DType::i64);
}

Expr add_size(SymLowered& lowered, SymInt size) {
  const std::optional<int64_t> number = size.fixed();
  return number ? Expr::constant(*number, DType::i64) : add_extent(lowered, size);
}

SymLowered Arange::lower(SymOperands /*operands*/) const {
  SymLowered lowered{.problem = {.shape = {count}}};
  finish(lowered, Expr::scalar(0, dtype) + (promoted(Expr::index(0), dtype) * Expr::scalar(1, dtype)), dtype, {0});
  return lowered;
}

SymLowered Fill::lower(SymOperands /*operands*/) const {
  SymLowered lowered{.problem = {.shape = {count}}};
  finish(lowered, Expr::scalar(0, dtype), dtype, {0});
  return lowered;
}

SymLowered SliceScatter::lower(SymOperands operands) const {
  const SymOperand& data = operands[0];
  const SymOperand& part = operands[1];
  const int along = checked_axis("slice_scatter", axis, data.shape);
  SymLowered lowered{.problem = {.shape = data.shape}};
  const Expr old_value = add_input(lowered.problem, data);
  add_input(lowered.problem, part);
  std::vector<Expr> indices = own_indices(data.rank());
  const Expr distance = indices[along] - add_extent(lowered, first);
  const Expr place = step == 1 ? distance : distance / step;
  Expr is_kept =
      call(Op::logical_or, {is_negative(place), call(Op::less_equal, {add_extent(lowered, part.shape[along]), place})});
  if (step != 1)
    is_kept = call(Op::logical_or, {is_kept, call(Op::logical_not, {call(Op::equal, {place * step, distance})})});
  indices[along] = place;
  finish(lowered, select(is_kept, old_value, Expr::load(1, part.dtype, std::move(indices))), data.dtype,
         memory_order(data));
  return lowered;
}

SymLowered Concat::lower(SymOperands operands) const {
  const SymOperand& first = operands.front();
  const int along = checked_axis("concat", axis, first.shape);
  SymLowered lowered{.problem = {.shape = first.shape}};
  SymDims& shape = lowered.problem.shape;
  shape[along] = 0;
  std::optional<Expr> value;
  const SymOperand* largest = &first;
  for (const SymOperand& part : operands) {
    SymDims rest = part.shape;
    if (part.rank() == first.rank()) rest[along] = shape[along];
    if (rest != shape) fail("concat: {} and {} differ along another axis than {}", first.shape, part.shape, along);
    if (part.dtype != first.dtype) fail<InvalidType>("concat: the parts are {} and {}", first.dtype, part.dtype);
    if (typical(part.shape[along]) > typical(largest->shape[along])) largest = &part;
    const int slot = add_input(lowered.problem, part).slot();
    std::vector<Expr> indices = own_indices(first.rank());
    if (value) indices[along] = indices[along] - add_extent(lowered, shape[along]);
    const Expr is_earlier = is_negative(indices[along]);
    const Expr element = Expr::load(slot, part.dtype, std::move(indices));
    value = value ? select(is_earlier, *value, element) : element;
    shape[along] = checked_add(shape[along], part.shape[along]);
  }
  finish(lowered, value.value(), first.dtype, memory_order(*largest));
  return lowered;
}

SymLowered Gather::lower(SymOperands operands) const {
  const SymOperand& data = operands[0];
  const SymOperand& index_tensor = operands[1];
  const int along = checked_axis("gather", axis, data.shape);
  SymLowered lowered{.problem = {.shape = data.shape}};
  SymProblem& problem = lowered.problem;
  problem.shape.erase(along);
  Dims index_axes = Dims::filled(problem.shape.size(), -1);
  for (int i = 0; i < index_tensor.rank(); ++i) {
    problem.shape.insert(along + i, index_tensor.shape[i]);
    index_axes.insert(along + i, i);
  }
  add_input(problem, data);
  std::vector<Expr> indices = own_indices(problem.shape.size());
  const auto place = indices.erase(indices.begin() + along, indices.begin() + along + index_tensor.rank());
  indices.insert(place, add_index_input(lowered, with_axes(index_tensor, index_axes), data.shape[along]));
  finish_gather(lowered, std::move(indices));
  return lowered;
}

SymLowered GatherElements::lower(SymOperands operands) const {
  const SymOperand& data = operands[0];
  const SymOperand& index_tensor = operands[1];
  const int along = checked_axis("gather", axis, data.shape);
  SymDims others = index_tensor.shape;
  if (index_tensor.rank() == data.rank()) others[along] = 0;
  if (!std::ranges::equal(others, data.shape, std::less_equal{}))
    fail("gather: the indices are {}, which does not fit into the data, {}", index_tensor.shape, data.shape);
  SymLowered lowered{.problem = {.shape = index_tensor.shape, .inputs = {data}}};
  std::vector<Expr> indices = own_indices(data.rank());
  indices[along] = add_index_input(lowered, index_tensor, data.shape[along]);
  finish_gather(lowered, std::move(indices));
  return lowered;
}

SymLowered GatherSlices::lower(SymOperands operands) const {
  const SymOperand& data = operands[0];
  const SymDims& places = operands.back().shape;
  const int batch = static_cast<int>(std::clamp<int64_t>(batch_axes, 0, max_rank));
  const int kept = batch + static_cast<int>(operands.size()) - 1;
  if (batch != batch_axes || kept > data.rank() || batch > places.size() ||
      places.slice(0, batch) != data.shape.slice(0, batch)) {
    fail("gather: {} lists of indices, each {}, don't fit {} with {} batch axes", kept - batch, places, data.shape,
         batch_axes);
  }
  SymLowered lowered{.problem = {.shape = places, .inputs = {data}}};
  Dims index_axes = identity_axes(places.size());
  for (const SymInt extent : data.shape.slice(kept, data.rank())) {
    lowered.problem.shape.push_back(extent);
    index_axes.push_back(-1);
  }
  std::vector<Expr> indices = own_indices(batch);
  for (const SymOperand& index_tensor : operands.subspan(1))
    indices.push_back(
        add_index_input(lowered, with_axes(index_tensor, index_axes), data.shape[static_cast<int>(indices.size())]));
  for (int axis = places.size(); axis < index_axes.size(); ++axis) indices.push_back(Expr::index(axis));
  finish_gather(lowered, std::move(indices));
  return lowered;
}

void assume_indices_are_natural(SymProblem& gather, int slot) {
  rewrite_values(gather, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() != Op::select || node.arguments()[0].op() != Op::less) return std::nullopt;
    const Expr& index = node.arguments()[2];
    const Expr& read = index.op() == Op::cast ? index.arguments().front() : index;
    const std::vector<Expr>& compared = node.arguments()[0].arguments();
    const bool wraps = read.op() == Op::read && read.slot() == slot && compared[0].identity() == index.identity() &&
                       compared[1].op() == Op::constant && compared[1].term().value.integer() == 0;
    return wraps ? std::optional{index} : std::nullopt;
  });
}

SymLowered WorstIndex::lower(SymOperands operands) const {
  const SymOperand& index_tensor = operands[0];
  SymLowered lowered{.problem = {.shape = index_tensor.shape}};
  Expr index = add_broadcast_input(lowered.problem, index_tensor, DType::i64);
  // A u64 with its top bit set is too large, and does not count from the end.
  if (index_tensor.dtype == DType::u64) {
    index = cast(index, DType::i64);
    index = select(is_negative(index), constant_like(index, std::numeric_limits<int64_t>::max()), index);
  }
  lowered.problem.kind = Reduce{index_tensor.rank(), {{Combine::max, index}, {Combine::min, index}}};
  const Expr greatest = Expr::result(0, DType::i64);
  const Expr worst =
      select(call(Op::less, {greatest, add_extent(lowered, extent)}), Expr::result(1, DType::i64), greatest);
  lowered.set_result(worst, DType::i64, {}, {}, Dims::filled(index_tensor.rank(), -1));
  return lowered;
}

void check_index(std::string_view op, SymInt index, SymInt extent) {
  if (index < -extent || index >= extent)
    fail("{}: index {} is out of range for an axis of size {}", op, index, extent);
}

SymLowered Pad::lower(SymOperands operands) const {
  const SymOperand& data = operands[0];
  SymLowered lowered{.problem = {.shape = data.shape, .inputs = {data}}};
  std::vector<Expr> indices = own_indices(data.rank());
  std::vector<Expr> conditions;
  const auto is_padded = [&](int64_t axis) { return !is_zero(before[axis]) || !is_zero(after[axis]); };
  const bool has_one_axis = std::ranges::count_if(identity_axes(data.rank()), is_padded) == 1;
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (!is_padded(axis)) continue;
    if (data.shape[axis] == 0 && mode != Mode::constant)
      fail("pad: axis {} of {} has nothing to repeat", axis, data.shape);
    lowered.problem.shape[axis] = checked_add(data.shape[axis], checked_add(before[axis], after[axis]));
    const Expr extent = add_extent(lowered, data.shape[axis]);
    Expr& index = indices[axis];
    index = index - add_size(lowered, before[axis]);
    conditions.push_back(call(Op::logical_or, {is_negative(index), call(Op::less_equal, {extent, index})}));
    const bool is_narrow = known_at_most(maximum(before[axis], after[axis]) + 1, data.shape[axis]);
    if (has_one_axis && (mode == Mode::edge || (mode == Mode::reflect && is_narrow))) {
      finish(lowered, padded_in_parts(mode, indices, axis, extent, data.dtype), data.dtype, memory_order(data));
      return lowered;
    }
    if (mode != Mode::constant) index = padded_position(mode, index, extent, is_narrow);
  }
  Expr value = Expr::load(0, data.dtype, std::move(indices));
  if (mode == Mode::constant) {
    const Expr filling = add_broadcast_input(lowered.problem, operands[1], data.dtype);
    for (const Expr& is_outside : conditions) value = select(is_outside, filling, value);
  }
  finish(lowered, value, data.dtype, memory_order(data));
  return lowered;
}

}  // namespace baton::lower

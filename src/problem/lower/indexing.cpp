#include "problem/lower/indexing.hpp"

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton::lower {
namespace {

std::vector<Expr> own_indices(int rank) {
  std::vector<Expr> indices;
  indices.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) indices.push_back(Expr::index(axis));
  return indices;
}

Expr from_the_end_if_negative(const Expr& index, const Expr& extent) {
  return select(call(Op::less, {index, constant_like(index, 0)}), index + extent, index);
}

/// An extent as a scalar argument, so that a new size needs no new kernel.
Expr add_extent(Lowered& lowered, int64_t extent) {
  lowered.scalars.emplace_back(extent);
  return Expr::scalar(static_cast<int>(lowered.scalars.size()) - 1, DType::i64);
}

void finish(Lowered& lowered, const Expr& value, DType dtype, const Dims& order) {
  lowered.set_result(value, dtype, lowered.problem.shape, order, identity_axes(order.size()));
}

}  // namespace

Lowered Arange::lower(Operands /*operands*/) const {
  Lowered lowered{.problem = {.shape = {count}}};
  finish(lowered, Expr::scalar(0, dtype) + (promoted(Expr::index(0), dtype) * Expr::scalar(1, dtype)), dtype, {0});
  return lowered;
}

Lowered Concat::lower(Operands operands) const {
  const Operand& first = operands.front();
  const int along = checked_axis("concat", axis, first.shape);
  Lowered lowered{.problem = {.shape = first.shape}};
  Dims& shape = lowered.problem.shape;
  shape[along] = 0;
  std::optional<Expr> value;
  const Operand* largest = &first;
  for (const Operand& part : operands) {
    Dims rest = part.shape;
    if (part.rank() == first.rank()) rest[along] = shape[along];
    if (rest != shape) fail("concat: {} and {} differ along another axis than {}", first.shape, part.shape, along);
    if (part.dtype != first.dtype) fail<InvalidType>("concat: the parts are {} and {}", first.dtype, part.dtype);
    if (part.shape[along] > largest->shape[along]) largest = &part;
    const int slot = add_input(lowered.problem, part).slot();
    std::vector<Expr> indices = own_indices(first.rank());
    if (value) indices[along] = indices[along] - add_extent(lowered, shape[along]);
    const Expr is_earlier = call(Op::less, {indices[along], constant_like(indices[along], 0)});
    const Expr element = Expr::load(slot, part.dtype, std::move(indices));
    value = value ? select(is_earlier, *value, element) : element;
    shape[along] = checked_add(shape[along], part.shape[along]);
  }
  finish(lowered, value.value(), first.dtype, memory_order(*largest));
  return lowered;
}

Lowered Gather::lower(Operands operands) const {
  const Operand& data = operands[0];
  const Operand& picks = operands[1];
  if (!is_integer(picks.dtype)) fail<InvalidType>("gather: the indices are {}, but must be integers", picks.dtype);
  const int along = checked_axis("gather", axis, data.shape);
  Lowered lowered{.problem = {.shape = data.shape}};
  Problem& problem = lowered.problem;
  problem.shape.erase(along);
  Dims pick_axes = Dims::filled(problem.shape.size(), -1);
  for (int i = 0; i < picks.rank(); ++i) {
    problem.shape.insert(along + i, picks.shape[i]);
    pick_axes.insert(along + i, i);
  }
  add_input(problem, data);
  const Expr pick = add_broadcast_input(problem, with_axes(picks, pick_axes), DType::i64);
  std::vector<Expr> indices = own_indices(problem.shape.size());
  const auto place = indices.erase(indices.begin() + along, indices.begin() + along + picks.rank());
  indices.insert(place, from_the_end_if_negative(pick, add_extent(lowered, data.shape[along])));
  finish(lowered, Expr::load(0, data.dtype, std::move(indices)), data.dtype, identity_axes(problem.shape.size()));
  return lowered;
}

}  // namespace baton::lower

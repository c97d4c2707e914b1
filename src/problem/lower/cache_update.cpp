#include "problem/lower/cache_update.hpp"

#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/slots.hpp"

namespace baton::lower {

SymLowered CacheUpdate::lower(SymOperands operands) const {
  const auto& [cache, update, starts] = std::tie(operands[0], operands[1], operands[2]);
  SymLowered lowered{.problem = {.shape = update.shape}};
  SymProblem& problem = lowered.problem;
  problem.shape[axis] = length;
  std::vector<Expr> indices = own_indices(update.rank());
  const Expr old = Expr::load(add_input(problem, cache).slot(), cache.dtype, indices);
  const int update_slot = add_input(problem, update).slot();
  Dims along_batch = Dims::filled(update.rank(), -1);
  along_batch[0] = 0;
  Expr& position = indices[axis];
  position = position - add_broadcast_input(problem, with_axes(starts, along_batch), DType::i64);
  if (is_circular) position = expr::modulo(position, add_extent(lowered, length));
  const Expr is_new =
      expr::both(expr::less(-1, position), expr::less(position, add_extent(lowered, update.shape[axis])));
  const Dims axes = identity_axes(update.rank());
  lowered.set_result(select(is_new, Expr::load(update_slot, update.dtype, indices), old), update.dtype, problem.shape,
                     axes, axes);
  return lowered;
}

std::optional<CacheUpdate> CacheUpdate::of(const SymProblem& problem) {
  std::optional<CacheUpdate> op;
  if (problem.inputs.size() != 3) return op;
  for_each_node(problem.outputs.front().value, [&](const Expr& node) {
    if (node.op() != Op::load || node.slot() != 1) return;
    for (int axis = 0; axis < problem.shape.size(); ++axis) {
      const Expr& position = node.arguments()[axis];
      if (position.op() != Op::index) op = CacheUpdate{axis, problem.shape[axis], contains(position, Op::multiply)};
    }
  });
  return op;
}

}  // namespace baton::lower

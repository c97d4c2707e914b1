// Exporters write a cyclic shift, such as Swin's, as two slices and a Concat for each axis. A Concat loads its parts
// from memory, so each takes a kernel, and so does a copy in front of it. This pass turns such a Concat into one load
// with a wrapped index, and takes in the roll or the copy that it reads.
//
// The trap is that a load outside its input gives 0, which would be lost when two are merged. A roll's indices never
// leave its input.
#include "graph/passes/passes.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// Rewrites `concat(x[k:], x[:k])` as a load of `x`, and returns whether the step was one.
bool rewrite_as_roll(Step& step) {
  if (!step.is<Map>() || step.ops.size() != 1 || step.ops.front() != "concat" || step.inputs.size() != 2) return false;
  const SymOperand tail = step.problem.inputs[0];
  const SymOperand head = step.problem.inputs[1];
  const Ref start = step.inputs[1];
  const SymDims& shape = step.problem.shape;
  int axis = 0;
  while (axis < shape.size() && known_equal(head.shape[axis], shape[axis])) ++axis;
  if (axis == shape.size()) return false;
  // A slice of one element may have lost its stride.
  const SymOperand whole = viewed(head, {shape, is_one(head.shape[axis]) ? tail.strides : head.strides});
  const Ref rest{start.array, start.offset + (head.shape[axis] * whole.strides[axis] * size_of(head.dtype))};
  const auto is_slice = [&](const SymOperand& part) {
    return same_elements(part, SymLayout{part.shape, whole.strides});
  };
  if (step.inputs[0] != rest || !is_slice(head) || !is_slice(tail)) return false;

  step.inputs = {start};
  step.problem.inputs = {whole};
  step.scalars.clear();
  std::vector<Expr> indices = lower::own_indices(shape.size());
  const Expr wrapped = indices[axis] - step.scalar(tail.shape[axis], DType::i64);
  const Expr is_in_tail = call(Op::less, {wrapped, constant_like(wrapped, 0)});
  indices[axis] = select(is_in_tail, wrapped + step.scalar(shape[axis], DType::i64), wrapped);
  step.problem.outputs.front().value = Expr::load(0, whole.dtype, std::move(indices));
  step.ops = {"roll"};
  return true;
}

/// The position in `stored`, a dense layout, of the element at `indices` of `seen`. Each axis of `seen` must run
/// through whole axes of `stored`, of which all but the outermost have fixed extents.
std::optional<std::vector<Expr>> unflattened(const std::vector<Expr>& indices, const SymLayout& seen,
                                             const SymLayout& stored) {
  if (!known_equal(element_count(seen.shape), element_count(stored.shape))) return std::nullopt;
  std::vector<Expr> position(stored.rank(), Expr::constant(0, DType::i64));
  for (int axis = 0; axis < seen.rank(); ++axis) {
    Expr rest = indices[axis];
    for (SymInt covered = 1; !known_equal(covered, seen.shape[axis]);) {
      int next = 0;
      while (next < stored.rank() &&
             (is_one(stored.shape[next]) || !known_equal(stored.strides[next], seen.strides[axis] * covered)))
        ++next;
      if (next == stored.rank()) return std::nullopt;
      covered *= stored.shape[next];
      position[next] = rest;
      if (known_equal(covered, seen.shape[axis])) break;
      const int64_t extent = stored.shape[next].fixed().value_or(0);
      if (extent == 0) return std::nullopt;
      rest = rest / extent;
      position[next] = position[next] - (rest * extent);
    }
  }
  return position;
}

/// Makes the roll read what `writer` reads, if that is a roll or a copy.
bool absorb(Step& roll, const Step& writer) {
  const auto& [moved, stored, overwrites] = writer.problem.outputs.front();
  const bool is_roll = writer.ops.back() == "roll";
  if ((!is_roll && moved.op() != Op::read) || moved.dtype() != stored.dtype || !is_dense(roll.problem.inputs.front()) ||
      roll.scalars.size() + writer.scalars.size() > max_scalars) {
    return false;
  }
  Expr& value = roll.problem.outputs.front().value;
  const auto position = unflattened(value.arguments(), roll.problem.inputs.front(), stored);
  if (!position) return false;
  const Replacer replace = [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::index) return (*position)[node.slot()];
    if (node.op() == Op::scalar) return roll.scalar(writer.scalars[node.slot()], node.dtype());
    return std::nullopt;
  };
  value = is_roll ? rewrite(moved, replace) : Expr::load(0, moved.dtype(), *position);
  roll.inputs = {writer.inputs[moved.slot()]};
  roll.problem.inputs = {writer.problem.inputs[moved.slot()]};
  roll.ops.insert(roll.ops.begin(), writer.ops.begin(), writer.ops.end());
  roll.nodes.insert(roll.nodes.begin(), writer.nodes.begin(), writer.nodes.end());
  return true;
}

}  // namespace

int merge_rolls(Program& program) {
  const Usage usage{program};
  std::vector<bool> is_gone(program.steps.size());
  int count = 0;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    Step& step = program.steps[number];
    if (!usage.is_movable(step) || !rewrite_as_roll(step)) continue;
    ++count;
    const Ref source = step.inputs.front();
    const int writer = usage.writer(source);
    const auto is_this_step = [&](int reader) { return reader == number; };
    if (writer < 0 || !is_zero(source.offset) || !std::ranges::all_of(usage.readers(source), is_this_step)) continue;
    const Step& before = program.steps[writer];
    is_gone[writer] = before.is<Map>() && program.writes_one_temporary(before) && usage.is_movable(before) &&
                      before.policy.empty() && absorb(step, before);
  }
  program.erase_steps(is_gone);
  return count;
}

}  // namespace baton

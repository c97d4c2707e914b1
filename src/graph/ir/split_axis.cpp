#include "graph/ir/split_axis.hpp"

#include "problem/slots.hpp"

namespace baton {
namespace {

void split_extent(SymDims& shape, AxisSplit split) {
  shape[split.axis] /= split.inner;
  shape.insert(split.axis + 1, split.inner);
}

void split_layout(SymLayout& layout, AxisSplit split) {
  split_extent(layout.shape, split);
  layout.strides.insert(split.axis, layout.strides[split.axis] * split.inner);
}

}  // namespace

std::vector<AxisSplit> merged_axes_of(const SymLayout& reader, const SymLayout& writer) {
  std::vector<AxisSplit> splits;
  for (int axis = 0; axis < reader.rank(); ++axis) {
    for (int inner = 0; inner < writer.rank(); ++inner) {
      if (is_one(writer.shape[inner]) || is_zero(reader.strides[axis])) continue;
      // The reader's steps to the end of the writer's axis.
      const auto steps = exact_quotient(writer.shape[inner] * writer.strides[inner], reader.strides[axis]);
      const int64_t extent = steps ? steps->fixed().value_or(1) : 1;
      if (extent <= 1) continue;
      const std::optional<SymInt> outer = exact_quotient(reader.shape[axis], extent);
      if (outer && !is_one(*outer)) splits.push_back({axis, extent});
    }
  }
  return splits;
}

bool split_axis(Step& step, AxisSplit split) {
  SymProblem& problem = step.problem;
  const bool is_batch_axis = step.is<SymAttention>() && split.axis < problem.shape.size() - 2;
  const bool is_kept_axis = step.is<Reduce>() && split.axis < problem.shape.size() - problem.as<Reduce>()->axes;
  if ((!step.is<Map>() && !is_batch_axis && !is_kept_axis) || problem.shape.size() == max_rank) return false;
  split_extent(problem.shape, split);
  for (SymSource* source : sources_of(problem)) split_extent(source->shape, split);
  for (int slot = 0; slot < std::ssize(problem.inputs); ++slot) {
    if (!is_loaded(problem, slot)) split_layout(problem.inputs[slot], split);
  }
  for (SymOutput& output : problem.outputs) split_layout(output.operand, split);
  rewrite_values(problem, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() != Op::index || node.slot() < split.axis) return std::nullopt;
    const Expr next = Expr::index(node.slot() + 1);
    return node.slot() == split.axis ? (node * split.inner) + next : next;
  });
  return true;
}

}  // namespace baton

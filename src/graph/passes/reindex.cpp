#include "graph/passes/reindex.hpp"

#include <algorithm>

#include "problem/lower/lowered.hpp"

namespace baton {
namespace {

/// A run of the home's axes that is one axis both in the array and in the carried layout.
struct Run {
  int64_t extent;
  int64_t array_stride;
  int64_t carried_stride;
  int64_t lowest = 0;  ///< The positions along it that the visitor reaches.
  int64_t highest = 0;
};

/// Innermost first.
std::vector<Run> runs_of(const Layout& home, const Layout& layout) {
  std::vector<Run> runs;
  const Dims order = memory_order(home);
  for (int i = order.size() - 1; i >= 0; --i) {
    const int axis = static_cast<int>(order[i]);
    if (home.shape[axis] == 1) continue;
    if (!runs.empty() && layout.strides[axis] == runs.back().carried_stride * runs.back().extent) {
      runs.back().extent *= home.shape[axis];
    } else {
      runs.push_back({home.shape[axis], home.strides[axis], layout.strides[axis]});
    }
  }
  return runs;
}

}  // namespace

std::optional<Viewed> Reindexing::carry(const Layout& layout) const {
  if (offset == 0 && same_elements(home, visitor)) return Viewed{layout};
  if (element_count(home.shape) == 0 || element_count(visitor.shape) == 0) return std::nullopt;
  std::vector<Run> runs = runs_of(home, layout);
  Viewed carried{.layout = {visitor.shape, Dims::filled(visitor.rank(), 0)}};
  for (Run& run : runs) {
    run.lowest = run.highest = offset / run.array_stride % run.extent;
    carried.offset += run.lowest * run.carried_stride;
  }
  for (int axis = 0; axis < visitor.rank(); ++axis) {
    const int64_t stride = visitor.strides[axis];
    if (stride == 0 || visitor.shape[axis] == 1) continue;
    const auto run =
        std::ranges::find_if(runs, [&](const Run& r) { return std::abs(stride) < r.array_stride * r.extent; });
    if (run == runs.end() || stride % run->array_stride != 0) return std::nullopt;
    const int64_t step = stride / run->array_stride;
    (step < 0 ? run->lowest : run->highest) += step * (visitor.shape[axis] - 1);
    if (run->lowest < 0 || run->highest >= run->extent) return std::nullopt;
    carried.layout.strides[axis] = step * run->carried_stride;
  }
  return carried;
}

std::optional<Expr> Reindexing::carry_index(int axis) const {
  Layout counter{home.shape, Dims::filled(home.rank(), 0)};
  counter.strides[axis] = 1;
  const std::optional<Viewed> carried = carry(counter);
  if (!carried) return std::nullopt;
  std::optional<Expr> sum;
  if (carried->offset != 0) sum = Expr::constant(carried->offset, DType::i64);
  for (int along = 0; along < visitor.rank(); ++along) {
    const int64_t stride = carried->layout.strides[along];
    if (stride == 0) continue;
    const Expr term = stride == 1 ? Expr::index(along) : Expr::index(along) * stride;
    sum = sum ? *sum + term : term;
  }
  return sum.value_or(Expr::constant(0, DType::i64));
}

bool Reindexing::is_one_to_one() const {
  return offset == 0 && element_count(visitor.shape) == element_count(home.shape) && is_dense(visitor);
}

bool redirect_readers(Program& program, const Usage& usage, const Step& writer, Ref ref, const Operand& operand,
                      const ViewTest& accepts) {
  struct Change {
    Step* reader;
    int slot;
    Viewed view;
  };
  std::vector<Change> changes;
  const Operand& stored = writer.problem.outputs.front().operand;
  const int64_t size = size_of(stored.dtype);
  for (const int number : usage.readers(writer.outputs.front())) {
    Step& reader = program.steps[number];
    if (reader.command) return false;
    for (int slot = 0; slot < std::ssize(reader.inputs); ++slot) {
      if (reader.inputs[slot].array != writer.outputs.front().array) continue;
      const Operand& input = reader.problem.inputs[slot];
      const std::optional<Viewed> view = Reindexing{stored, input, reader.inputs[slot].offset / size}.carry(operand);
      if (!view || input.dtype != stored.dtype || !accepts(reader, slot, viewed(input, view->layout))) return false;
      changes.push_back({&reader, slot, *view});
    }
  }
  for (const auto& [reader, slot, view] : changes) {
    reader->inputs[slot] = {ref.array, ref.offset + (view.offset * size)};
    reader->problem.inputs[slot] = viewed(reader->problem.inputs[slot], view.layout);
  }
  return !changes.empty();
}

}  // namespace baton

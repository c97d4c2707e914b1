#include "graph/ir/reindex.hpp"

#include <algorithm>

#include "problem/lower/lowered.hpp"

namespace baton {
namespace {

/// A run of the writer's axes that is one axis both in the array and in the translated layout.
struct MergedAxis {
  SymInt extent;
  SymInt array_stride;
  SymInt carried_stride;
  SymInt lowest = 0;  ///< The positions along it that the reader reaches.
  SymInt highest = 0;
};

/// Outermost first. `writer` is dense in `order`.
std::vector<MergedAxis> merged_axes(const SymLayout& writer, const Dims& order, const SymLayout& layout) {
  std::vector<MergedAxis> axes;
  for (int i = order.size() - 1; i >= 0; --i) {
    const int axis = static_cast<int>(order[i]);
    if (is_one(writer.shape[axis])) continue;
    if (!axes.empty() && known_equal(layout.strides[axis], axes.back().carried_stride * axes.back().extent)) {
      axes.back().extent *= writer.shape[axis];
    } else {
      axes.push_back({writer.shape[axis], writer.strides[axis], layout.strides[axis]});
    }
  }
  std::ranges::reverse(axes);
  return axes;
}

/// `left < right`, with a guard only if it holds at typical sizes. Answering false is always safe, and a bound that
/// holds at typical sizes nearly always holds at all sizes.
bool is_below(SymInt left, SymInt right) { return typical(left) < typical(right) && left < right; }

}  // namespace

std::optional<Viewed> Reindexing::translate(const SymLayout& layout) const {
  if (is_zero(offset) && same_elements(writer, reader)) return Viewed{layout};
  if (is_zero(element_count(writer.shape)) || is_zero(element_count(reader.shape)) || !is_dense(writer))
    return std::nullopt;
  std::vector<MergedAxis> axes = merged_axes(writer, memory_order(writer), layout);
  Viewed translated{.layout = {reader.shape, SymDims::filled(reader.rank(), 0)}};
  // Any positions that add up to the offset will do, so long as the bounds below hold.
  SymInt rest = offset;
  for (MergedAxis& axis : axes) {
    axis.lowest = exact_quotient(rest, axis.array_stride).value_or(0);
    if (is_zero(axis.lowest) && typical(rest) >= typical(axis.array_stride)) axis.lowest = rest / axis.array_stride;
    axis.highest = axis.lowest;
    rest -= axis.lowest * axis.array_stride;
    translated.offset += axis.lowest * axis.carried_stride;
  }
  for (int along = 0; along < reader.rank(); ++along) {
    const SymInt stride = reader.strides[along];
    if (is_zero(stride) || is_one(reader.shape[along])) continue;
    const auto divides = [&](const MergedAxis& axis) { return exact_quotient(stride, axis.array_stride).has_value(); };
    const auto axis = std::ranges::find_if(axes, divides);
    if (axis == axes.end()) return std::nullopt;
    const SymInt step = stride / axis->array_stride;
    (step < 0 ? axis->lowest : axis->highest) += step * (reader.shape[along] - 1);
    translated.layout.strides[along] = step * axis->carried_stride;
  }
  const auto holds_reader = [](const MergedAxis& axis) {
    return is_below(-1, axis.lowest) && is_below(axis.highest, axis.extent);
  };
  return is_zero(rest) && std::ranges::all_of(axes, holds_reader) ? std::optional{translated} : std::nullopt;
}

std::optional<Expr> Reindexing::translate_index(int axis) const {
  SymLayout counter{writer.shape, SymDims::filled(writer.rank(), 0)};
  counter.strides[axis] = 1;
  const std::optional<Viewed> translated = translate(counter);
  if (!translated || !translated->offset.fixed() || !is_fixed(translated->layout.strides)) return std::nullopt;
  std::optional<Expr> sum;
  if (translated->offset != 0) sum = Expr::constant(translated->offset.pinned(), DType::i64);
  for (int along = 0; along < reader.rank(); ++along) {
    const int64_t stride = translated->layout.strides[along].pinned();
    if (stride == 0) continue;
    const Expr term = stride == 1 ? Expr::index(along) : Expr::index(along) * stride;
    sum = sum ? *sum + term : term;
  }
  return sum.value_or(Expr::constant(0, DType::i64));
}

bool Reindexing::is_one_to_one() const {
  return is_zero(offset) && known_equal(element_count(reader.shape), element_count(writer.shape)) && is_dense(reader);
}

std::optional<Dims> Reindexing::reader_axes() const {
  if (!is_one_to_one()) return std::nullopt;
  Dims axes = Dims::filled(writer.rank(), -1);
  for (int axis = 0; axis < writer.rank(); ++axis) {
    if (is_one(writer.shape[axis])) continue;
    for (int own = 0; own < reader.rank(); ++own) {
      if (known_equal(reader.shape[own], writer.shape[axis]) && known_equal(reader.strides[own], writer.strides[axis]))
        axes[axis] = own;
    }
    if (axes[axis] < 0) return std::nullopt;
  }
  return axes;
}

bool redirect_readers(Program& program, const Usage& usage, const Step& writer, Ref ref, const SymOperand& operand,
                      const ViewTest& accepts) {
  struct Change {
    Step* reader;
    int slot;
    Viewed view;
  };
  std::vector<Change> changes;
  const SymOperand& stored = writer.problem.outputs.front().operand;
  const int64_t size = size_of(stored.dtype);
  for (const int number : usage.readers(writer.outputs.front())) {
    Step& reader = program.steps[number];
    if (reader.command) return false;
    for (int slot = 0; slot < std::ssize(reader.inputs); ++slot) {
      if (reader.inputs[slot].array != writer.outputs.front().array) continue;
      const SymOperand& input = reader.problem.inputs[slot];
      const std::optional<Viewed> view =
          Reindexing{stored, input, reader.inputs[slot].offset / size}.translate(operand);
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

// Two steps can't fuse where one sees as a single axis what the other sees as several, unless strides can describe
// their operands either way. Window attention does that throughout: it adds a mask over [images, windows, heads] and
// takes the softmax over [images * windows, heads]. This pass splits the flattened axes, so that the fusion passes
// succeed when they run again. A split that leads to no fusion costs nothing, since `simplify` merges the axes again.
#include "graph/ir/reindex.hpp"
#include "graph/ir/split_axis.hpp"
#include "graph/passes/passes.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// Whether every operand of `map` has strides in the index space of `host`. The two share an array, which is operand
/// `map_slot` of one and `host_slot` of the other.
bool can_host(const Step& host, int host_slot, const Step& map, int map_slot) {
  const Reindexing reindexing{map.operand_at(map_slot), host.operand_at(host_slot)};
  for (int slot = 0; slot < map.operand_count(); ++slot) {
    const bool is_strided = slot >= std::ssize(map.inputs) || !is_loaded(map.problem, slot);
    if (is_strided && !reindexing.translate(map.operand_at(slot))) return false;
  }
  return true;
}

/// A load is slow in lines of a few elements, such as those of a pixel shuffle.
bool has_short_lines(const Step& step) {
  constexpr int64_t shortest_line = 8;
  const SymOperand& result = step.problem.outputs.front().operand;
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (is_one(result.strides[axis]) && !is_one(result.shape[axis])) return typical(result.shape[axis]) < shortest_line;
  }
  return false;
}

/// Splits axes of `host` until it can take `map` in. If that can't be done, it changes nothing and returns false.
bool unflatten(Step& host, int host_slot, const Step& map, int map_slot) {
  const SymOperand& finer = map.operand_at(map_slot);
  if (merged_axes_of(host.operand_at(host_slot), finer).empty() || can_host(host, host_slot, map, map_slot))
    return false;
  Step split = host;
  const auto try_split = [&](AxisSplit one) { return split_axis(split, one); };
  while (std::ranges::any_of(merged_axes_of(split.operand_at(host_slot), finer), try_split)) {
    if (!can_host(split, host_slot, map, map_slot)) continue;
    if (has_short_lines(split) && contains(all_values(split.problem), Op::load)) return false;
    host = std::move(split);
    return true;
  }
  return false;
}

}  // namespace

int unflatten_axes(Program& program) {
  const Usage usage{program};
  int count = 0;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    Step& reader = program.steps[number];
    if (!reader.is<Map>() && !reader.is<Reduce>()) continue;
    for (int slot = 0; slot < std::ssize(reader.inputs); ++slot) {
      const Ref ref = reader.inputs[slot];
      if (usage.writer(ref) < 0 || usage.readers(ref).front() != number) continue;
      Step& writer = program.steps[usage.writer(ref)];
      if (!program.writes_one_temporary(writer) || writer.command || is_loaded(reader.problem, slot)) continue;
      const int result = static_cast<int>(writer.inputs.size());
      const SymOperand& stored = writer.operand_at(result);
      if (!Reindexing{stored, reader.problem.inputs[slot], ref.offset}.is_one_to_one()) continue;
      // A Map is inlined into its reader, or else becomes the epilogue of the norm or softmax that it reads.
      const bool takes_epilogue = writer.is<Reduce>() && known_equal(stored.shape, writer.problem.shape) &&
                                  reader.is<Map>() && usage.readers(ref).size() == 1 &&
                                  std::ranges::all_of(all_values(reader.problem), is_pointwise);
      if (writer.is<Map>() ? unflatten(reader, slot, writer, result)
                           : takes_epilogue && unflatten(writer, result, reader, slot))
        ++count;
    }
  }
  return count;
}

}  // namespace baton

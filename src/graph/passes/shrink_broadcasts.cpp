// Exporters expand a padding mask to [queries, keys], though it depends only on the key. This pass makes such a Map
// compute one row, which its readers broadcast. It does the same where a rotary embedding has fused with the repeat of
// grouped keys.
#include <algorithm>
#include <cstring>

#include "graph/ir/reindex.hpp"
#include "graph/passes/passes.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// A constant has to be computed to be looked at, so large ones count as varying.
constexpr int64_t most_inspected_bytes = 64 << 10;

bool is_uniform(const Program& program, const Ref& ref, DType dtype) {
  if (!program.is_constant(ref) || program.array_of(ref).constant->size() > most_inspected_bytes) return false;
  const Buffer bytes = program.array_of(ref).constant->bytes();
  const int64_t size = size_of(dtype);
  return std::memcmp(bytes.host(), bytes.host() + size, bytes.size() - size) == 0;
}

/// The Map's shape, with 1 on the axes along which its result does not vary.
SymDims varying_shape(const Program& program, const Step& map) {
  SymDims shape = map.problem.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::vector<int> along;
    for (int slot = 0; slot < std::ssize(map.inputs); ++slot) {
      if (!is_zero(map.problem.inputs[slot].strides[axis])) along.push_back(slot);
    }
    const auto is_constant = [&](int slot) { return program.is_constant(map.inputs[slot]); };
    const auto is_alike = [&](int slot) {
      return is_uniform(program, map.inputs[slot], map.problem.inputs[slot].dtype);
    };
    if (!is_one(shape[axis]) && std::ranges::all_of(along, is_constant) && std::ranges::all_of(along, is_alike))
      shape[axis] = 1;
  }
  return shape;
}

/// A broadcast source would only be materialised again before its core runs. But an Attention's heads may share one.
bool takes_broadcast(const Step& reader, int slot, const SymOperand& view) {
  const bool is_source = std::ranges::any_of(sources_of(reader.problem), [&](const SymSource* source) {
    return std::ranges::count(inputs_used_by({&source->value, 1}), slot) > 0;
  });
  if (!is_source) return true;
  const auto is_repeated = [&](int axis) { return is_zero(view.strides[axis]) && !is_one(view.shape[axis]); };
  return reader.is<SymAttention>() && !is_repeated(view.rank() - 1) && !is_repeated(view.rank() - 2);
}

bool shrink(Program& program, const Usage& usage, Step& map) {
  SymOutput& output = map.problem.outputs.front();
  if (is_zero(element_count(map.problem.shape)) || !is_pointwise(output.value)) return false;
  const SymDims shape = varying_shape(program, map);
  if (known_equal(shape, map.problem.shape)) return false;
  const SymLayout shrunk = dense_in_order(shape, memory_order(output.operand));
  const Ref ref = map.outputs.front();
  const SymOperand spread = viewed(output.operand, broadcast_to(shrunk, map.problem.shape).value());
  if (!redirect_readers(program, usage, map, ref, spread, takes_broadcast)) return false;
  map.problem.shape = shape;
  for (SymOperand& input : map.problem.inputs) input.shape = shape;
  output.operand = viewed(output.operand, shrunk);
  program.arrays[ref.array].bytes = element_count(shape) * size_of(output.operand.dtype);
  return true;
}

}  // namespace

int shrink_broadcasts(Program& program) {
  const Usage usage{program};
  int count = 0;
  for (Step& step : program.steps) {
    if (!step.is<Map>() || !program.writes_one_temporary(step)) continue;
    count += shrink(program, usage, step) ? 1 : 0;
  }
  return count;
}

}  // namespace baton

#include "graph/state/batch_axes.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace baton {
namespace {

struct Batch {
  std::string name;
  int64_t extent = 0;
  bool is_free = false;
  bool is_leading = false;  ///< It is fixed, and the first axis of every input.
};

Extent declared(const StateSlot& slot, int axis) { return slot.port.has_rank ? slot.port.shape[axis] : Extent{""}; }

/// Of the linked tensors' free axes that don't grow, the first one whose name the most inputs have.
Batch find_free_batch(std::span<const StateSlot* const> slots, std::span<const Port> inputs, int64_t rows) {
  Batch batch{.extent = rows};
  int64_t most_inputs = -1;
  for (const StateSlot* slot : slots) {
    for (int axis = 0; slot->output && axis < slot->value->rank(); ++axis) {
      const Extent extent = declared(*slot, axis);
      if (extent.size >= 0 || axis == slot->growing_axis()) continue;
      const auto has_it = [&](const Port& port) { return std::ranges::count(port.shape, extent) > 0; };
      const int64_t count = extent.name.empty() ? 0 : std::ranges::count_if(inputs, has_it);
      if (count <= most_inputs) continue;
      most_inputs = count;
      batch = {extent.name, slot->value->shape()[axis], true};
    }
  }
  return batch;
}

/// Beside a fixed batch, a free axis that doesn't grow is the length of a preallocated or a cross-attention cache.
Batch find_batch(std::span<const StateSlot* const> slots, std::span<const Port> inputs, int64_t rows) {
  Batch batch = find_free_batch(slots, inputs, rows);
  const auto all_matrices = [&](const auto& holds) {
    return std::ranges::all_of(inputs, [&](const Port& port) { return port.shape.size() < 2 || holds(port); });
  };
  if (!all_matrices([&](const Port& port) { return port.shape.front().size == rows; })) return batch;
  const auto has_it = [&](const Port& port) { return std::ranges::count(port.shape, Extent{batch.name}) > 0; };
  if (!batch.name.empty() && all_matrices(has_it)) return batch;
  // A first axis of 1 may also be the time or the layers of an RNN.
  if (batch.is_free && (batch.name.empty() || rows == 1) && (rows > 1 || batch.extent > 1))
    fail("select: there is no telling whether the batch is the first axis, or a free one. Set the tensors instead");
  return {.extent = rows, .is_leading = true};
}

std::optional<int> batch_axis_of(const StateSlot& slot, const Batch& batch) {
  if (batch.is_leading && slot.port.shape.size() > 1) return 0;
  std::vector<int> as_long;
  for (int axis = 0; axis < slot.value->rank(); ++axis) {
    const Extent extent = declared(slot, axis);
    if (axis == slot.growing_axis() || (extent.size < 0) != batch.is_free) continue;
    if (!batch.name.empty() && extent.name == batch.name) return axis;
    if (slot.value->shape()[axis] == batch.extent) as_long.push_back(axis);
  }
  if (as_long.empty()) return std::nullopt;
  // A held tensor whose axis has another name may be as long as the batch by chance.
  const bool is_other_axis = !slot.output && !batch.name.empty() && !declared(slot, as_long.front()).name.empty();
  if (as_long.size() > 1 || is_other_axis)
    fail("select: there is no telling which axis of {} is a batch of {}. Set the tensors instead", slot.port,
         batch.extent);
  return as_long.front();
}

}  // namespace

std::vector<std::optional<int>> batch_axes_of(std::span<const StateSlot* const> slots, std::span<const Port> inputs,
                                              int64_t rows) {
  const Batch batch = find_batch(slots, inputs, rows);
  std::vector<std::optional<int>> axes;
  axes.reserve(slots.size());
  for (const StateSlot* slot : slots) axes.push_back(batch_axis_of(*slot, batch));
  if (!axes.empty() && std::ranges::none_of(axes, [](std::optional<int> axis) { return axis.has_value(); }))
    fail("select: no tensor of the state has a free batch, or a fixed one of {}", rows);
  return axes;
}

}  // namespace baton

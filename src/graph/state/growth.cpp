// Truncating is right only if every run since that length did nothing to the state but append. The engine says which
// tensors it left alone, and an append in place shows in the buffer. For a tensor that was copied there are only the
// shapes: it counts as appended to if it grew by as many positions as an input has, which a full window does not.
//
// The trap is a cross-attention cache. It starts empty like a window, but is filled once, and needs no truncating.
#include "graph/state/growth.hpp"

#include <algorithm>

#include "runtime/internal.hpp"

namespace baton {
namespace {

bool is_in_place(const SlotChange& change) {
  const Tensor& after = *change.after;
  if (after.buffer().size() > after.size() * size_of(after.dtype())) return true;
  // This append may have filled the buffer.
  return change.before != nullptr && change.before->size() > 0 && change.before->size() < after.size() &&
         Internal::address(*change.before) == Internal::address(after);
}

void note_growth(const SlotChange& change) {
  StateSlot& slot = *change.slot;
  if (change.after == nullptr) {
    if (change.before != nullptr && change.before->size() > 0) slot.grows &= slot.has_grown;
    return;
  }
  if (change.before == nullptr || change.before->rank() != change.after->rank()) return;
  const Dims& before = change.before->shape();
  const Dims& after = change.after->shape();
  const bool was_appended = is_in_place(change);
  if (before == after && change.after->size() > 0) slot.grows &= was_appended;
  const bool was_empty = element_count(before) == 0;
  for (int axis = 0; axis < before.size(); ++axis) {
    if (after[axis] <= before[axis] || (was_empty && before[axis] > 0)) continue;
    // An extent of 1 may only have been broadcast, and a cross-attention cache starts empty too.
    if (was_appended || (axis == slot.varying_axis && before[axis] > 1)) slot.grows = slot.has_grown = true;
    if (was_appended || was_empty) slot.varying_axis = axis;
  }
}

/// Whether an input has `count` positions. Its first axis is the batch, unless the positions come first in the state.
/// Beside a free axis, a fixed one holds a single token, or else features, whose number a window may equal by chance.
bool brings_positions(std::span<const OtherInput> inputs, int64_t count, int state_axis) {
  std::vector<int64_t> free;
  std::vector<int64_t> fixed;
  for (const auto& [port, value] : inputs) {
    if (value->dtype() == DType::boolean && value->size() == 1) continue;
    for (int axis = state_axis > 0 && value->rank() > 1 ? 1 : 0; axis < value->rank(); ++axis)
      (axis < std::ssize(port->shape) && port->shape[axis].size >= 0 ? fixed : free).push_back(value->shape()[axis]);
  }
  const auto has_it = [&](const std::vector<int64_t>& extents) { return std::ranges::count(extents, count) > 0; };
  return has_it(free) || (has_it(fixed) && (free.empty() || count == 1));
}

bool is_overwritten(const SlotChange& change, std::span<const OtherInput> others, int64_t length) {
  const StateSlot& slot = *change.slot;
  const bool was_empty = change.before == nullptr || change.before->size() == 0;
  if (change.after == nullptr || (was_empty && change.after->size() == 0)) return false;
  const int axis = slot.varying_axis.value_or(change.after->rank());
  if (axis >= change.after->rank() || (!was_empty && axis >= change.before->rank())) return true;
  if (slot.grows && is_in_place(change)) return false;
  const int64_t added = change.after->shape()[axis] - (was_empty ? 0 : change.before->shape()[axis]);
  if (added <= 0 || (!slot.grows && (!was_empty || added == length))) return true;
  return !brings_positions(others, added, axis);
}

}  // namespace

bool grows_by_name(const StateSlot& slot) { return slot.varying_axis && !slot.keeps_name(*slot.varying_axis); }

void note_changes(std::span<const SlotChange> changes, std::span<const OtherInput> others) {
  int64_t length = 0;
  for (const SlotChange& change : changes) {
    note_growth(change);
    const Tensor* const value = change.after != nullptr ? change.after : change.before;
    const std::optional<int> axis = change.slot->growing_axis();
    if (value != nullptr && axis && *axis < value->rank()) length = std::max(length, value->shape()[*axis]);
  }
  for (const SlotChange& change : changes) {
    if (is_overwritten(change, others, length)) change.slot->overwritten_at = length;
  }
}

}  // namespace baton

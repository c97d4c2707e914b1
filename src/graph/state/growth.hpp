// Learns from each run which tensors of a state grow, and which can't be truncated.
#pragma once

#include <span>

#include "graph/state/state_slot.hpp"

namespace baton {

/// What a run did to one linked tensor.
struct SlotChange {
  StateSlot* slot = nullptr;
  const Tensor* before = nullptr;  ///< Null for an optional input that was left out.
  const Tensor* after = nullptr;   ///< Null if the run left it as it was.
};

/// An input of a run that is not linked.
struct OtherInput {
  const Port* port = nullptr;
  const Tensor* value = nullptr;
};

/// The linked tensor grows, as far as the names of its axes tell.
bool grows_by_name(const StateSlot& slot);

/// Corrects the slots' growth, and notes which the run overwrote.
void note_changes(std::span<const SlotChange> changes, std::span<const OtherInput> others);

}  // namespace baton

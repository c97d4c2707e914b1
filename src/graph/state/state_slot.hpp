// One input that a state holds, or will hold after its first run.
#pragma once

#include "baton/graph.hpp"

namespace baton {

struct StateSlot {
  Port port;
  std::optional<Port> output;  ///< The one that is linked to it.
  std::optional<Tensor> value;
  std::optional<int> varying_axis;  ///< The one whose extent may change from run to run, such as a cache's length.
  bool grows = false;               ///< Along that axis, by the names at first, and then by the latest run.
  bool has_grown = false;           ///< Some run has appended to it.
  /// The state's length after the latest run that replaced what this held, as in an RNN's state or a full window.
  /// Truncating can't go back further.
  std::optional<int64_t> overwritten_at;
  /// Where the two ports were in the graph when the state was made. An edit, or a choice of outputs, may move them.
  int input_hint = 0;
  int output_hint = 0;

  /// What the linked output's name for an axis says of its extent. Without names, both are false.
  bool keeps_name(int axis) const { return is_named_twice(axis) && output->shape[axis] == port.shape[axis]; }
  bool changes_name(int axis) const { return is_named_twice(axis) && output->shape[axis] != port.shape[axis]; }
  std::optional<int> growing_axis() const { return grows ? varying_axis : std::nullopt; }

 private:
  bool is_named_twice(int axis) const {
    return axis < std::ssize(output->shape) && !output->shape[axis].name.empty() && !port.shape[axis].name.empty();
  }
};

}  // namespace baton

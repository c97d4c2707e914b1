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
  /// A run has replaced what it held, as in an RNN's state or a full window, so truncating can't take it back.
  bool is_overwritten = false;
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

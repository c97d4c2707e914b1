// Splits one axis of a step's index space in two, which lets it read a view that no single stride describes. For
// example, the heads of grouped-query attention become [groups, heads in a group], and the keys get a stride of 0 on
// the second.
#pragma once

#include "graph/ir/program.hpp"

namespace baton {

/// An axis of `reader` that runs through two axes of `writer`, which is a dense layout of the same array.
struct AxisSplit {
  int axis = 0;
  int64_t inner = 1;  ///< The extent of the inner of the two.
};
std::vector<AxisSplit> merged_axes_of(const SymLayout& reader, const SymLayout& writer);

/// Returns false, and changes nothing, unless the step is a Map, or the axis is a Reduce's kept one or an Attention's
/// batch axis.
bool split_axis(Step& step, AxisSplit split);

}  // namespace baton

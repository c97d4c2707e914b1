// Rewrites a traced program so that a linked output is stored in its input's buffer. See links.hpp.
#pragma once

#include "graph/engine/links.hpp"
#include "graph/ir/program.hpp"

namespace baton {

/// Where a run's journal has the rows of one cache that it overwrites. See journal.hpp.
struct JournalEntry {
  SymInt rows_offset = 0;
  SymInt saved_offset = 0;
  SymDims update_shape;
  int axis = 0;  ///< The axes up to this one count the rows.
};

/// An output that lies in its linked input's buffer: the input, perhaps with something appended or overwritten.
struct InPlaceOutput {
  int input = 0;
  int output = 0;
  std::optional<int> axis;  ///< Of the append.
  SymInt capacity = 0;
  std::optional<JournalEntry> journal;
};

/// Whether the step's first input is the whole of the graph's input `number`, which has the layout `input`.
bool reads_whole_input(const Program& program, const Step& step, int number, const SymOperand& input);

/// `capacities` has the extent of each link's Capacity. It runs before any pass. Throws NeedsCapacity if a link that
/// has no capacity could use it.
std::vector<InPlaceOutput> append_in_place(Program& program, std::span<const SymOperand> inputs,
                                           std::span<const Link> links, std::span<const SymInt> capacities);

}  // namespace baton

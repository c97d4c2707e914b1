// Cuts a graph down to the outputs that a run asks for.
#pragma once

#include "graph/recording/recorded_graph.hpp"

namespace baton {

/// The positions of the outputs with these names, in increasing order. Throws InvalidArgument for an unknown name.
std::vector<int> output_numbers(const RecordedGraph& graph, std::span<const std::string> names);

/// `graph` with only those outputs. Its nodes stay, since the passes remove the steps that nothing then needs.
RecordedGraph with_outputs(RecordedGraph graph, const std::vector<int>& numbers);

}  // namespace baton

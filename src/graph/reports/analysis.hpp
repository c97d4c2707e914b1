// Reports on a graph that is not built yet. They run the same passes as building does.
#pragma once

#include "graph/recording/recorded_graph.hpp"

namespace baton {

GraphAnalysis analyze(const RecordedGraph& list, const GraphOptions& options, const Device& device);
int64_t estimate_footprint(const RecordedGraph& list, const GraphOptions& options, const Device& device);
std::string draw(const RecordedGraph& list);

}  // namespace baton

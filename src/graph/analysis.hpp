// What can be said of a graph before it is built. It runs the very passes that building does.
#pragma once

#include "graph/nodes.hpp"

namespace baton {

GraphAnalysis analyze(const NodeList& list, const GraphOptions& options, const Device& device);
int64_t estimate_footprint(const NodeList& list, const GraphOptions& options, const Device& device);
std::string draw(const NodeList& list);

}  // namespace baton

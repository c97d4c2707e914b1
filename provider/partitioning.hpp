// Chooses the groups of nodes that Baton takes from a graph.
//
// ONNX Runtime makes one node of each group, so no path may leave a group and come back. Each node gets a stage: the
// greatest number of times that a path to it passes from Baton to ONNX Runtime. Baton's nodes of one stage are a group,
// and no choice has fewer.
#pragma once

#include "source_graph.hpp"

namespace baton::provider {

struct PartitioningRules {
  bool is_on_gpu = false;
  bool takes_all = false;  ///< Even partitions that are too small to gain.
  bool takes_control_flow = true;
};

struct Partitioning {
  std::vector<std::vector<const OrtNode*>> groups;
  std::vector<std::string> left;  ///< For each other node, its name and why ONNX Runtime keeps it.
};

Partitioning partition_graph(const SourceGraph& graph, const PartitioningRules& rules);

}  // namespace baton::provider

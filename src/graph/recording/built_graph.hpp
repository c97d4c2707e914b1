// BuiltGraph: a graph's Executable, and one more for each set of outputs that runs have chosen. All share the weights.
#pragma once

#include "graph/engine/compiled_graph.hpp"

namespace baton {

/// Any thread may call any function. Two threads may both make an Executable, and the first to finish wins.
class BuiltGraph {
 public:
  /// The options' tuning mode is set.
  BuiltGraph(const std::shared_ptr<const RecordedGraph>& graph, const Device& device, GraphOptions options,
             std::shared_ptr<RunLog> log);

  const std::shared_ptr<Executable>& whole() const { return whole_; }
  /// The one that computes only these outputs. Throws InvalidArgument for an unknown name.
  std::shared_ptr<Executable> for_outputs(std::span<const std::string> names);
  /// Sets the counts of compilations and binds, over all of them.
  void add_statistics(GraphStatistics& statistics) const;

 private:
  using Part = std::pair<std::vector<int>, std::shared_ptr<Executable>>;

  std::shared_ptr<Executable> make(const std::shared_ptr<const RecordedGraph>& graph) const;

  Device device_;
  GraphOptions options_;
  std::shared_ptr<RunLog> log_;
  SharedMemory shared_;
  std::shared_ptr<Executable> whole_;

  mutable Mutex mutex_;
  std::list<Part> parts_;  ///< By the numbers of their outputs, the most recently used first.
};

}  // namespace baton

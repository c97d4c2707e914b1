#include "graph/recording/built_graph.hpp"

#include <algorithm>

#include "graph/interpreter/interpreter.hpp"
#include "graph/recording/chosen_outputs.hpp"

namespace baton {
namespace {

/// Each holds plans and an arena of its own.
constexpr std::size_t most_parts = 8;

}  // namespace

// A context holds the replays of only a few plans, so each CompiledGraph has its own. They share them only under a
// memory limit, which the one pool then enforces.
BuiltGraph::BuiltGraph(const std::shared_ptr<const RecordedGraph>& graph, const Device& device, GraphOptions options,
                       std::shared_ptr<RunLog> log)
    : device_(device),
      options_(std::move(options)),
      log_(std::move(log)),
      shared_{std::make_shared<WeightStore>(device),
              options_.memory_limit ? std::make_shared<ContextPool>(device) : nullptr},
      whole_(make(graph)) {}

std::shared_ptr<Executable> BuiltGraph::make(const std::shared_ptr<const RecordedGraph>& graph) const {
  if (graph->routine) return std::make_shared<Interpreter>(graph, device_, options_, log_, shared_);
  return std::make_shared<CompiledGraph>(graph, device_, options_, log_, shared_);
}

std::shared_ptr<Executable> BuiltGraph::for_outputs(std::span<const std::string> names) {
  const std::vector<int> numbers = output_numbers(whole_->graph(), names);
  if (numbers.size() == whole_->graph().outputs.size()) return whole_;
  std::list<Part> unused;  // It is destroyed after the lock is released.
  std::unique_lock lock{mutex_};
  auto known = std::ranges::find(parts_, numbers, &Part::first);
  if (known == parts_.end()) {
    lock.unlock();
    unused.emplace_back(numbers, make(std::make_shared<RecordedGraph>(with_outputs(whole_->graph(), numbers))));
    lock.lock();
    known = std::ranges::find(parts_, numbers, &Part::first);
  }
  if (known == parts_.end()) {
    parts_.splice(parts_.begin(), unused);
  } else {
    parts_.splice(parts_.begin(), parts_, known);
  }
  if (parts_.size() > most_parts) unused.splice(unused.end(), parts_, std::prev(parts_.end()));
  return parts_.front().second;
}

void BuiltGraph::add_statistics(GraphStatistics& statistics) const {
  std::unique_lock lock{mutex_};
  const std::list<Part> parts = parts_;
  lock.unlock();
  whole_->add_statistics(statistics);
  for (const auto& [numbers, executable] : parts) {
    GraphStatistics part;
    executable->add_statistics(part);
    statistics.compilations += part.compilations;
    statistics.binds += part.binds;
    const double weight = static_cast<double>(part.binds) / static_cast<double>(std::max<int64_t>(statistics.binds, 1));
    statistics.mean_bind_microseconds += weight * (part.mean_bind_microseconds - statistics.mean_bind_microseconds);
    if (statistics.passes.empty()) statistics.passes = part.passes;
  }
}

}  // namespace baton

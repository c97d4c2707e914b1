// A graph's reports: its plan, analysis, statistics and profile.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "baton/routing.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// One launch of a plan.
struct StepExplanation {
  std::string name;              ///< The id of its main node.
  std::vector<std::string> ops;  ///< The ops that were fused into this step.
  Explanation route;             ///< A user's kernel, a copy or a fill has no candidates.
  std::vector<int> after;        ///< The earlier steps that it waits for.
};

struct GraphExplanation {
  std::vector<StepExplanation> steps;
  std::map<std::string, int> passes;  ///< How many changes each pass made. Pass names may change.
  std::int64_t arena_bytes = 0;
  std::int64_t largest_live_bytes = 0;  ///< The peak of live intermediates: a lower bound on the arena.
  std::int64_t constant_bytes = 0;
};

/// A table of the steps, a JSON object, and a drawing for Graphviz.
std::string to_string(const GraphExplanation& explanation);
std::string to_json(const GraphExplanation& explanation);
std::string to_dot(const GraphExplanation& explanation);

struct Opportunity {
  std::vector<std::string> nodes;
  std::string blocker;  ///< For a near miss, why the nodes were not merged.
};

/// The optimisations that building the graph would apply.
struct GraphAnalysis {
  /// The longest chain of nodes that do work, and the most such nodes at one depth.
  std::vector<std::string> critical_path;
  int width = 0;
  /// Each lists the nodes that become one step, or one recorded batch of steps.
  std::vector<Opportunity> fusions;
  std::vector<Opportunity> coalescings;
  std::vector<Opportunity> batches;
  std::vector<Opportunity> near_misses;
  std::map<std::string, int> passes;  ///< How many changes each pass makes.
  int launches = 0;
};

std::string to_string(const GraphAnalysis& analysis);

struct GraphStatistics {
  std::int64_t runs = 0;  ///< The runs that were queued.
  std::int64_t failures = 0;
  std::int64_t launches = 0;
  std::int64_t bytes_moved = 0;  ///< The bytes that those runs read and wrote.
  /// Times are on the device's clock. Timing adds overhead to short GPU runs, so after the first few runs only a sample
  /// is timed.
  std::int64_t timed_runs = 0;
  double last_microseconds = 0;
  double mean_microseconds = 0;
  double least_microseconds = 0;
  double most_microseconds = 0;
  /// How often the passes have run since the graph was built. A shape that changes the graph's meaning, as by
  /// broadcasting, needs another compilation.
  std::int64_t compilations = 0;
  /// How many new shapes reused an existing compilation, and the mean host time that binding one took.
  std::int64_t binds = 0;
  double mean_bind_microseconds = 0;
  std::map<std::string, int> passes;  ///< How many changes each pass made in the latest compilation.
};

struct StepTime {
  std::string name;
  std::vector<std::string> ops;
  std::string route;
  double microseconds = 0;
  double floor_microseconds = 0;
};

/// Each step is timed alone, so on a GPU it includes launch overhead that a replay would hide.
struct GraphProfile {
  std::vector<StepTime> steps;
};

/// A table, and a trace for chrome://tracing or Perfetto.
std::string to_string(const GraphProfile& profile);
std::string to_chrome_trace(const GraphProfile& profile);

}  // namespace baton
#pragma GCC visibility pop

#include "graph/reports/analysis.hpp"

#include <algorithm>
#include <set>

#include "graph/engine/graph_variant.hpp"
#include "graph/ir/commands.hpp"
#include "graph/passes/passes.hpp"
#include "graph/reports/dot.hpp"

namespace baton {
namespace {

void find_shape(const RecordedGraph& list, GraphAnalysis& analysis) {
  std::vector<bool> works;
  const Edges before = list.predecessors(&works);
  std::vector<int> depths(list.nodes.size());
  std::vector<int> widths(list.nodes.size() + 1);
  const auto depth_of = [&](int node) { return depths[node]; };
  for (const int node : list.execution_order()) {
    for (const int earlier : before[node]) depths[node] = std::max(depths[node], depths[earlier]);
    if (works[node]) analysis.width = std::max(analysis.width, ++widths[++depths[node]]);
  }
  if (list.nodes.empty()) return;
  for (int node = static_cast<int>(std::ranges::max_element(depths) - depths.begin());;
       node = std::ranges::max(before[node], {}, depth_of)) {
    if (works[node]) analysis.critical_path.push_back(list.nodes[node].id);
    if (before[node].empty()) break;
  }
  std::ranges::reverse(analysis.critical_path);
}

std::vector<std::string> names_of(const Program& program, const std::vector<int>& nodes) {
  std::vector<std::string> names;
  // The last names belong to the graph's outputs, which are not nodes.
  const std::size_t count = program.names.size() - (program.outputs.size() - program.index_reports.size());
  for (const int node : std::set(nodes.begin(), nodes.end())) {
    if (node < count) names.push_back(program.names[node]);
  }
  return names;
}

void find_opportunities(const Program& program, int steps_per_batch, GraphAnalysis& analysis) {
  std::vector<int> step_of(program.names.size(), -1);
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    const Step& step = program.steps[i];
    for (const int node : step.nodes) step_of[node] = i;
    if (std::vector<std::string> names = names_of(program, step.nodes); names.size() > 1)
      (step.command ? analysis.coalescings : analysis.fusions).push_back({std::move(names)});
    if (i % steps_per_batch == 0) analysis.batches.emplace_back();
    analysis.batches.back().nodes.push_back(step.name);
    analysis.launches += does_work(step) ? 1 : 0;
  }
  for (const auto& [nodes, reason] : program.blockers.value()) {
    if (step_of[nodes.first] == step_of[nodes.second]) continue;
    analysis.near_misses.push_back({{program.names[nodes.first], program.names[nodes.second]}, std::string{reason}});
  }
}

/// Where the example sizes don't suit the graph, a size may come out negative.
int64_t at_example(SymInt size) { return std::max<int64_t>(ShapeEnv::value_of(size), 0); }

int64_t footprint_of(const Program& program, std::span<const Value> inputs) {
  std::vector<LiveRange> intermediates;
  for (const auto& [array, range] : live_ranges_of(program))
    intermediates.push_back({at_example(program.arrays[array].bytes), range.first_step, range.last_step});
  int64_t bytes = largest_live_set(intermediates);
  for (const Value& input : inputs) bytes += input.is_present() ? at_example(bytes_of(input, input.dtype)) : 0;

  std::set<int> used;
  int64_t largest_link = 0;
  for (const Step& step : program.steps) {
    for (int slot = 0; slot < step.operand_count(); ++slot) used.insert(step.ref_at(slot).array);
    if (const auto* chain = step.problem.as<SymChain>())
      largest_link = std::max(largest_link, at_example(bytes_of(chain->link.operand, chain->link.operand.dtype)));
  }
  for (const int number : used) {
    const Array& array = program.arrays[number];
    if (array.role == Role::output) bytes += at_example(array.bytes);
    if (array.constant) bytes += array.constant->size();
    if (array.buffer) bytes += array.buffer->size();
  }
  return bytes + largest_link;
}

}  // namespace

GraphAnalysis analyze(const RecordedGraph& list, const GraphOptions& options, const Device& device) {
  GraphAnalysis analysis;
  find_shape(list, analysis);
  const std::vector<int> order = list.execution_order();
  list.with_example_inputs([&](Builder& builder, std::span<const Value> inputs, const ShapeEnv& env) {
    Program program = list.program_for(builder, inputs, order);
    program.blockers.emplace();
    GraphAnalysis found = analysis;
    found.passes = optimise(program, options, Internal::state(device).backend(), env);
    find_opportunities(program, options.steps_per_batch.value_or(std::numeric_limits<int>::max()), found);
    analysis = std::move(found);
  });
  return analysis;
}

int64_t estimate_footprint(const RecordedGraph& list, const GraphOptions& options, const Device& device) {
  const std::vector<int> order = list.execution_order();
  int64_t bytes = 0;
  list.with_example_inputs([&](Builder& builder, std::span<const Value> inputs, const ShapeEnv& env) {
    Program program = list.program_for(builder, inputs, order);
    optimise(program, options, Internal::state(device).backend(), env);
    bytes = footprint_of(program, inputs);
  });
  return bytes;
}

std::string draw(const RecordedGraph& list) {
  const Edges before = list.predecessors();
  DotWriter dot;
  for (int i = 0; i < std::ssize(list.nodes); ++i) {
    const RecordedNode& node = list.nodes[i];
    if (!node.is_removed) dot.add({node.id}, i, before[i]);
  }
  return dot.text();
}

}  // namespace baton

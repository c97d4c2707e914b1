#include "graph/recording/chosen_outputs.hpp"

#include <algorithm>
#include <ranges>

#include "core/text.hpp"
#include "graph/interpreter/routine.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

void add_reads(const Statement& statement, std::set<int>& slots) {
  slots.insert(statement.inputs.begin(), statement.inputs.end());
  for (const Subroutine& subroutine : statement.subroutines) {
    slots.insert(subroutine.outputs.begin(), subroutine.outputs.end());
    for (const Statement& inner : subroutine.statements) add_reads(inner, slots);
  }
}

void keep_results(SegmentSource& segment, const std::vector<int>& numbers) {
  segment.outputs = picked(segment.outputs, numbers);
  segment.trace = [whole = std::move(segment.trace), numbers](Builder& builder, std::span<const Value> inputs) {
    return picked(whole(builder, inputs), numbers);
  };
}

/// Dead-code elimination, backwards from the outputs. What a dropped statement would have released lives until the end
/// of the run.
Routine with_outputs(Routine routine, const std::vector<int>& numbers) {
  routine.main.outputs = picked(routine.main.outputs, numbers);
  routine.declared_output_dtypes = picked(routine.declared_output_dtypes, numbers);
  std::set<int> needed(routine.main.outputs.begin(), routine.main.outputs.end());
  std::vector<Statement> kept;
  for (Statement& statement : std::views::reverse(routine.main.statements)) {
    std::vector<int> results;
    for (int i = 0; i < std::ssize(statement.outputs); ++i) {
      if (statement.outputs[i] != no_slot && needed.contains(statement.outputs[i])) results.push_back(i);
    }
    if (results.empty()) continue;
    if (!statement.kernel) {
      statement.outputs = picked(statement.outputs, results);
      keep_results(routine.segments[statement.segment], results);
    }
    add_reads(statement, needed);
    kept.push_back(std::move(statement));
  }
  std::ranges::reverse(kept);
  routine.main.statements = std::move(kept);
  return routine;
}

}  // namespace

std::vector<int> output_numbers(const RecordedGraph& graph, std::span<const std::string> names) {
  std::set<int> numbers;
  for (const std::string& name : names) {
    const auto port = std::ranges::find(graph.outputs, name, &Port::name);
    if (port == graph.outputs.end())
      fail("graph {} has no output {}. It gives {}", in_quotes(graph.name), in_quotes(name),
           joined(graph.outputs, "; "));
    numbers.insert(static_cast<int>(port - graph.outputs.begin()));
  }
  return {numbers.begin(), numbers.end()};
}

RecordedGraph with_outputs(RecordedGraph graph, const std::vector<int>& numbers) {
  graph.outputs = picked(graph.outputs, numbers);
  graph.output_values = picked(graph.output_values, numbers);
  if (graph.routine) graph.routine = std::make_shared<Routine>(with_outputs(*graph.routine, numbers));
  return graph;
}

}  // namespace baton

// Finds the natural loops in LLVM IR, and counts the instructions in each.
#include <regex>
#include <set>
#include <sstream>

#include "metal/double/shaders.hpp"

namespace baton::metal::imitation {
namespace {

using Labels = std::set<std::string>;

struct BasicBlock {
  std::vector<std::string> instructions;
  Labels successors;
  Labels predecessors;
};
using FlowGraph = std::map<std::string, BasicBlock>;

constexpr const char* entry_label = "entry block";

/// Of the module's one function.
FlowGraph flow_graph_of(const std::string& ir) {
  const std::size_t start = ir.find("\ndefine ");
  require(start != std::string::npos && start == ir.rfind("\ndefine "), "a shader's functions are not all inlined");
  std::istringstream lines{ir.substr(start, ir.find("\n}", start) - start)};
  const std::regex label{R"(^([\w.]+):)"};
  const std::regex branch{R"(label %([\w.]+))"};
  FlowGraph graph;
  std::string block = entry_label;
  for (std::string line; std::getline(lines, line);) {
    if (std::smatch match; std::regex_search(line, match, label)) block = match.str(1);
    graph[block].instructions.push_back(line);
    for (std::sregex_iterator target{line.begin(), line.end(), branch}; target != std::sregex_iterator{}; ++target) {
      graph[block].successors.insert(target->str(1));
      graph[target->str(1)].predecessors.insert(block);
    }
  }
  return graph;
}

/// Adds the blocks that `edges` lead to from `from`, without passing those that are `reached` already.
void flood(const FlowGraph& graph, Labels BasicBlock::* edges, const std::string& from, Labels& reached) {
  if (!reached.insert(from).second) return;
  for (const std::string& next : graph.at(from).*edges) flood(graph, edges, next, reached);
}

/// Nothing, unless a branch goes back to `header` from a block that it dominates.
Labels loop_at(const FlowGraph& graph, const std::string& header) {
  Labels not_dominated{header};
  flood(graph, &BasicBlock::successors, entry_label, not_dominated);
  Labels body;
  for (const std::string& latch : graph.at(header).predecessors) {
    if (latch != header && not_dominated.contains(latch)) continue;
    body.insert(header);
    flood(graph, &BasicBlock::predecessors, latch, body);
  }
  return body;
}

void count_instruction(const std::string& instruction, LoopCounts& counts) {
  static const std::vector<std::pair<std::regex, int LoopCounts::*>> kinds{
      {std::regex{R"(= load \w+, ptr addrspace\(1\) )"}, &LoopCounts::scalar_loads},
      {std::regex{R"(= load <[^>]*>, ptr addrspace\(1\) )"}, &LoopCounts::vector_loads},
      {std::regex{R"(= load [^,]*, ptr addrspace\(3\) )"}, &LoopCounts::threadgroup_loads},
      {std::regex{R"(= [su](div|rem) [^,]*, %)"}, &LoopCounts::divisions},
      {std::regex{R"(call .*simdgroup_multiply_accumulate)"}, &LoopCounts::matrix_multiplies}};
  for (const auto& [pattern, count] : kinds) {
    if (std::regex_search(instruction, pattern)) ++(counts.*count);
  }
}

}  // namespace

std::vector<LoopCounts> count_loops(const std::string& source) {
  const FlowGraph graph = flow_graph_of(optimised_ir(source));
  std::vector<LoopCounts> loops;
  for (const auto& [header, block] : graph) {
    const Labels body = loop_at(graph, header);
    if (body.empty()) continue;
    LoopCounts& counts = loops.emplace_back();
    for (const std::string& label : body) {
      for (const std::string& instruction : graph.at(label).instructions) count_instruction(instruction, counts);
    }
  }
  return loops;
}

}  // namespace baton::metal::imitation

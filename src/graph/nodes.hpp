// A graph's nodes, the order among them, and how they become a Program.
#pragma once

#include <vector>

#include "baton/graph.hpp"
#include "graph/builder.hpp"

namespace baton {

/// Values and nodes are numbered in order of making.
struct RecordedNode {
  std::string id;
  NodeKind kind = NodeKind::op;
  std::vector<int> inputs;
  int first_result = 0;
  int result_count = 0;
  std::shared_ptr<const Trace> trace;  ///< Null for an input.
  std::vector<int> dependencies;
  bool is_tied_to_its_device = false;  ///< By a kernel or a real tensor.
  bool is_removed = false;  ///< It then does nothing and nothing follows it, but the others keep their numbers.
};

using Edges = std::vector<std::vector<int>>;

/// What a named axis is while a graph is recorded: small, and divisible by the usual strides and head counts. What
/// differs between the sizes is not fixed.
inline constexpr std::array<int64_t, 5> stand_in_sizes{96, 192, 60, 30, 2};

struct NodeList {
  std::vector<RecordedNode> nodes;
  std::vector<int> makers;  ///< For each value, its node.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<int> input_values;
  std::vector<int> output_values;
  /// Which of the stand-in sizes suit every node so far. There are always at least two.
  std::vector<int> stand_ins{0, 1, 2, 3, 4};

  /// Adds the nodes in `order`, and gives the outputs. `first_steps` gets where each one's steps begin, and their end.
  std::vector<Value> trace(Builder& builder, std::span<const Value> given, std::span<const int> order,
                           std::vector<int>* first_steps = nullptr) const;
  /// Inputs for looking at the graph without running it.
  std::vector<std::optional<Operand>> stand_in_inputs() const;

  /// For each node, those that it follows: by values, by name, by barriers, and by the memory that they touch.
  /// `works` gets whether each node gives the device anything to do.
  Edges predecessors(std::vector<bool>* works = nullptr) const;
  /// The order of adding, as far as the dependencies allow. Throws InvalidArgument, with the nodes, for a cycle.
  std::vector<int> execution_order() const;
};

Operand stand_in_for(const Port& port, int64_t size);

}  // namespace baton

// A graph's nodes, the order among them, and how they become a Program.
#pragma once

#include <set>
#include <vector>

#include "baton/graph.hpp"
#include "graph/recording/shape_inference.hpp"
#include "runtime/write_listener.hpp"

namespace baton {

struct Routine;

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
  std::set<WriteListener> write_listeners;  ///< Those of the real tensors that it writes.
  WriteListener result_listener;            ///< That of the real tensor which its result is a writable view of.
};

using Edges = std::vector<std::vector<int>>;

/// A graph as it was recorded.
struct RecordedGraph {
  enum class Recorded : bool { refused, allowed };

  std::string name;
  std::vector<RecordedNode> nodes;
  std::vector<int> producers;  ///< For each value, its node.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<int> input_values;
  std::vector<int> output_values;
  /// As in a model's file, where two axes of one name may differ in size. The operators check what must be equal.
  bool axis_names_are_hints = false;
  std::set<WriteListener> write_listeners;  ///< Those of all its nodes.
  /// How an unedited model runs if its data decides a shape or a branch. Null for any other graph.
  std::shared_ptr<const Routine> routine;

  /// Calls the write listeners. Each run must, before it starts.
  void note_writes() const {
    for (const WriteListener& listener : write_listeners) (*listener)();
  }

  /// Whether it has kernels or real tensors.
  bool is_tied_to_its_device() const;
  /// Gives null for an optional input that is left out. Throws InvalidArgument or InvalidType, with what is expected.
  std::vector<const Tensor*> match(const Tensors& given, Recorded recorded = Recorded::refused) const;
  /// Throws InvalidArgument or InvalidType unless each of `out` can take the result that it is named for.
  void check_out(const Tensors& out, std::span<const Operand> results) const;
  /// The checks of `match` on sizes, for a graph within a graph.
  void check_sizes(std::span<const Value> given) const;

  /// Adds the nodes in `order`, and gives the outputs. `first_steps` gets where each one's steps begin, and their end.
  std::vector<Value> trace(Builder& builder, std::span<const Value> given, std::span<const int> order,
                           std::vector<int>* first_steps = nullptr) const;
  /// The same with the outputs, as a whole program before any pass. Throws NeedsValues.
  Program program_for(Builder& builder, std::span<const Value> given, std::span<const int> order) const;
  /// For looking at the graph without running it: calls `look` with inputs of example sizes, as often as it takes to
  /// find sizes that suit the graph.
  void with_example_inputs(const std::function<void(Builder&, std::span<const Value>, const ShapeEnv&)>& look) const;

  /// For each node, those that it follows: by values, by name, by barriers, and by the memory that they touch.
  /// `works` gets whether each node gives the device anything to do.
  Edges predecessors(std::vector<bool>* works = nullptr) const;
  /// The order of adding, as far as the dependencies allow. Throws InvalidArgument, with the nodes, for a cycle.
  std::vector<int> execution_order() const;
  /// The node as users see it, with what it follows by value or by name.
  GraphNode describe(const RecordedNode& node) const;

  /// Takes out a node whose results are unused. The others keep their order.
  void remove(int number);

 private:
  Edges predecessors_in(const Program& program, std::span<const int> first_steps, std::vector<bool>* works) const;
};

}  // namespace baton

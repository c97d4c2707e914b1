#include "graph/recording/recorded_graph.hpp"

#include <algorithm>
#include <numeric>
#include <queue>
#include <unordered_set>

#include "core/text.hpp"
#include "graph/ir/commands.hpp"
#include "graph/ir/hazards.hpp"
#include "problem/slots.hpp"
#include "runtime/internal.hpp"

namespace baton {
namespace {

std::vector<int> in_order_of_adding(std::size_t count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// Every node that is still `waiting` follows another such, so walking back from any of them comes round.
std::string describe_cycle(const std::vector<RecordedNode>& nodes, const Edges& before,
                           const std::vector<int>& waiting) {
  const auto is_stuck = [&](int node) { return waiting[node] > 0; };
  std::vector<int> previous(nodes.size(), -1);
  int node = static_cast<int>(std::ranges::max_element(waiting) - waiting.begin());
  for (; previous[node] < 0; node = previous[node]) previous[node] = *std::ranges::find_if(before[node], is_stuck);
  std::vector<std::string> ids;
  for (int at = previous[node];; at = previous[at]) {
    ids.push_back(escaped(nodes[at].id));
    if (at == node) break;
  }
  std::ranges::reverse(ids);
  ids.push_back(std::string{ids.front()});
  return joined(ids, " -> ");
}

}  // namespace

bool RecordedGraph::is_tied_to_its_device() const {
  return std::ranges::any_of(nodes, &RecordedNode::is_tied_to_its_device);
}

std::vector<const Tensor*> RecordedGraph::match(const Tensors& given, Recorded recorded) const {
  const auto label = [&] { return "graph " + in_quotes(name); };
  std::vector<const Tensor*> tensors;
  tensors.reserve(inputs.size() + outputs.size());
  for (const Port& port : inputs) {
    const auto found = given.find(port.name);
    tensors.push_back(found == given.end() ? nullptr : &found->second);
  }
  if (std::ssize(given) + std::ranges::count(tensors, nullptr) > std::ssize(inputs)) {
    for (const auto& [key, tensor] : given) {
      if (std::ranges::find(inputs, key, &Port::name) != inputs.end()) continue;
      fail("{} has no input {}. It takes {}", label(), in_quotes(key), inputs.empty() ? "none" : joined(inputs, "; "));
    }
  }
  std::map<std::string_view, std::pair<int64_t, const Port*>> sizes;
  for (const Port& port : inputs) {
    const Tensor* const tensor = tensors[&port - inputs.data()];
    if (tensor == nullptr && port.is_optional) continue;
    if (tensor == nullptr)
      fail("{}: input {} is missing. It takes {}", label(), in_quotes(port.name), joined(inputs, "; "));
    if (tensor->is_recorded() && recorded == Recorded::refused)
      fail("{}: input {} belongs to a graph, and has no data", label(), in_quotes(port.name));
    if (tensor->dtype() != port.dtype) fail<InvalidType>("{} takes {}, but got {}", label(), port, tensor->dtype());
    if (!port.has_rank) continue;
    // A graph's tensor shows -1 for a size that only a run gives. `check_sizes` looks at those.
    const auto fits = [](const Extent& extent, int64_t size) {
      return extent.size < 0 || size < 0 || extent.size == size;
    };
    if (!std::ranges::equal(port.shape, tensor->shape(), fits))
      fail("{} takes {}, but got {}", label(), port, tensor->shape());
    for (int axis = 0; axis < tensor->rank() && !axis_names_are_hints; ++axis) {
      const int64_t size = tensor->shape()[axis];
      if (port.shape[axis].name.empty() || size < 0) continue;
      const auto [first, owner] = sizes.try_emplace(port.shape[axis].name, size, &port).first->second;
      if (first == size) continue;
      fail("{}: axis {} is {} in input {}, but {} in input {}", label(), in_quotes(port.shape[axis].name), first,
           in_quotes(owner->name), size, in_quotes(port.name));
    }
  }
  return tensors;
}

void RecordedGraph::check_out(const Tensors& out, std::span<const Operand> results) const {
  for (const auto& [output, tensor] : out) {
    const auto label = [&, &key = output] { return formatted("graph {}: out {}", in_quotes(name), in_quotes(key)); };
    const auto port = std::ranges::find(outputs, output, &Port::name);
    if (port == outputs.end()) fail("{} is no output. It gives {}", label(), joined(outputs, "; "));
    const Operand& result = results[port - outputs.begin()];
    if (tensor.is_recorded() || tensor.is_read_only()) fail("{} can't be written", label());
    if (tensor.dtype() != result.dtype)
      fail<InvalidType>("{} is {}, but the result is {}", label(), tensor.dtype(), result.dtype);
    if (tensor.shape() != result.shape) fail("{} is {}, but the result is {}", label(), tensor.shape(), result.shape);
    if (may_overlap_itself(layout_of(tensor)))
      fail("{} overlaps itself: its strides are {}", label(), tensor.strides());
  }
}

void RecordedGraph::check_sizes(std::span<const Value> given) const {
  std::map<std::string_view, SymInt> sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = inputs[i];
    for (int axis = 0; given[i].is_present() && axis < std::ssize(port.shape); ++axis) {
      const auto& [fixed, axis_name] = port.shape[axis];
      const SymInt size = given[i].shape[axis];
      const bool is_named = !axis_name.empty() && !axis_names_are_hints;
      if ((fixed >= 0 && size != fixed) || (is_named && size != sizes.try_emplace(axis_name, size).first->second))
        fail("graph {} takes {}, but input {} is {}", in_quotes(name), joined(inputs, "; "), in_quotes(port.name),
             given[i].shape);
    }
  }
}

Program RecordedGraph::program_for(Builder& builder, std::span<const Value> given, std::span<const int> order) const {
  const std::vector<Value> results = trace(builder, given, order);
  for (std::size_t i = 0; i < results.size(); ++i) {
    builder.set_name(outputs[i].name);
    builder.output(results[i]);
  }
  return std::move(builder).finish();
}

void RecordedGraph::with_example_inputs(
    const std::function<void(Builder&, std::span<const Value>, const ShapeEnv&)>& look) const {
  ShapeInference shapes;
  std::vector<std::optional<SymOperand>> operands;
  operands.reserve(inputs.size());
  for (const Port& port : inputs)
    operands.push_back(port.is_optional ? std::nullopt : std::optional{shapes.operand_of(port)});
  shapes.run_on_example([&](const ShapeEnv& env) {
    Builder builder;
    look(builder, builder.inputs(operands), env);
  });
}

std::vector<Value> RecordedGraph::trace(Builder& builder, std::span<const Value> given, std::span<const int> order,
                                        std::vector<int>* first_steps) const {
  std::vector<Value> values(producers.size());
  for (std::size_t i = 0; i < input_values.size(); ++i) values[input_values[i]] = given[i];
  std::vector<bool> is_awaited(nodes.size());
  for (const RecordedNode& node : nodes) {
    for (const int dependency : node.dependencies) is_awaited[dependency] = true;
  }
  std::vector<int> signals(nodes.size(), -1);
  builder.expect_steps(order.size());
  for (const int number : order) {
    const RecordedNode& node = nodes[number];
    if (first_steps != nullptr) first_steps->push_back(builder.step_count());
    builder.set_name(node.id);
    const std::vector<Value> arguments = picked(values, node.inputs);
    signals[number] = builder.in_order(picked(signals, node.dependencies), is_awaited[number], arguments, [&] {
      if (node.trace) std::ranges::copy((*node.trace)(builder, arguments), values.begin() + node.first_result);
    });
  }
  if (first_steps != nullptr) first_steps->push_back(builder.step_count());
  return picked(values, output_values);
}

Edges RecordedGraph::predecessors(std::vector<bool>* works) const {
  Edges before;
  with_example_inputs([&](Builder& builder, std::span<const Value> given, const ShapeEnv& /*env*/) {
    std::vector<int> first_steps;
    trace(builder, given, in_order_of_adding(nodes.size()), &first_steps);
    before = predecessors_in(std::move(builder).finish(), first_steps, works);
  });
  return before;
}

Edges RecordedGraph::predecessors_in(const Program& program, std::span<const int> first_steps,
                                     std::vector<bool>* works) const {
  if (works != nullptr) works->clear();
  Edges before(nodes.size());
  std::map<int, Hazards> hazards;
  int barrier = -1;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    std::vector<int>& edges = before[i] = picked(producers, nodes[i].inputs);
    const auto steps = std::span{program.steps}.subspan(first_steps[i], first_steps[i + 1] - first_steps[i]);
    for (const Step& step : steps) {
      for (int slot = 0; slot < step.operand_count() && !step.is(Command::Kind::join); ++slot) {
        const Role role = program.array_of(step.ref_at(slot)).role;
        if (role != Role::external && role != Role::scratch) continue;
        const auto [space, range] = program.region_of(step, slot);
        hazards[space].touch(i, range, step.access_at(slot), edges);
      }
    }
    if (works != nullptr) works->push_back(std::ranges::any_of(steps, does_work));
    std::erase(edges, i);
    if (barrier >= 0 && (edges.empty() || std::ranges::max(edges) < barrier)) edges.push_back(barrier);
    if (nodes[i].kind == NodeKind::barrier) barrier = i;
    edges.insert(edges.end(), nodes[i].dependencies.begin(), nodes[i].dependencies.end());
    std::ranges::sort(edges);
    edges.erase(std::ranges::unique(edges).begin(), edges.end());
  }
  return before;
}

std::vector<int> RecordedGraph::execution_order() const {
  const auto looks_back = [&](const RecordedNode& node) {
    return node.dependencies.empty() || std::ranges::max(node.dependencies) < &node - nodes.data();
  };
  if (std::ranges::all_of(nodes, looks_back)) return in_order_of_adding(nodes.size());

  const Edges before = predecessors();
  Edges after(nodes.size());
  std::vector<int> waiting(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    for (const int earlier : before[i]) after[earlier].push_back(i);
    waiting[i] = static_cast<int>(before[i].size());
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int later : after[order.back()]) {
      if (--waiting[later] == 0) ready.push(later);
    }
  }
  if (order.size() < nodes.size()) fail("graph {}: cycle: {}", in_quotes(name), describe_cycle(nodes, before, waiting));
  return order;
}

GraphNode RecordedGraph::describe(const RecordedNode& node) const {
  GraphNode shown{node.id, node.kind};
  std::unordered_set<int> seen;
  for (const std::vector<int>& numbers : {picked(producers, node.inputs), node.dependencies}) {
    for (const int number : numbers) {
      if (seen.insert(number).second) shown.dependencies.push_back(nodes[number].id);
    }
  }
  return shown;
}

void RecordedGraph::remove(int number) {
  // What followed it, for whatever reason, now follows by name what it followed.
  const Edges before = predecessors();
  for (int later = 0; later < std::ssize(before); ++later) {
    if (later == number || nodes[later].is_removed || !std::ranges::binary_search(before[later], number)) continue;
    std::vector<int>& named = nodes[later].dependencies;
    std::erase(named, number);
    std::ranges::copy_if(before[number], std::back_inserter(named), [&](int earlier) {
      return earlier != later && earlier != number && !std::ranges::binary_search(before[later], earlier);
    });
  }
  RecordedNode& node = nodes[number];
  node.dependencies.clear();
  node.inputs.clear();
  node.trace = nullptr;
  node.result_listener = nullptr;
  node.write_listeners.clear();
  write_listeners.clear();
  for (const RecordedNode& other : nodes)
    write_listeners.insert(other.write_listeners.begin(), other.write_listeners.end());
  node.kind = NodeKind::op;
  if (const auto port = std::ranges::find(input_values, node.first_result);
      node.result_count > 0 && port != input_values.end()) {
    inputs.erase(inputs.begin() + (port - input_values.begin()));
    input_values.erase(port);
  }
  node.is_removed = true;
}

}  // namespace baton

#include "graph/nodes.hpp"

#include <algorithm>
#include <numeric>
#include <queue>

#include "core/text.hpp"
#include "graph/commands.hpp"
#include "graph/hazards.hpp"
#include "problem/slots.hpp"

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

Operand stand_in_for(const Port& port, int64_t size) {
  Dims shape;
  for (const Extent& extent : port.shape) shape.push_back(extent.size == -1 ? size : extent.size);
  element_count(shape);
  return {row_major(shape), port.dtype};
}

std::vector<std::optional<Operand>> NodeList::stand_in_inputs() const {
  std::vector<std::optional<Operand>> operands;
  operands.reserve(inputs.size());
  for (const Port& port : inputs)
    operands.push_back(port.is_optional ? std::nullopt
                                        : std::optional{stand_in_for(port, stand_in_sizes[stand_ins.front()])});
  return operands;
}

std::vector<Value> NodeList::trace(Builder& builder, std::span<const Value> given, std::span<const int> order,
                                   std::vector<int>* first_steps) const {
  std::vector<Value> values(makers.size());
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

Edges NodeList::predecessors(std::vector<bool>* works) const {
  Builder builder;
  std::vector<int> first_steps;
  trace(builder, builder.inputs(stand_in_inputs()), in_order_of_adding(nodes.size()), &first_steps);
  const Program program = std::move(builder).finish();

  Edges before(nodes.size());
  std::map<int, Hazards> hazards;
  int barrier = -1;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    std::vector<int>& edges = before[i] = picked(makers, nodes[i].inputs);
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

std::vector<int> NodeList::execution_order() const {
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
  if (order.size() < nodes.size()) fail("cycle: {}", describe_cycle(nodes, before, waiting));
  return order;
}

}  // namespace baton

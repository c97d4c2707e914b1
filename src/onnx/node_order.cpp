#include "onnx/node_order.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>

#include "core/text.hpp"

namespace baton::onnx {

void put_in_order(std::vector<Node>& nodes) {
  const int count = static_cast<int>(nodes.size());
  std::unordered_map<std::string_view, int> makers;
  for (int node = 0; node < count; ++node) {
    for (const std::string& output : nodes[node].outputs) makers.emplace(output, node);
  }
  makers.erase("");

  std::vector<std::vector<int>> users(count);
  std::vector<int> unmade_inputs(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int node = 0; node < count; ++node) {
    const auto use = [&](const std::string& input) {
      if (!makers.contains(input)) return;
      users[makers.at(input)].push_back(node);
      ++unmade_inputs[node];
    };
    std::ranges::for_each(nodes[node].inputs, use);
    std::ranges::for_each(nodes[node].captures, use);
    if (unmade_inputs[node] == 0) ready.push(node);
  }

  std::vector<Node> ordered;
  ordered.reserve(count);
  while (!ready.empty()) {
    const int node = ready.top();
    ready.pop();
    ordered.push_back(std::move(nodes[node]));
    for (const int user : users[node]) {
      if (--unmade_inputs[user] == 0) ready.push(user);
    }
  }
  if (std::ssize(ordered) < count) {
    const Node& stuck = nodes[std::ranges::find_if(unmade_inputs, std::identity{}) - unmade_inputs.begin()];
    fail("the model has a cycle, on which {} node {} depends", escaped(stuck.op_type), in_quotes(stuck.label()));
  }
  nodes = std::move(ordered);
}

}  // namespace baton::onnx

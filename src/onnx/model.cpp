#include "onnx/model.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace baton::onnx {

bool Node::has_references() const {
  return std::ranges::any_of(attributes, [](const auto& entry) { return !entry.second.reference.empty(); });
}

const LocalFunction* Model::function_for(const Node& node) const {
  if (functions.empty()) return nullptr;
  const auto found = functions.find({node.qualified_type(), node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

void check_nesting(int depth) {
  if (depth > limits::nesting) fail("subgraphs and functions are nested too deeply: the limit is {}", limits::nesting);
}

Node with_arguments(Node node, const Attributes& arguments) {
  Attributes bound;
  for (auto& [name, attribute] : node.attributes) {
    if (attribute.reference.empty()) {
      bound.emplace(name, std::move(attribute));
    } else if (const auto argument = arguments.find(attribute.reference); argument != arguments.end()) {
      bound.emplace(name, argument->second);
    }
  }
  node.attributes = std::move(bound);
  return node;
}

Attributes arguments_of(const Node& caller, const LocalFunction& function) {
  Attributes arguments = caller.attributes;
  arguments.insert(function.defaults.begin(), function.defaults.end());
  return arguments;
}

}  // namespace baton::onnx

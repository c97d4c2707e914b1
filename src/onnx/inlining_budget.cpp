#include "onnx/inlining_budget.hpp"

namespace baton::onnx {

InliningBudget::InliningBudget(const Model& model) { budget_.grant_for_stored(model.stored_bytes); }

void InliningBudget::charge(const Node& node, const Attributes& arguments, std::size_t prefix_length) {
  charge_bytes(sizeof(Step) + prefix_length + node.name.size());
  for (const auto* names : {&node.inputs, &node.outputs, &node.captures}) {
    for (const std::string& name : *names) charge_bytes(sizeof(Value) + name.size());
  }
  charge(node.attributes);
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto argument = arguments.find(attribute.reference); argument != arguments.end())
      charge(argument->second);
  }
}

void InliningBudget::charge(const Body& body, std::size_t prefix_length) {
  charge_bytes(sizeof(Step) + prefix_length);
  for (const auto* ports : {&body.inputs, &body.outputs}) {
    for (const Port& port : *ports) charge_bytes(sizeof(Value) + port.name.size());
  }
}

void InliningBudget::charge(const Attributes& attributes) {
  for (const auto& [name, attribute] : attributes) {
    charge_bytes(name.size());
    charge(attribute);
  }
}

void InliningBudget::charge(const Attribute& attribute) {
  const std::size_t numbers = attribute.integers.size() + attribute.reals.size();
  const std::size_t letters = attribute.reference.size() + (attribute.text ? attribute.text->size() : 0);
  charge_bytes(sizeof(Attribute) + (numbers * sizeof(int64_t)) + letters);
}

void InliningBudget::charge_values(std::size_t count) { charge_bytes(count * sizeof(Value)); }

}  // namespace baton::onnx

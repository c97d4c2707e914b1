#include "onnx/cutting/dataflow.hpp"

#include <unordered_map>

#include "core/text.hpp"
#include "onnx/attribute_check.hpp"
#include "onnx/inlining_budget.hpp"

namespace baton::onnx {
namespace {

/// The names that are visible in one body, and the subgraph that gets its operations.
struct NameScope {
  const Body& body;
  std::shared_ptr<const NodeContext> context;
  Subgraph& subgraph;
  NameScope* outer = nullptr;
  std::unordered_map<std::string_view, int> values;
  /// The result of NonZero for each mask. PyTorch writes one for each use, and each would be a cut.
  std::unordered_map<int, int> positions;

  void define(const std::string& name, int value) {
    if (!name.empty() && !values.emplace(name, value).second) fail("{} is defined twice", in_quotes(name));
  }
};

class Flattener {
 public:
  explicit Flattener(Dataflow& flow) : flow_(flow), model_(*flow.model), budget_(model_) {}

  void add_main_graph() {
    NameScope scope{model_.graph, std::make_shared<NodeContext>(NodeContext{model_.opset}), flow_.main};
    flow_.main.body = &model_.graph;
    for (const Port& port : flow_.inputs) {
      const Snapshot* const fallback = port.is_optional ? &model_.graph.initializers.at(port.name) : nullptr;
      scope.define(port.name, add_value({.name = port.name, .literal = fallback}));
    }
    flow_.main.outputs = add_nodes(scope);
  }

 private:
  int add_value(const Definition& definition) {
    flow_.values.push_back(definition);
    return static_cast<int>(flow_.values.size()) - 1;
  }

  int add_literal(std::string_view name, const Snapshot& snapshot) {
    return add_value({.name = name, .literal = &snapshot, .origin = Origin::constant});
  }

  int look_up(const std::string& name, NameScope& innermost) {
    if (name.empty()) return no_value;
    for (NameScope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto known = scope->values.find(name); known != scope->values.end()) return known->second;
      if (const auto stored = scope->body.initializers.find(name); stored != scope->body.initializers.end())
        return scope->values[stored->first] = add_literal(stored->first, stored->second);
    }
    fail("{} is used, but nothing defines it", in_quotes(name));
  }

  /// The node with the attributes that its function's caller supplies, which the check of the whole file can't judge.
  const Node& bind(const Node& node, const Attributes& arguments) {
    const Node& bound = flow_.made_nodes.emplace_back(with_arguments(node, arguments));
    if (model_.function_for(bound) != nullptr) return bound;
    const std::vector<std::string> refused = refused_attributes(bound);
    if (!refused.empty()) fail<Unsupported>("it needs what Baton lacks: {}", joined(refused));
    return bound;
  }

  /// Returns the body's outputs.
  std::vector<int> add_nodes(NameScope& scope) {
    const NodeContext& context = *scope.context;
    check_nesting(context.depth);
    if (context.depth > 0) budget_.charge(scope.body, context.prefix.size());
    scope.values.reserve(scope.body.nodes.size());
    for (const Node& node : scope.body.nodes) {
      naming_errors_after(node, [&] {
        if (context.depth > 0) budget_.charge(node, context.arguments, context.prefix.size());
        const std::vector<int> results = add_node(node.has_references() ? bind(node, context.arguments) : node, scope);
        for (std::size_t i = 0; i < node.outputs.size(); ++i)
          scope.define(node.outputs[i], i < results.size() ? results[i] : no_value);
      });
    }
    std::vector<int> outputs;
    for (const Port& port : scope.body.outputs) {
      if (port.name.empty()) fail("an output has no name");
      outputs.push_back(look_up(port.name, scope));
    }
    return outputs;
  }

  std::vector<int> add_node(const Node& node, NameScope& scope) {
    std::vector<int> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) inputs.push_back(look_up(name, scope));
    if (const LocalFunction* function = model_.function_for(node)) return add_call(node, *function, inputs, scope);

    const auto is = [&](std::string_view op_type, std::size_t input_count) {
      return node.op_type == op_type && node.domain.empty() && inputs.size() == input_count && node.outputs.size() == 1;
    };
    if (is("Identity", 1)) return inputs;
    if (is("Constant", 0) && node.attributes.size() == 1 && node.attributes.begin()->second.tensor)
      return {add_literal(node.outputs.front(), *node.attributes.begin()->second.tensor)};
    if (is("NonZero", 1)) return {positions_of(inputs[0], node, scope)};
    if (is("Compress", 2)) return {add_compress(node, inputs[0], inputs[1], scope)};
    return add_operation(node, std::move(inputs), scope.context, scope).outputs;
  }

  static std::shared_ptr<const NodeContext> inner_context(const Node& node, const NameScope& scope, int64_t opset,
                                                          Attributes arguments) {
    const NodeContext& outer = *scope.context;
    return std::make_shared<NodeContext>(
        NodeContext{opset, std::move(arguments), outer.prefix + node.label() + "/", outer.depth + 1});
  }

  std::vector<int> add_call(const Node& node, const LocalFunction& function, const std::vector<int>& inputs,
                            const NameScope& scope) {
    const std::vector<Port>& ports = function.body.inputs;
    if (inputs.size() > ports.size())
      fail("its body takes {}, but gets {}", counted(std::ssize(ports), "input", "inputs"), inputs.size());
    budget_.charge(function.defaults);
    NameScope inner{function.body, inner_context(node, scope, function.opset, arguments_of(node, function)),
                    scope.subgraph};
    for (std::size_t i = 0; i < ports.size(); ++i)
      inner.define(ports[i].name, i < inputs.size() ? inputs[i] : no_value);
    return add_nodes(inner);
  }

  Subgraph subgraph_of(const Node& node, const Body& body, NameScope& scope) {
    Subgraph subgraph{.body = &body};
    budget_.charge(scope.context->arguments);
    NameScope inner{body, inner_context(node, scope, scope.context->opset, scope.context->arguments), subgraph, &scope};
    for (const Port& port : body.inputs) inner.define(port.name, subgraph.inputs.emplace_back(add_value({port.name})));
    subgraph.outputs = add_nodes(inner);
    return subgraph;
  }

  const Operation& add_operation(const Node& node, std::vector<int> inputs, std::shared_ptr<const NodeContext> context,
                                 NameScope& scope) {
    std::vector<Subgraph> subgraphs;
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) subgraphs.push_back(subgraph_of(node, *attribute.graph, scope));
    }
    for (const std::string& name : node.captures) inputs.push_back(look_up(name, scope));
    Operation& operation = flow_.operations.emplace_back(Operation{.number = static_cast<int>(flow_.operations.size()),
                                                                   .node = &node,
                                                                   .context = std::move(context),
                                                                   .inputs = std::move(inputs),
                                                                   .subgraphs = std::move(subgraphs)});
    for (const std::string& name : node.outputs) operation.outputs.push_back(add_value({name, &operation}));
    scope.subgraph.operations.push_back(&operation);
    return operation;
  }

  /// Adds a node that does a part of the work of `whole`. At this opset, axes are attributes.
  int add_part(const Node& whole, const char* op_type, Attributes attributes, std::vector<int> inputs,
               NameScope& scope) {
    constexpr int64_t opset = 11;
    const Node& node =
        flow_.made_nodes.emplace_back(Node{.name = whole.label(),
                                           .op_type = op_type,
                                           .inputs = {whole.inputs.begin(), whole.inputs.begin() + std::ssize(inputs)},
                                           .outputs = whole.outputs,
                                           .attributes = std::move(attributes)});
    auto context = std::make_shared<NodeContext>(NodeContext{opset, {}, scope.context->prefix, scope.context->depth});
    return add_operation(node, std::move(inputs), std::move(context), scope).outputs.front();
  }

  int positions_of(int mask, const Node& node, NameScope& scope) {
    const auto [known, is_new] = scope.positions.try_emplace(mask);
    if (is_new) known->second = add_part(node, "NonZero", {}, {mask}, scope);
    return known->second;
  }

  /// As a Gather at the positions where the mask is set, so that only the mask goes to the host.
  int add_compress(const Node& node, int data, int mask, NameScope& scope) {
    const Attribute zero{.integers = {0}};
    const auto only_row = [&](int matrix) { return add_part(node, "Squeeze", {{"axes", zero}}, {matrix}, scope); };
    if (!node.attributes.contains("axis")) data = only_row(add_part(node, "Flatten", {{"axis", zero}}, {data}, scope));
    return add_part(node, "Gather", node.attributes, {data, only_row(positions_of(mask, node, scope))}, scope);
  }

  Dataflow& flow_;
  const Model& model_;
  InliningBudget budget_;
};

}  // namespace

Dataflow::Dataflow(std::shared_ptr<const Model> model, std::vector<Port> inputs)
    : model(std::move(model)), inputs(std::move(inputs)) {
  Flattener{*this}.add_main_graph();
}

}  // namespace baton::onnx

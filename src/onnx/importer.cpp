#include "onnx/importer.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/limits.hpp"
#include "core/over_limit.hpp"
#include "core/text.hpp"
#include "onnx/flow_call.hpp"
#include "onnx/inlining_budget.hpp"
#include "onnx/operators/operators.hpp"

namespace baton::onnx {
namespace {

/// The values that are visible while one body is imported.
struct Scope {
  const Body& body;
  int64_t opset;
  const Attributes& arguments;   ///< Of the function that the body belongs to.
  const Scope* outer = nullptr;  ///< Null for the main graph and for a function, which capture nothing.
  std::string prefix;            ///< For the names of steps: the labels of the nodes that lead here.
  int depth = 0;
  /// An entry is empty for an optional output that its operator did not compute.
  std::unordered_map<std::string_view, std::optional<Item>> items;

  void define(const std::string& name, std::optional<Item> item) {
    if (!name.empty() && !items.emplace(name, std::move(item)).second) fail("{} is defined twice", in_quotes(name));
  }
};

class Importer {
 public:
  Importer(const Model& model, Builder& builder) : model_(model), builder_(builder), budget_(model) {}

  /// Imports the nodes of the scope's body, whose inputs are already defined, and returns its outputs.
  Items import_nodes(Scope& scope) {
    for (const Node& node : scope.body.nodes) naming_errors_after(node, [&] { import_node(node, scope); });
    Items outputs;
    for (const Port& port : scope.body.outputs) {
      if (port.name.empty()) fail("an output has no name");
      outputs.push_back(look_up(port.name, scope));
    }
    return outputs;
  }

  Items import_alone(const Node& node, const NodeContext& context, Items inputs) {
    const Body nothing;
    Scope scope{nothing, context.opset, context.arguments, nullptr, context.prefix, context.depth};
    for (std::size_t i = 0; i < node.captures.size(); ++i)
      scope.items.emplace(node.captures[i], inputs[node.inputs.size() + i]);
    inputs.resize(node.inputs.size());
    return results_of(node, std::move(inputs), scope);
  }

 private:
  Item look_up(const std::string& name, const Scope& innermost) {
    if (name.empty()) return Value{};
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto known = scope->items.find(name); known != scope->items.end()) {
        if (!known->second) fail<Unsupported>("{} is an optional output that Baton lacks", in_quotes(name));
        return *known->second;
      }
      const auto initializer = scope->body.initializers.find(name);
      if (initializer != scope->body.initializers.end()) return builder_.constant(initializer->second);
    }
    fail("{} is used, but nothing defines it", in_quotes(name));
  }

  void import_node(const Node& node, Scope& scope) {
    if (scope.depth > 0) budget_.charge(node, scope.arguments, scope.prefix.size());
    Items inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& input : node.inputs) inputs.push_back(look_up(input, scope));
    const Items results = node.has_references()
                              ? results_of(with_arguments(node, scope.arguments), std::move(inputs), scope)
                              : results_of(node, std::move(inputs), scope);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const bool is_computed = i < results.size() && is_present(results[i]);
      scope.define(node.outputs[i], is_computed ? std::optional{results[i]} : std::nullopt);
    }
  }

  Items results_of(const Node& node, Items inputs, const Scope& scope) {
    const std::string name = scope.prefix + node.label();
    if (const LocalFunction* function = model_.function_for(node)) {
      budget_.charge(function->defaults);
      const Attributes arguments = arguments_of(node, *function);
      // A caller may leave out the last inputs.
      if (inputs.size() < function->body.inputs.size()) inputs.resize(function->body.inputs.size());
      return inline_body({function->body, function->opset, arguments, nullptr, name + "/", scope.depth + 1}, inputs);
    }
    builder_.set_name(name);
    const Operator& op = *find_operator(node.qualified_type());
    if (op.import != nullptr) {
      Values tensors;
      tensors.reserve(inputs.size());
      for (std::size_t i = 0; i < inputs.size(); ++i) tensors.push_back(tensor_in(inputs[i], node.inputs[i]));
      const Values results = op.import(Call{builder_, node, scope.opset, std::move(tensors)});
      return {results.begin(), results.end()};
    }
    const auto run = [&](const Body& body, const Items& given) {
      Items outputs = inline_body({body, scope.opset, scope.arguments, &scope, name + "/", scope.depth + 1}, given);
      builder_.set_name(name);
      return outputs;
    };
    Items results = op.import_flow(FlowCall{builder_, node, scope.opset, std::move(inputs), run});
    for (const Item& result : results) {
      if (const auto* sequence = std::get_if<Sequence>(&result)) budget_.charge_values((*sequence)->size());
    }
    return results;
  }

  Items inline_body(Scope scope, const Items& inputs) {
    const Body& body = scope.body;
    check_nesting(scope.depth);
    budget_.charge(body, scope.prefix.size());
    if (inputs.size() != body.inputs.size())
      fail("its body takes {}, but gets {}", counted(std::ssize(body.inputs), "input", "inputs"), inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) scope.define(body.inputs[i].name, inputs[i]);
    return import_nodes(scope);
  }

  const Model& model_;
  Builder& builder_;
  InliningBudget budget_;
};

void with_importer(const Model& model, Builder& builder, const std::function<void(Importer&)>& action) {
  limits::MemoryBudget folding{"computing with this model's constants", limits::folding_bytes};
  folding.grant_for_stored(model.stored_bytes);
  Importer importer{model, builder};
  builder.nested([&] { action(importer); }, folding);
}

}  // namespace

void rethrow_naming(const Node& node) {
  const auto in_context = [&](const Error& error) {
    return formatted("{} node {}: {}", escaped(node.op_type), in_quotes(node.label()), error.what());
  };
  try {
    throw;
  } catch (const InvalidType& error) {
    throw InvalidType{in_context(error)};
  } catch (const OverLimit& error) {
    throw OverLimit{in_context(error)};
  } catch (const InvalidArgument& error) {
    throw InvalidArgument{in_context(error)};
  } catch (const NeedsValues& need) {
    throw NeedsValues{in_context(need), need.inputs};
  } catch (const Unsupported& error) {
    throw Unsupported{in_context(error)};
  }
}

void import_part(const Model& model, Builder& builder, const std::function<void(const ImportNode&)>& import_nodes) {
  with_importer(model, builder,
                [&](Importer& importer) { import_nodes(std::bind_front(&Importer::import_alone, &importer)); });
}

Values import_model(const Model& model, Builder& builder, std::span<const Port> ports, std::span<const Value> inputs) {
  const Attributes no_arguments;
  Scope scope{model.graph, model.opset, no_arguments};
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (inputs[i].is_present()) scope.define(ports[i].name, inputs[i]);
  }
  Items results;
  with_importer(model, builder, [&](Importer& importer) { results = importer.import_nodes(scope); });

  Values outputs;
  for (const Port& port : model.graph.outputs) {
    if (!std::holds_alternative<Value>(results[outputs.size()]))
      fail<Unsupported>("output {} is not a tensor", in_quotes(port.name));
    const Value& value = outputs.emplace_back(std::get<Value>(results[outputs.size()]));
    if (value.dtype != port.dtype && !model.graph.untyped_outputs.contains(port.name))
      fail<InvalidType>("output {} is declared, but its node gives {}", port, value.dtype);
  }
  return outputs;
}

}  // namespace baton::onnx

// Turns an ONNX model into a graph: a function that adds its nodes to a Builder, for inputs of symbolic sizes.
#include "onnx/load.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/environment.hpp"
#include "core/text.hpp"
#include "graph/recording/graph_editor.hpp"
#include "onnx/node_order.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/output_types.hpp"
#include "onnx/tensor_data.hpp"

namespace baton {
namespace onnx {
namespace {

constexpr int64_t oldest_opset = 7;
/// A later opset may change what an operator means, as 13 did for Softmax.
constexpr int64_t newest_opset = 29;

const Operator* operator_for(const Node& node) {
  static const auto table = [] {
    std::map<std::string_view, const Operator*> all;
    for (const auto group : {attention_operators(), elementwise_operators(), indexing_operators(), layer_operators(),
                             quantisation_operators(), reduction_operators(), shape_operators()}) {
      for (const Operator& op : group) all.emplace(op.op_type, &op);
    }
    return all;
  }();
  const auto found = table.find(node.op_type);
  return node.domain.empty() && found != table.end() ? found->second : nullptr;
}

/// What the values of a node's attributes ask for and Baton lacks, as far as that shows without the inputs' shapes.
std::optional<std::string> lack_in(const Node& node) {
  try {
    Builder unused;
    const Call call{unused, node, 0, {}};
    for (const char* name : {"to", "output_dtype", "stash_type"}) {
      if (call.integer(name, 0) != 0) dtype_from_code(call.integer(name));
    }
    const std::size_t axes = call.integers("kernel_shape").value_or(std::vector<int64_t>{}).size();
    if (axes > 2) return formatted("a window over {} axes", axes);
  } catch (const Unsupported& error) {
    return error.what();
  }
  return std::nullopt;
}

void check_support(const Model& model, const std::filesystem::path& path) {
  std::map<std::string, int> operators;
  std::set<std::string> others = model.obstacles;
  if (model.opset < oldest_opset && !model.nodes.empty()) {
    others.insert(formatted("opset {} (the oldest that it takes is {})", model.opset, oldest_opset));
  }
  if (model.opset > newest_opset && environment("BATON_ALLOW_NEWER_OPSET").value_or("0") == "0") {
    others.insert(
        formatted("opset {0} (the newest that it knows is {1}. Export the model for that, or set "
                  "BATON_ALLOW_NEWER_OPSET=1 to run it with the meanings of opset {1})",
                  model.opset, newest_opset));
  }
  for (const Node& node : model.nodes) {
    const Operator* op = operator_for(node);
    if (op == nullptr) {
      ++operators[escaped(node.domain.empty() ? node.op_type : node.domain + "." + node.op_type)];
      continue;
    }
    if (const auto lack = lack_in(node)) others.insert(formatted("{} in {}", *lack, node.op_type));
    for (const auto& [name, attribute] : node.attributes) {
      if (formatted(" {} ", op->attributes).find(" " + name + " ") != std::string::npos) continue;
      others.insert(formatted("attribute {} of {}", in_quotes(name), node.op_type));
    }
  }
  std::vector<std::string> missing;
  missing.reserve(operators.size() + others.size());
  for (const auto& [name, count] : operators) {
    missing.push_back(formatted("operator {} ({})", name, counted(count, "node", "nodes")));
  }
  missing.insert(missing.end(), others.begin(), others.end());
  if (!missing.empty()) fail<Unsupported>("{} needs what Baton lacks: {}", in_quotes(path.string()), joined(missing));
}

/// An initializer that is also listed as an input is a plain weight before IR 4, and a default from then on.
std::vector<Port> ports_of_inputs(const Model& model) {
  constexpr int64_t first_ir_with_defaults = 4;
  std::vector<Port> ports;
  for (Port port : model.inputs) {
    port.is_optional = model.initializers.contains(port.name);
    if (port.is_optional && model.ir_version < first_ir_with_defaults) continue;
    // Some converters call every free axis "?" or "dynamic". Such a name does not even hint that the sizes are equal.
    const std::vector<Extent> declared = port.shape;
    for (Extent& extent : port.shape) {
      if (extent.name == "?" || std::ranges::count(declared, extent.name, &Extent::name) > 1) extent.name.clear();
    }
    ports.push_back(std::move(port));
  }
  return ports;
}

class Importer {
 public:
  Importer(const Model& model, Builder& builder) : model_(model), builder_(builder) {}

  void define(const std::string& name, const Value& value) {
    if (!name.empty() && !values_.emplace(name, value).second) fail("{} is defined twice", in_quotes(name));
  }

  Value value_of(const std::string& name) {
    if (name.empty()) return {};
    if (const auto known = values_.find(name); known != values_.end()) {
      if (!known->second.is_present()) fail<Unsupported>("{} is an optional output that Baton lacks", in_quotes(name));
      return known->second;
    }
    const auto initializer = model_.initializers.find(name);
    if (initializer == model_.initializers.end()) fail("{} is used, but nothing defines it", in_quotes(name));
    return builder_.constant(initializer->second);
  }

  void import(const Node& node) {
    const std::string& name = node.label();
    const auto in_context = [&](const Error& error) {
      return formatted("{} node {}: {}", node.op_type, in_quotes(name), error.what());
    };
    try {
      Values inputs;
      for (const std::string& input : node.inputs) inputs.push_back(value_of(input));
      builder_.set_name(name);
      Values results = operator_for(node)->import(Call{builder_, node, model_.opset, std::move(inputs)});
      results.resize(node.outputs.size());
      for (std::size_t i = 0; i < results.size(); ++i) define(node.outputs[i], results[i]);
    } catch (const InvalidType& error) {
      throw InvalidType{in_context(error)};
    } catch (const InvalidArgument& error) {
      throw InvalidArgument{in_context(error)};
    } catch (const NeedsValues& need) {
      throw NeedsValues{in_context(need), need.inputs};
    } catch (const Unsupported& error) {
      throw Unsupported{in_context(error)};
    }
  }

 private:
  const Model& model_;
  Builder& builder_;
  std::unordered_map<std::string_view, Value> values_;
};

Trace trace_of(const std::shared_ptr<const Model>& model) {
  return [model, ports = ports_of_inputs(*model)](Builder& builder, std::span<const Value> inputs) {
    Importer importer{*model, builder};
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (inputs[i].is_present()) importer.define(ports[i].name, inputs[i]);
    }
    limits::MemoryBudget folding{"computing with this model's constants", limits::folding_bytes};
    folding.grant_for_stored(model->stored_bytes);
    builder.nested([&] { std::ranges::for_each(model->nodes, std::bind_front(&Importer::import, &importer)); },
                   folding);
    Values outputs;
    for (const Port& port : model->outputs) {
      const Value& value = outputs.emplace_back(importer.value_of(port.name));
      if (!value.is_present()) fail("an output has no name");
      if (value.dtype != port.dtype && !model->untyped_outputs.contains(port.name))
        fail<InvalidType>("output {} is declared, but its node gives {}", port, value.dtype);
    }
    return outputs;
  };
}

}  // namespace

Loaded load(const std::filesystem::path& path, const Device& device, GraphOptions options) {
  const auto model = std::make_shared<Model>(read_model(path));
  check_support(*model, path);
  put_in_order(model->nodes);
  infer_output_types(*model);
  Graph graph{path.filename().string(), device, std::move(options)};
  Internal::editor(graph).adopt_model(ports_of_inputs(*model), model->outputs, trace_of(model));
  graph.build();
  return {graph, std::move(model->saved_files)};
}

}  // namespace onnx

Graph load(const std::filesystem::path& path, const Device& device, GraphOptions options) {
  return onnx::load(path, device, std::move(options)).graph;
}

}  // namespace baton

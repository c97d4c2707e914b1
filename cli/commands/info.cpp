// Describes a model from its file alone, so it works for one that Baton can't run, and needs no device.
#include <algorithm>

#include "common.hpp"
#include "core/table.hpp"
#include "onnx/load.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/output_types.hpp"
#include "onnx/support.hpp"

namespace baton::cli {
namespace {

struct OperatorUse {
  int64_t nodes = 0;
  bool is_supported = false;
};

struct Contents {
  std::map<std::string, OperatorUse> operators;
  int64_t parameters = 0;
  std::set<const onnx::LocalFunction*> functions;
};

/// A subgraph or a function's body counts once, however often it runs.
void count_contents(const onnx::Model& model, const onnx::Body& body, Contents& contents) {
  for (const auto& [name, weight] : body.initializers) contents.parameters += element_count(weight.operand.shape);
  for (const onnx::Node& node : body.nodes) {
    if (const onnx::LocalFunction* function = model.function_for(node)) {
      if (contents.functions.insert(function).second) count_contents(model, function->body, contents);
    } else {
      OperatorUse& use = contents.operators[node.qualified_type()];
      use = {use.nodes + 1, onnx::find_operator(node.qualified_type()) != nullptr};
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.tensor) contents.parameters += element_count(attribute.tensor->operand.shape);
      if (attribute.graph) count_contents(model, *attribute.graph, contents);
    }
  }
}

/// `unknown` has the names of those whose dtype the Port can't show.
Json described_ports(const std::vector<Port>& ports, const std::set<std::string>& unknown) {
  Json all = Json::array();
  for (const Port& port : ports) {
    Json shape = port.has_rank ? Json::array() : Json{};
    for (const auto& [size, name] : port.shape)
      shape.push_back(size >= 0 ? Json(size) : (name.empty() ? Json{} : Json(name)));
    all.push_back({{"name", port.name},
                   {"dtype", unknown.contains(port.name) ? Json{} : Json(to_string(port.dtype))},
                   {"shape", shape},
                   {"is_optional", port.is_optional}});
  }
  return all;
}

std::string port_table(const std::vector<Port>& ports, const std::set<std::string>& unknown) {
  std::vector<Row> rows;
  for (const Port& port : ports) {
    const std::string unnamed = to_string(Port{"", port.dtype, port.shape, port.has_rank, port.is_optional});
    rows.push_back({escaped(port.name), unknown.contains(port.name) ? "?" : std::string{to_string(port.dtype)},
                    unnamed.substr(unnamed.find('['))});
  }
  return format_table(rows, "lll");
}

/// The most used first.
std::string operator_table(const Contents& contents) {
  std::vector<std::pair<std::string, OperatorUse>> uses(contents.operators.begin(), contents.operators.end());
  std::ranges::stable_sort(uses, std::greater{}, [](const auto& use) { return use.second.nodes; });
  std::vector<Row> rows;
  rows.reserve(uses.size());
  for (const auto& [name, use] : uses)
    rows.push_back({escaped(name), std::to_string(use.nodes), use.is_supported ? "" : "missing"});
  return format_table(rows, "lrl");
}

/// A value may be a whole vocabulary, so only its start is shown.
std::string metadata_table(const onnx::Model& model) {
  constexpr std::size_t longest = 60;
  std::vector<Row> rows;
  for (const auto& [key, value] : model.metadata) {
    std::size_t length = std::min(value.size(), longest);
    while (length > 0 && length < value.size() && (value[length] & 0xC0) == 0x80) --length;
    const std::string rest = length < value.size() ? formatted("... ({})", format_bytes(std::ssize(value))) : "";
    rows.push_back({escaped(key), escaped(value.substr(0, length)) + rest});
  }
  return format_table(rows, "ll");
}

}  // namespace

int describe_model(const Request& request) {
  const std::filesystem::path path = request.subject.front();
  onnx::Model model = onnx::read_model(path);
  const std::vector<std::string> missing = onnx::missing_features(model);
  std::set<std::string> unknown = model.graph.unreadable_ports;
  if (missing.empty()) {
    onnx::infer_output_types(model);
  } else {
    unknown.insert(model.graph.untyped_outputs.begin(), model.graph.untyped_outputs.end());
  }
  const std::vector<Port> inputs = onnx::ports_of_inputs(model);
  Contents contents;
  count_contents(model, model.graph, contents);

  if (request.json) {
    Json operators = Json::object();
    for (const auto& [name, use] : contents.operators) operators[name] = use.nodes;
    print_json({{"model", path.filename().string()},
                {"ir_version", model.ir_version},
                {"opset", model.opset},
                {"bytes", model.stored_bytes},
                {"parameters", contents.parameters},
                {"inputs", described_ports(inputs, unknown)},
                {"outputs", described_ports(model.graph.outputs, unknown)},
                {"operators", operators},
                {"metadata", model.metadata},
                {"missing", missing}});
    return 0;
  }
  print("{}: opset {}, IR version {}, {} stored numbers, {}\n", escaped(path.filename().string()), model.opset,
        model.ir_version, contents.parameters, format_bytes(model.stored_bytes));
  print("Inputs\n{}Outputs\n{}Operators\n{}", port_table(inputs, unknown), port_table(model.graph.outputs, unknown),
        operator_table(contents));
  if (!model.metadata.empty()) print("Metadata\n{}", metadata_table(model));
  if (missing.empty()) {
    print("Baton has every operator, attribute and dtype that it uses.\n");
  } else {
    print("Baton can't run it, and lacks\n  {}\n", joined(missing, "\n  "));
  }
  return 0;
}

}  // namespace baton::cli

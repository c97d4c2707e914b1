// Turns an ONNX model into a graph: a function that adds its nodes to a Builder, for inputs of symbolic sizes.
#include "onnx/load.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "graph/recording/graph_editor.hpp"
#include "onnx/cutting/cut.hpp"
#include "onnx/importer.hpp"
#include "onnx/output_types.hpp"
#include "onnx/support.hpp"

namespace baton {
namespace onnx {
namespace {

Trace trace_of(const std::shared_ptr<const Model>& model) {
  return [model, ports = ports_of_inputs(*model)](Builder& builder, std::span<const Value> inputs) {
    return import_model(*model, builder, ports, inputs);
  };
}

}  // namespace

std::vector<Port> ports_of_inputs(const Model& model) {
  constexpr int64_t first_ir_with_defaults = 4;
  std::vector<Port> ports;
  for (Port port : model.graph.inputs) {
    port.is_optional = model.graph.initializers.contains(port.name);
    if (port.is_optional && model.ir_version < first_ir_with_defaults) continue;
    // Some converters call every free axis "?" or "dynamic". Such a name does not mean that the sizes are equal.
    const std::vector<Extent> declared = port.shape;
    for (Extent& extent : port.shape) {
      if (extent.name == "?" || std::ranges::count(declared, extent.name, &Extent::name) > 1) extent.name.clear();
    }
    ports.push_back(std::move(port));
  }
  return ports;
}

Loaded load(const ModelSource& source, const Device& device, GraphOptions options) {
  const auto model = std::make_shared<Model>(read_model(source));
  if (const std::vector<std::string> missing = missing_features(*model); !missing.empty())
    fail<Unsupported>("{} needs what Baton lacks: {}", label_of(source), joined(missing));
  return {graph_of(model, file_name_of(source), device, std::move(options)), std::move(model->saved_files)};
}

Graph graph_of(const std::shared_ptr<Model>& model, std::string name, const Device& device, GraphOptions options) {
  infer_output_types(*model);
  std::shared_ptr<const Routine> routine = cut_model(model, ports_of_inputs(*model), device == Device::cpu());
  if (routine) check_four_bit_uses(model->graph);
  Graph graph{std::move(name), device, std::move(options)};
  Internal::editor(graph).adopt_model(ports_of_inputs(*model), model->graph.outputs, trace_of(model),
                                      std::move(routine), model->metadata);
  graph.build();
  return graph;
}

}  // namespace onnx

Graph load(const std::filesystem::path& path, const Device& device, GraphOptions options) {
  return onnx::load(path, device, std::move(options)).graph;
}

Graph load(std::span<const std::byte> model, const Device& device, GraphOptions options,
           const std::filesystem::path& weights_folder) {
  const std::string_view bytes{reinterpret_cast<const char*>(model.data()), model.size()};
  return onnx::load(onnx::ModelBytes{bytes, weights_folder}, device, std::move(options)).graph;
}

}  // namespace baton

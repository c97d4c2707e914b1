#include "source_graph.hpp"

#include <algorithm>
#include <utility>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "onnx/tensor_data.hpp"

namespace baton::provider {
namespace {

/// Runs `read`, and returns the message of its error, if it has one.
template <class Read>
std::optional<std::string> error_of(const Read& read) {
  try {
    read();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

int64_t standard_opset(const OrtGraph* graph) {
  std::vector<const char*> domains(get(ort().Graph_GetNumOperatorSets, graph));
  std::vector<int64_t> versions(domains.size());
  check(ort().Graph_GetOperatorSets(graph, domains.data(), versions.data(), domains.size()));
  const auto found = std::ranges::find(domains, std::string_view{});
  return found == domains.end() ? 0 : versions[found - domains.begin()];
}

/// Before 1.24, a scalar can't be told from a tensor of unknown rank.
bool is_known_scalar([[maybe_unused]] const OrtTensorTypeAndShapeInfo* type) {
#if ORT_API_VERSION >= 24
  if (ort_version() >= 24) return ort().TensorTypeAndShape_HasShape(type);
#endif
  return false;
}

void read_type(const OrtValueInfo* info, SourceValue& value) {
  const OrtTypeInfo* const type = get(ort().GetValueInfoTypeInfo, info);
  const ONNXType kind = type == nullptr ? ONNX_TYPE_UNKNOWN : get(ort().GetOnnxTypeFromTypeInfo, type);
  value.is_tensor = kind == ONNX_TYPE_TENSOR;
  if (kind == ONNX_TYPE_SEQUENCE || kind == ONNX_TYPE_OPTIONAL) return;
  if (!value.is_tensor) fail<Unsupported>("{}, which is not a tensor", in_quotes(value.port.name));

  const OrtTensorTypeAndShapeInfo* const tensor = get(ort().CastTypeInfoToTensorInfo, type);
  value.port.dtype = onnx::dtype_from_code(get(ort().GetTensorElementType, tensor));
  const Dims sizes{get_list(ort().GetDimensionsCount, ort().GetDimensions, tensor)};
  const std::vector<const char*> names = get_list(ort().GetDimensionsCount, ort().GetSymbolicDimensions, tensor);
  value.port.has_rank = !names.empty() || is_known_scalar(tensor);
  for (int axis = 0; axis < sizes.size(); ++axis)
    value.port.shape.push_back(sizes[axis] >= 0 ? Extent{sizes[axis]} : Extent{names[axis]});
}

template <class Element>
std::vector<Element> elements_of(const OrtOpAttr* attribute, OrtOpAttrType type) {
  // Asking with no room gives the size, and an error unless that is 0.
  std::size_t bytes = 0;
  ort().ReleaseStatus(ort().ReadOpAttr(attribute, type, nullptr, 0, &bytes));
  std::vector<Element> elements(bytes / sizeof(Element));
  if (bytes > 0) check(ort().ReadOpAttr(attribute, type, elements.data(), bytes, &bytes));
  return elements;
}

std::vector<Port> ports_of(std::span<const SourceValue> values) {
  std::vector<Port> ports(values.size());
  std::ranges::transform(values, ports.begin(), &SourceValue::port);
  return ports;
}

std::vector<std::string> names_of(std::span<const SourceValue> values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), [](const SourceValue& value) { return value.port.name; });
  return names;
}

/// Each body holds the constants that it reads, even those of an outer graph.
onnx::Body body_of(const SourceGraph& graph, std::span<const SourceValue> inputs) {
  onnx::Body body{.inputs = ports_of(inputs), .outputs = ports_of(graph.outputs)};
  std::set<std::string> defined{""};
  for (const Port& port : body.inputs) defined.insert(port.name);
  const auto use = [&](const SourceValue& value) {
    if (defined.contains(value.port.name)) return;
    if (value.constant) body.initializers.emplace(value.port.name, *value.constant);
    if (!value.constant) body.captures.insert(value.port.name);
  };
  for (const SourceNode& source : graph.nodes) {
    std::ranges::for_each(source.inputs, use);
    for (const std::string& name : source.node.captures) {
      if (!defined.contains(name)) body.captures.insert(name);
    }
    defined.insert(source.node.outputs.begin(), source.node.outputs.end());
    body.nodes.push_back(source.node);
  }
  for (const SourceValue& output : graph.outputs) {
    use(output);
    if (!output.is_tensor) body.untyped_outputs.insert(output.port.name);
  }
  return body;
}

class GraphReader {
 public:
  /// `owner` is null for an initializer, which lives as long as its graph.
  using Keep = std::function<Snapshot(const HostTensor&, const std::shared_ptr<OrtValue>& owner)>;

  explicit GraphReader(Keep keep) : keep_(std::move(keep)) {}

  SourceGraph read(const OrtGraph* graph) {
    SourceGraph source{.opset = standard_opset(graph)};
    for (const OrtNode* node : get_list(ort().Graph_GetNumNodes, ort().Graph_GetNodes, graph)) {
      source.nodes.push_back(read_node(node));
      for (const OrtValueInfo* input : inputs_of(node))
        source.reads_outer_values |= input != nullptr && get(ort().ValueInfo_IsFromOuterScope, input);
    }
    source.outputs = read_values(get_list(ort().Graph_GetNumOutputs, ort().Graph_GetOutputs, graph));

    std::set<std::string_view> used;
    for (const SourceValue& output : source.outputs) used.insert(output.port.name);
    for (const SourceNode& node : source.nodes) {
      used.insert(node.node.inputs.begin(), node.node.inputs.end());
      for (const SourceValue& capture : node.captures) used.insert(capture.port.name);
    }
    used.erase("");
    for (SourceNode& node : source.nodes) {
      for (SourceValue& output : node.outputs) output.is_read = used.contains(output.port.name);
    }
    return source;
  }

  std::vector<SourceValue> read_values(const std::vector<const OrtValueInfo*>& infos) {
    std::vector<SourceValue> values(infos.size());
    for (std::size_t i = 0; i < infos.size(); ++i) {
      if (infos[i] == nullptr) continue;
      SourceValue& value = values[i];
      value.port.name = get(ort().GetValueInfoName, infos[i]);
      value.is_constant = get(ort().ValueInfo_IsConstantInitializer, infos[i]);
      value.obstacle = error_of([&] {
        if (!value.is_constant) return read_type(infos[i], value);
        value.constant = initializer(infos[i], value.port.name);
        value.port.dtype = value.constant->operand.dtype;
      });
    }
    return values;
  }

  static std::vector<const OrtValueInfo*> inputs_of(const OrtNode* node) {
    return get_list(ort().Node_GetNumInputs, ort().Node_GetInputs, node);
  }
  static std::vector<const OrtValueInfo*> outputs_of(const OrtNode* node) {
    return get_list(ort().Node_GetNumOutputs, ort().Node_GetOutputs, node);
  }

  /// The names of the partitions that it has met.
  const std::vector<std::string>& partitions() const { return partitions_; }
  /// About the size that a file of what it has read would have.
  int64_t stored_bytes() const { return stored_bytes_; }

 private:
  SourceNode read_node(const OrtNode* handle) {
    constexpr int64_t bytes_per_node = 128;
    stored_bytes_ += bytes_per_node;
    SourceNode source{
        .handle = handle,
        .inputs = read_values(inputs_of(handle)),
        .captures = read_values(get_list(ort().Node_GetNumImplicitInputs, ort().Node_GetImplicitInputs, handle)),
        .outputs = read_values(outputs_of(handle))};
    onnx::Node& node = source.node;
    node = {.name = get(ort().Node_GetName, handle),
            .op_type = get(ort().Node_GetOperatorType, handle),
            .domain = get(ort().Node_GetDomain, handle),
            .inputs = names_of(source.inputs),
            .outputs = names_of(source.outputs)};
    if (node.domain == "ai.onnx") node.domain.clear();
    source.is_partition = node.domain == provider_name;
    if (source.is_partition) {
      node.op_type = node.name;
      partitions_.push_back(node.name);
      return source;
    }
    source.obstacle = error_of([&] {
      const char* const owner = get(ort().Node_GetEpName, handle);
      if (owner != nullptr && *owner != '\0') fail<Unsupported>("{} has taken it", owner);
      for (const OrtOpAttr* attribute : get_list(ort().Node_GetNumAttributes, ort().Node_GetAttributes, handle))
        node.attributes.emplace(get(ort().OpAttr_GetName, attribute), read_attribute(attribute));
      read_subgraphs(source);
    });
    return source;
  }

  void read_subgraphs(SourceNode& source) {
    std::vector<const OrtGraph*> graphs(get(ort().Node_GetNumSubgraphs, source.handle));
    if (graphs.empty()) return;
    std::vector<const char*> names(graphs.size());
    check(ort().Node_GetSubgraphs(source.handle, graphs.data(), graphs.size(), names.data()));
    for (std::size_t i = 0; i < graphs.size(); ++i) {
      // Old models list a subgraph's initializers among its inputs.
      std::vector<SourceValue> inputs =
          read_values(get_list(ort().Graph_GetNumInputs, ort().Graph_GetInputs, graphs[i]));
      std::erase_if(inputs, [](const SourceValue& input) { return input.is_constant; });
      const std::span<const SourceValue> outer = std::exchange(captures_, source.captures);
      const std::optional<std::string> error = error_of([&] { source.subgraphs.push_back(read(graphs[i])); });
      captures_ = outer;
      if (error) throw Unsupported{*error};
      const auto body = std::make_shared<onnx::Body>(body_of(source.subgraphs.back(), inputs));
      std::ranges::copy(body->captures, std::back_inserter(source.node.captures));
      source.node.attributes[names[i]].graph = body;
    }
  }

  onnx::Attribute read_attribute(const OrtOpAttr* handle) {
    onnx::Attribute attribute;
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    ort().ReleaseStatus(ort().OpAttr_GetType(handle, &type));  // It fails for a TypeProto.
    switch (type) {
      case ORT_OP_ATTR_INT:
      case ORT_OP_ATTR_INTS: attribute.integers = elements_of<int64_t>(handle, type); break;
      case ORT_OP_ATTR_FLOAT:
      case ORT_OP_ATTR_FLOATS:
        std::ranges::copy(elements_of<float>(handle, type), std::back_inserter(attribute.reals));
        break;
      case ORT_OP_ATTR_STRING: {
        const std::vector<char> text = elements_of<char>(handle, type);
        attribute.text.emplace(text.begin(), text.end());
        break;
      }
      case ORT_OP_ATTR_STRINGS: {
        // Each ends with a zero.
        const std::vector<char> texts = elements_of<char>(handle, type);
        for (std::size_t start = 0; start < texts.size(); start += attribute.texts.back().size() + 1)
          attribute.texts.emplace_back(&texts[start]);
        break;
      }
      case ORT_OP_ATTR_TENSOR: {
        const std::shared_ptr<OrtValue> value{get(ort().OpAttr_GetTensorAttributeAsOrtValue, handle),
                                              ort().ReleaseValue};
        attribute.tensor = snapshot_of(HostTensor{value.get()}, value);
        break;
      }
      default: break;  // A subgraph is read apart, and no operator needs a TypeProto.
    }
    return attribute;
  }

  Snapshot initializer(const OrtValueInfo* info, const std::string& name) {
    // ONNX Runtime can't load an outer graph's external data through a subgraph.
    if (get(ort().ValueInfo_IsFromOuterScope, info)) {
      for (const SourceValue& capture : captures_) {
        if (capture.port.name == name && capture.constant) return *capture.constant;
      }
    }
    const OrtValue* const value = get(ort().ValueInfo_GetInitializerValue, info);
    if (value == nullptr) fail<Unsupported>("an initializer without a value");
    if (const auto known = initializers_.find(value); known != initializers_.end()) return known->second;
    return initializers_.emplace(value, snapshot_of(HostTensor{value}, nullptr)).first->second;
  }

  Snapshot snapshot_of(const HostTensor& tensor, const std::shared_ptr<OrtValue>& owner) {
    stored_bytes_ += std::ssize(tensor.bytes);
    return keep_(tensor, owner);
  }

  Keep keep_;
  std::span<const SourceValue> captures_;  ///< Of the node whose subgraph is being read.
  std::map<const OrtValue*, Snapshot> initializers_;
  std::vector<std::string> partitions_;
  int64_t stored_bytes_ = 0;
};

}  // namespace

SourceGraph read_graph(const OrtGraph* graph) {
  const auto borrow = [](const HostTensor& tensor, const std::shared_ptr<OrtValue>& owner) {
    return onnx::raw_tensor(tensor.type_code, tensor.shape, [bytes = tensor.bytes, owner](std::span<std::byte> to) {
      std::ranges::copy(bytes.first(to.size()), to.begin());
    });
  };
  return GraphReader{borrow}.read(graph);
}

Snapshot PartitionReader::copy_of(const HostTensor& tensor) {
  const std::string_view bytes{reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
  const std::string key = formatted("{} {} {}", tensor.type_code, tensor.shape, digest(bytes));
  if (const auto known = weights_.find(key); known != weights_.end()) return known->second;
  const auto fetch = [copy = copier_.copy(bytes)](std::span<std::byte> to) { copy.read(0, to); };
  return weights_.emplace(key, onnx::raw_tensor(tensor.type_code, tensor.shape, fetch)).first->second;
}

std::shared_ptr<const onnx::Model> PartitionReader::read(const OrtGraph* graph, const OrtNode* fused_node) {
  GraphReader reader{[this](const HostTensor& tensor, const auto& /*owner*/) { return copy_of(tensor); }};
  SourceGraph source = reader.read(graph);
  source.outputs = reader.read_values(GraphReader::outputs_of(fused_node));
  onnx::Model model{.ir_version = get(ort().Graph_GetOnnxIRVersion, graph),
                    .opset = source.opset,
                    .graph = body_of(source, reader.read_values(GraphReader::inputs_of(fused_node))),
                    .stored_bytes = reader.stored_bytes()};
  for (const std::string& name : reader.partitions()) {
    const onnx::Model& inner = *models_.at(name);
    model.functions.insert(inner.functions.begin(), inner.functions.end());
    model.functions[{formatted("{}.{}", provider_name, name), ""}] = {.body = inner.graph, .opset = inner.opset};
    model.stored_bytes += inner.stored_bytes;
  }
  return models_[get(ort().Node_GetName, fused_node)] = std::make_shared<const onnx::Model>(std::move(model));
}

}  // namespace baton::provider

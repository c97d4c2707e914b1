// Parses a ModelProto. The file is untrusted, so each part is charged to a memory budget, and recursion is bounded.
#include <algorithm>

#include "core/mistaken_files.hpp"
#include "core/text.hpp"
#include "onnx/field_numbers.hpp"
#include "onnx/model.hpp"
#include "onnx/node_order.hpp"
#include "onnx/tensor_data.hpp"
#include "onnx/wire.hpp"

namespace baton::onnx {
namespace {

std::string standard_domain_as_empty(std::string_view domain) { return std::string{domain == "ai.onnx" ? "" : domain}; }

std::string text_in(std::string_view message, std::uint32_t number) {
  return std::string{find_bytes(message, number).value_or("")};
}

/// The version of the standard domain among the OperatorSetIdProtos in field `number`.
std::optional<int64_t> standard_opset(std::string_view message, std::uint32_t number) {
  std::optional<int64_t> version;
  for_each_field(message, number, [&](Fields& field) {
    const std::string_view opset = field.bytes();
    if (standard_domain_as_empty(text_in(opset, OperatorSetIdProto::domain)).empty())
      version = find_integer(opset, OperatorSetIdProto::version).value_or(0);
  });
  return version;
}

/// Sets the port's rank and extents from a TypeProto.Tensor.
void read_shape(std::string_view tensor_type, Port& port) {
  const std::optional<std::string_view> shape = find_bytes(tensor_type, TypeProto::Tensor::shape);
  port.has_rank = shape.has_value();
  for_each_field(shape.value_or(""), TensorShapeProto::dim, [&](Fields& field) {
    if (port.shape.size() == max_rank) fail("{} has too many axes: the limit is {}", in_quotes(port.name), max_rank);
    const std::string_view dimension = field.bytes();
    const int64_t size = find_integer(dimension, TensorShapeProto::Dimension::dim_value).value_or(-1);
    port.shape.push_back(size >= 0 ? Extent{size} : Extent{text_in(dimension, TensorShapeProto::Dimension::dim_param)});
  });
}

/// Runs `read`. If that meets something that Baton lacks, returns what it is.
template <class Read>
std::optional<std::string> obstacle_in(const Read& read) {
  try {
    read();
    return std::nullopt;
  } catch (const Unsupported& error) {
    return error.what();
  }
}

/// What the readers of one file share.
struct ReadState {
  ModelFiles& files;
  ModelImage image;
  int64_t node_count = 0;
};

/// Reads one GraphProto or FunctionProto. The main graph has depth 0.
class BodyReader {
 public:
  BodyReader(ReadState& state, int depth) : state_(state), files_(state.files), depth_(depth) {
    check_nesting(depth);
    files_.take(sizeof(LocalFunction));
  }

  Body read_graph(std::string_view message) && {
    for (Fields fields{message}; fields.next();) {
      switch (fields.number()) {
        case GraphProto::node: read_node(fields.bytes()); break;
        case GraphProto::initializer: read_initializer(fields.bytes()); break;
        case GraphProto::input: read_port(fields.bytes(), body_.inputs); break;
        case GraphProto::output: read_port(fields.bytes(), body_.outputs); break;
        case GraphProto::sparse_initializer: {
          const std::string_view values = find_bytes(fields.bytes(), SparseTensorProto::values).value_or("");
          note_unreadable(text_in(values, TensorProto::name), "sparse initializers");
          break;
        }
        default: fields.skip();
      }
    }
    return finish();
  }

  LocalFunction read_function(std::string_view message, int64_t model_opset) && {
    Attributes defaults;
    for (Fields fields{message}; fields.next();) {
      switch (fields.number()) {
        case FunctionProto::node: read_node(fields.bytes()); break;
        case FunctionProto::input: add_port(fields.bytes(), body_.inputs); break;
        case FunctionProto::output: body_.untyped_outputs.insert(add_port(fields.bytes(), body_.outputs).name); break;
        case FunctionProto::attribute_proto: add_attribute(fields.bytes(), defaults, body_.obstacles); break;
        default: fields.skip();
      }
    }
    return {finish(), std::move(defaults), standard_opset(message, FunctionProto::opset_import).value_or(model_opset)};
  }

 private:
  Body finish() {
    find_captures();
    // Before IR version 4, every initializer is also listed as an input.
    for (const auto& [name, obstacle] : unreadable_ports_) {
      if (unreadable_.contains(name)) continue;
      body_.obstacles.insert(obstacle);
      body_.unreadable_ports.insert(name);
    }
    std::erase_if(body_.inputs, [&](const Port& input) { return unreadable_.contains(input.name); });
    put_in_order(body_.nodes);
    return std::move(body_);
  }

  /// Also reports each unreadable constant that is used. Exporters leave unused ones behind, which do no harm.
  void find_captures() {
    std::set<std::string_view> defined{""};
    for (const Port& input : body_.inputs) defined.insert(input.name);
    for (const Node& node : body_.nodes) defined.insert(node.outputs.begin(), node.outputs.end());
    const auto use = [&](const std::string& name) {
      if (const auto found = unreadable_.find(name); found != unreadable_.end()) {
        body_.obstacles.insert(found->second);
      } else if (!defined.contains(name) && !body_.initializers.contains(name)) {
        files_.take((4 * sizeof(std::string)) + (2 * name.size()));
        body_.captures.insert(name);
      }
    };
    for (const Node& node : body_.nodes) {
      std::ranges::for_each(node.inputs, use);
      std::ranges::for_each(node.captures, use);
    }
    for (const Port& output : body_.outputs) use(output.name);
  }

  void note_unreadable(std::string name, std::string obstacle) {
    files_.take(4 * sizeof(std::string));
    unreadable_.emplace(std::move(name), std::move(obstacle));
  }

  void read_initializer(std::string_view message) {
    const auto obstacle = obstacle_in([&] {
      NamedTensor tensor = read_tensor(message, state_.image, files_);
      body_.initializers.insert_or_assign(std::move(tensor.name), std::move(tensor.snapshot));
    });
    if (obstacle) note_unreadable(text_in(message, TensorProto::name), *obstacle);
  }

  Port& add_port(std::string_view name, std::vector<Port>& ports) {
    files_.take(sizeof(Port) + (max_rank * sizeof(Extent)));
    return ports.emplace_back(Port{.name = std::string{name}});
  }

  void read_port(std::string_view message, std::vector<Port>& ports) {
    Port& port = add_port(text_in(message, ValueInfoProto::name), ports);
    const std::string_view type = find_bytes(message, ValueInfoProto::type).value_or("");
    const std::optional<std::string_view> tensor = find_bytes(type, TypeProto::tensor_type);
    const int64_t code = find_integer(tensor.value_or(""), TypeProto::Tensor::elem_type).value_or(0);
    read_shape(tensor.value_or(""), port);
    // A subgraph's ports may be sequences, and need no types. Of the main graph's, only an output may omit its dtype.
    const bool is_output = &ports == &body_.outputs;
    if (code == 0 && (depth_ > 0 || (is_output && (tensor || type.empty())))) {
      if (is_output) body_.untyped_outputs.insert(port.name);
      return;
    }
    const auto obstacle = obstacle_in([&] {
      if (!tensor) fail<Unsupported>("{}, which is not a tensor", in_quotes(port.name));
      port.dtype = dtype_from_code(code);
    });
    if (obstacle) unreadable_ports_.emplace(port.name, *obstacle);
  }

  void read_node(std::string_view message) {
    if (++state_.node_count > limits::model_nodes) fail("it has too many nodes: the limit is {}", limits::model_nodes);
    files_.take(sizeof(Node));
    Node node;
    std::set<std::string> obstacles;
    for (Fields fields{message}; fields.next();) {
      files_.take(sizeof(std::string));
      switch (fields.number()) {
        case NodeProto::input: node.inputs.emplace_back(fields.bytes()); break;
        case NodeProto::output: node.outputs.emplace_back(fields.bytes()); break;
        case NodeProto::name: node.name = fields.bytes(); break;
        case NodeProto::op_type: node.op_type = fields.bytes(); break;
        case NodeProto::attribute: add_attribute(fields.bytes(), node.attributes, obstacles); break;
        case NodeProto::domain: node.domain = standard_domain_as_empty(fields.bytes()); break;
        case NodeProto::overload: node.overload = fields.bytes(); break;
        default: fields.skip();
      }
    }
    if (!obstacles.empty() && node.op_type == "Constant" && node.outputs.size() == 1)
      return note_unreadable(node.outputs.front(), *obstacles.begin());
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) std::ranges::copy(attribute.graph->captures, std::back_inserter(node.captures));
    }
    body_.obstacles.merge(obstacles);
    body_.nodes.push_back(std::move(node));
  }

  void add_attribute(std::string_view message, Attributes& attributes, std::set<std::string>& obstacles) {
    files_.take(sizeof(Attribute));
    if (const auto obstacle = obstacle_in([&] { attributes.insert(read_attribute(message)); }))
      obstacles.insert(*obstacle);
  }

  std::pair<std::string, Attribute> read_attribute(std::string_view message) {
    std::string name;
    Attribute attribute;
    int64_t type = 0;
    for (Fields fields{message}; fields.next();) {
      switch (fields.number()) {
        case AttributeProto::name: name = fields.bytes(); break;
        case AttributeProto::f:
        case AttributeProto::floats: fields.append_reals<float>(attribute.reals); break;
        case AttributeProto::i:
        case AttributeProto::ints: fields.append_integers(attribute.integers); break;
        case AttributeProto::s: attribute.text = fields.bytes(); break;
        case AttributeProto::strings:
          files_.take(sizeof(std::string));
          attribute.texts.emplace_back(fields.bytes());
          break;
        case AttributeProto::t: attribute.tensor = read_tensor(fields.bytes(), state_.image, files_).snapshot; break;
        case AttributeProto::g:
          attribute.graph = std::make_shared<Body>(BodyReader{state_, depth_ + 1}.read_graph(fields.bytes()));
          break;
        case AttributeProto::type: type = fields.integer(); break;
        case AttributeProto::ref_attr_name: attribute.reference = fields.bytes(); break;
        default: fields.skip();
      }
    }
    // Writers that follow proto3 leave out a single value that is zero or empty.
    if (type == AttributeProto::float_type && attribute.reals.empty()) attribute.reals = {0};
    if (type == AttributeProto::int_type && attribute.integers.empty()) attribute.integers = {0};
    if (type == AttributeProto::string_type && !attribute.text) attribute.text = "";
    return {std::move(name), std::move(attribute)};
  }

  ReadState& state_;
  ModelFiles& files_;
  int depth_;
  Body body_;
  /// The constants and the ports that Baton can't read, by name, each with what Baton lacks for it.
  std::map<std::string, std::string> unreadable_;
  std::map<std::string, std::string> unreadable_ports_;
};

Model parse_model(ModelFiles& files, ModelImage image) {
  const std::string_view message = image.bytes;
  const std::optional<std::string_view> graph = find_bytes(message, ModelProto::graph);
  // The opsets follow the graph, so a file may be cut off between the two.
  if (!graph || !find_bytes(message, ModelProto::opset_import)) throw protozero::end_of_buffer_exception{};
  ReadState state{files, std::move(image)};
  Model model{.ir_version = find_integer(message, ModelProto::ir_version).value_or(0),
              .opset = standard_opset(message, ModelProto::opset_import).value_or(0),
              .graph = BodyReader{state, 0}.read_graph(*graph)};
  for_each_field(message, ModelProto::functions, [&](Fields& field) {
    const std::string_view function = field.bytes();
    const Node caller{.op_type = text_in(function, FunctionProto::name),
                      .domain = standard_domain_as_empty(text_in(function, FunctionProto::domain)),
                      .overload = text_in(function, FunctionProto::overload)};
    if (model.function_for(caller) != nullptr) fail("function {} is defined twice", in_quotes(caller.qualified_type()));
    model.functions[{caller.qualified_type(), caller.overload}] =
        BodyReader{state, 1}.read_function(function, model.opset);
  });
  for_each_field(message, ModelProto::metadata_props, [&](Fields& field) {
    const std::string_view entry = field.bytes();
    files.take(4 * sizeof(std::string));
    model.metadata[text_in(entry, StringStringEntryProto::key)] = text_in(entry, StringStringEntryProto::value);
  });
  model.weight_files = files.weight_paths();
  model.saved_files = files.saved();
  model.stored_bytes = files.stored_bytes();
  return model;
}

[[noreturn]] void fail_as_no_model(const ModelFiles& files, const std::string& name) {
  const std::string head = files.model_head();
  if (const auto other = what_it_is_instead(head)) fail("{} is not an ONNX model: it is {}", name, *other);
  // Every exporter starts with the IR version, which is field 1.
  if (!head.starts_with('\x08')) fail("{} is not an ONNX model", name);
  fail("{} is cut short or damaged. It has {} bytes: compare that with the original", name, files.model_size());
}

}  // namespace

Model read_model(const ModelSource& source) {
  ModelFiles files{source};
  const std::string name = label_of(source);
  if (files.model_size() > limits::model_file_bytes) {
    if (what_it_is_instead(files.model_head())) fail_as_no_model(files, name);
    fail("{} has {}, but the limit for a model's own file is {}. Save its weights as external data", name,
         format_bytes(files.model_size()), format_bytes(limits::model_file_bytes));
  }
  const PrivateCopy copy = files.save_model();
  const std::shared_ptr<const char> bytes = copy.map();
  try {
    return parse_model(files, {copy, {bytes.get(), static_cast<std::size_t>(copy.size())}});
  } catch (const protozero::exception&) {
    fail_as_no_model(files, name);
  } catch (const InvalidArgument& error) {
    fail("{}: {}", name, error.what());
  }
}

}  // namespace baton::onnx

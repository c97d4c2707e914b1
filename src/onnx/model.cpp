#include "onnx/model.hpp"

#include <algorithm>

#include "core/mistaken_files.hpp"
#include "core/text.hpp"
#include "onnx/field_numbers.hpp"
#include "onnx/tensor_data.hpp"
#include "onnx/wire.hpp"

namespace baton::onnx {
namespace {

std::string own_domain_as_empty(std::string_view domain) { return std::string{domain == "ai.onnx" ? "" : domain}; }

std::string text_in(std::string_view message, std::uint32_t number) {
  return std::string{find_bytes(message, number).value_or("")};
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

class Reader {
 public:
  Reader(ModelFiles& files, ModelImage image) : files_(files), image_(std::move(image)) {}

  Model read() && {
    const std::string_view message = image_.bytes;
    const std::optional<std::string_view> graph = find_bytes(message, ModelProto::graph);
    // The opsets follow the graph, so a file may be cut off between the two.
    if (!graph || !find_bytes(message, ModelProto::opset_import)) throw protozero::end_of_buffer_exception{};
    model_.ir_version = find_integer(message, ModelProto::ir_version).value_or(0);
    for_each_field(message, ModelProto::opset_import, [&](Fields& field) {
      const std::string_view opset = field.bytes();
      if (own_domain_as_empty(text_in(opset, OperatorSetIdProto::domain)).empty())
        model_.opset = find_integer(opset, OperatorSetIdProto::version).value_or(0);
    });
    for (Fields fields{*graph}; fields.next();) read_graph_field(fields);
    report_unreadable_values();
    model_.weight_files = files_.weight_paths();
    model_.saved_files = files_.saved();
    model_.stored_bytes = files_.stored_bytes();
    return std::move(model_);
  }

 private:
  /// Runs `read`, and returns what it found that Baton lacks.
  template <class Read>
  static std::optional<std::string> obstacle_in(const Read& read) {
    try {
      read();
      return std::nullopt;
    } catch (const Unsupported& error) {
      return error.what();
    }
  }

  void read_graph_field(Fields& fields) {
    switch (fields.number()) {
      case GraphProto::node: read_node(fields.bytes()); break;
      case GraphProto::initializer: read_initializer(fields.bytes()); break;
      case GraphProto::input: read_port(fields.bytes(), model_.inputs); break;
      case GraphProto::output: read_port(fields.bytes(), model_.outputs); break;
      case GraphProto::sparse_initializer: {
        const std::string_view values = find_bytes(fields.bytes(), SparseTensorProto::values).value_or("");
        note_unreadable(text_in(values, TensorProto::name), "sparse initializers");
        break;
      }
      default: fields.skip();
    }
  }

  void note_unreadable(std::string name, std::string obstacle) {
    files_.take(4 * sizeof(std::string));
    unreadable_.emplace(std::move(name), std::move(obstacle));
  }

  /// A constant that Baton can't read is only an obstacle if the graph uses it. Exporters leave unused ones behind.
  void report_unreadable_values() {
    const auto use = [&](const std::string& name) {
      if (const auto found = unreadable_.find(name); found != unreadable_.end()) model_.obstacles.insert(found->second);
    };
    for (const Node& node : model_.nodes) std::ranges::for_each(node.inputs, use);
    for (const Port& output : model_.outputs) use(output.name);
    // Before IR version 4, every initializer is also listed as an input.
    for (const auto& [name, obstacle] : unreadable_ports_) {
      if (!unreadable_.contains(name)) model_.obstacles.insert(obstacle);
    }
    std::erase_if(model_.inputs, [&](const Port& input) { return unreadable_.contains(input.name); });
  }

  void read_initializer(std::string_view message) {
    const auto obstacle = obstacle_in([&] {
      NamedTensor tensor = read_tensor(message, image_, files_);
      model_.initializers.insert_or_assign(std::move(tensor.name), std::move(tensor.snapshot));
    });
    if (obstacle) note_unreadable(text_in(message, TensorProto::name), *obstacle);
  }

  void read_port(std::string_view message, std::vector<Port>& ports) {
    files_.take(sizeof(Port) + (max_rank * sizeof(Extent)));
    Port& port = ports.emplace_back(Port{.name = text_in(message, ValueInfoProto::name)});
    const std::string_view type = find_bytes(message, ValueInfoProto::type).value_or("");
    const std::optional<std::string_view> tensor = find_bytes(type, TypeProto::tensor_type);
    const int64_t code = find_integer(tensor.value_or(""), TypeProto::Tensor::elem_type).value_or(0);
    read_shape(tensor.value_or(""), port);
    if (&ports == &model_.outputs && code == 0 && (tensor || type.empty())) {
      model_.untyped_outputs.insert(port.name);
      return;
    }
    const auto obstacle = obstacle_in([&] {
      if (!tensor) fail<Unsupported>("{}, which is not a tensor", in_quotes(port.name));
      port.dtype = dtype_from_code(code);
    });
    if (obstacle) unreadable_ports_.emplace(port.name, *obstacle);
  }

  void read_node(std::string_view message) {
    if (std::ssize(model_.nodes) == limits::model_nodes)
      fail("it has too many nodes: the limit is {}", limits::model_nodes);
    files_.take(sizeof(Node));
    Node node;
    std::set<std::string> obstacles;
    const auto add_attribute = [&](std::string_view attribute) {
      if (const auto obstacle = obstacle_in([&] { node.attributes.insert(read_attribute(attribute)); }))
        obstacles.insert(*obstacle);
    };
    for (Fields fields{message}; fields.next();) {
      files_.take(fields.number() == NodeProto::attribute ? sizeof(Attribute) : sizeof(std::string));
      switch (fields.number()) {
        case NodeProto::input: node.inputs.emplace_back(fields.bytes()); break;
        case NodeProto::output: node.outputs.emplace_back(fields.bytes()); break;
        case NodeProto::name: node.name = fields.bytes(); break;
        case NodeProto::op_type: node.op_type = fields.bytes(); break;
        case NodeProto::attribute: add_attribute(fields.bytes()); break;
        case NodeProto::domain: node.domain = own_domain_as_empty(fields.bytes()); break;
        default: fields.skip();
      }
    }
    if (!obstacles.empty() && node.op_type == "Constant" && node.outputs.size() == 1)
      return note_unreadable(node.outputs.front(), *obstacles.begin());
    model_.obstacles.merge(obstacles);
    model_.nodes.push_back(std::move(node));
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
        case AttributeProto::t: attribute.tensor = read_tensor(fields.bytes(), image_, files_).snapshot; break;
        case AttributeProto::type: type = fields.integer(); break;
        default: fields.skip();
      }
    }
    // Writers that follow proto3 leave out a single value that is zero or empty.
    if (type == AttributeProto::float_type && attribute.reals.empty()) attribute.reals = {0};
    if (type == AttributeProto::int_type && attribute.integers.empty()) attribute.integers = {0};
    if (type == AttributeProto::string_type && !attribute.text) attribute.text = "";
    return {std::move(name), std::move(attribute)};
  }

  ModelFiles& files_;
  ModelImage image_;
  Model model_;
  /// By name, what Baton lacks for each constant, and for each input or output, that it can't read.
  std::map<std::string, std::string> unreadable_;
  std::map<std::string, std::string> unreadable_ports_;
};

[[noreturn]] void fail_as_no_model(const InputFile& file) {
  const std::string name = in_quotes(file.path().string());
  if (const auto other = what_it_is_instead(file)) fail("{} is not an ONNX model: it is {}", name, *other);
  // Every exporter starts with the IR version, which is field 1.
  if (!file.read(0, 1).starts_with('\x08')) fail("{} is not an ONNX model", name);
  fail("{} is cut short or damaged. It has {} bytes: compare that with the original", name, file.size());
}

}  // namespace

Model read_model(const std::filesystem::path& path) {
  ModelFiles files{path};
  const InputFile& file = files.model();
  if (file.size() > limits::model_file_bytes) {
    if (what_it_is_instead(file)) fail_as_no_model(file);
    fail("{} has {}, but the limit for a model's own file is {}. Save its weights as external data",
         in_quotes(path.string()), format_bytes(file.size()), format_bytes(limits::model_file_bytes));
  }
  const PrivateCopy copy = files.save_model();
  const std::shared_ptr<const char> bytes = copy.map();
  try {
    return Reader{files, {copy, {bytes.get(), static_cast<std::size_t>(copy.size())}}}.read();
  } catch (const protozero::exception&) {
    fail_as_no_model(file);
  } catch (const InvalidArgument& error) {
    fail("{}: {}", in_quotes(path.string()), error.what());
  }
}

}  // namespace baton::onnx

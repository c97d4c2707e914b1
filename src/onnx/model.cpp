#include "onnx/model.hpp"

#include "core/mistaken_files.hpp"
#include "core/text.hpp"
#include "onnx/tensor_data.hpp"
#include "onnx/wire.hpp"
#include "runtime/device_state.hpp"

namespace baton::onnx {
namespace {

/// The last field of that number, which is the one that counts.
std::optional<std::string_view> find_bytes(std::string_view message, std::uint32_t number) {
  std::optional<std::string_view> found;
  for (Fields fields{message}; fields.next();) {
    if (fields.number() == number) {
      found = fields.bytes();
    } else {
      fields.skip();
    }
  }
  return found;
}

std::optional<int64_t> find_integer(std::string_view message, std::uint32_t number) {
  std::optional<int64_t> found;
  for (Fields fields{message}; fields.next();) {
    if (fields.number() == number) {
      found = fields.integer();
    } else {
      fields.skip();
    }
  }
  return found;
}

std::string own_domain_as_empty(std::string_view domain) { return std::string{domain == "ai.onnx" ? "" : domain}; }

Port read_port(std::string_view message) {
  Port port{.name = std::string{find_bytes(message, 1).value_or("")}};
  const std::optional<std::string_view> tensor = find_bytes(find_bytes(message, 2).value_or(""), 1);
  if (!tensor) fail<Unsupported>("{}, which is not a tensor", in_quotes(port.name));
  port.dtype = dtype_from_code(find_integer(*tensor, 1).value_or(0));
  const std::optional<std::string_view> shape = find_bytes(*tensor, 2);
  port.has_rank = shape.has_value();
  for (Fields fields{shape.value_or("")}; fields.next();) {
    if (fields.number() != 1) {
      fields.skip();
      continue;
    }
    if (port.shape.size() == max_rank) fail("{} has too many axes: the limit is {}", in_quotes(port.name), max_rank);
    const std::string_view dimension = fields.bytes();
    const int64_t size = find_integer(dimension, 1).value_or(-1);
    port.shape.push_back(size >= 0 ? Extent{size} : Extent{std::string{find_bytes(dimension, 2).value_or("")}});
  }
  return port;
}

class Reader {
 public:
  Reader(ModelFiles& files, std::string_view image) : files_(files), image_(image) {}

  Model read() && {
    const std::string_view message = image_;
    const std::optional<std::string_view> graph = find_bytes(message, 7);
    // The opsets follow the graph, so a file may be cut off between the two.
    if (!graph || !find_bytes(message, 8)) throw protozero::end_of_buffer_exception{};
    model_.ir_version = find_integer(message, 1).value_or(0);
    for (Fields fields{message}; fields.next();) {
      if (fields.number() != 8) {
        fields.skip();
      } else if (const std::string_view set = fields.bytes();
                 own_domain_as_empty(find_bytes(set, 1).value_or("")).empty()) {
        model_.opset = find_integer(set, 2).value_or(0);
      }
    }
    for (Fields fields{*graph}; fields.next();) note_obstacles([&] { read_graph_field(fields); });
    model_.weight_files = files_.weight_locations();
    model_.stored_bytes = files_.stored_bytes();
    return std::move(model_);
  }

 private:
  template <class Read>
  void note_obstacles(const Read& read) {
    try {
      read();
    } catch (const Unsupported& error) {
      model_.obstacles.emplace(error.what());
    }
  }

  NamedTensor tensor_in(std::string_view message) { return read_tensor(message, image_, files_); }

  Port port_in(std::string_view message) {
    files_.take(sizeof(Port) + (max_rank * sizeof(Extent)));
    return read_port(message);
  }

  void read_graph_field(Fields& fields) {
    switch (fields.number()) {
      case 1: model_.nodes.push_back(read_node(fields.bytes())); break;
      case 5: {
        NamedTensor tensor = tensor_in(fields.bytes());
        model_.initializers.insert_or_assign(std::move(tensor.name), std::move(tensor.snapshot));
        break;
      }
      case 11: model_.inputs.push_back(port_in(fields.bytes())); break;
      case 12: model_.outputs.push_back(port_in(fields.bytes())); break;
      case 15: model_.obstacles.emplace("sparse initializers"); [[fallthrough]];
      default: fields.skip();
    }
  }

  Node read_node(std::string_view message) {
    if (std::ssize(model_.nodes) == limits::model_nodes)
      fail("it has too many nodes: the limit is {}", limits::model_nodes);
    files_.take(sizeof(Node));
    Node node;
    for (Fields fields{message}; fields.next();) {
      files_.take(fields.number() == 5 ? sizeof(Attribute) : sizeof(std::string));
      switch (fields.number()) {
        case 1: node.inputs.emplace_back(fields.bytes()); break;
        case 2: node.outputs.emplace_back(fields.bytes()); break;
        case 3: node.name = fields.bytes(); break;
        case 4: node.op_type = fields.bytes(); break;
        case 5: note_obstacles([&] { node.attributes.insert(read_attribute(fields.bytes())); }); break;
        case 7: node.domain = own_domain_as_empty(fields.bytes()); break;
        default: fields.skip();
      }
    }
    return node;
  }

  std::pair<std::string, Attribute> read_attribute(std::string_view message) {
    std::string name;
    Attribute attribute;
    int64_t type = 0;
    for (Fields fields{message}; fields.next();) {
      switch (fields.number()) {
        case 1: name = fields.bytes(); break;
        case 2:
        case 7: fields.append_reals<float>(attribute.reals); break;
        case 3:
        case 8: fields.append_integers(attribute.integers); break;
        case 4: attribute.text = fields.bytes(); break;
        case 5: attribute.tensor = tensor_in(fields.bytes()).snapshot; break;
        case 20: type = fields.integer(); break;
        default: fields.skip();
      }
    }
    // Writers that follow proto3 leave out a single value that is zero or empty.
    if (type == 1 && attribute.reals.empty()) attribute.reals = {0};
    if (type == 2 && attribute.integers.empty()) attribute.integers = {0};
    if (type == 3 && !attribute.text) attribute.text = "";
    return {std::move(name), std::move(attribute)};
  }

  ModelFiles& files_;
  std::string_view image_;
  Model model_;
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
  const InputFile& file = *files.model();
  if (file.size() > limits::model_file_bytes) {
    if (what_it_is_instead(file)) fail_as_no_model(file);
    fail("{} has {}, but the limit for a model's own file is {}. Save its weights as external data",
         in_quotes(path.string()), format_bytes(file.size()), format_bytes(limits::model_file_bytes));
  }
  const Buffer image = allocate_unpooled(Device::cpu(), file.size());
  const auto size = static_cast<std::size_t>(file.size());
  file.read(0, {image.host(), size});
  try {
    return Reader{files, {reinterpret_cast<const char*>(image.host()), size}}.read();
  } catch (const protozero::exception&) {
    fail_as_no_model(file);
  } catch (const InvalidArgument& error) {
    fail("{}: {}", in_quotes(path.string()), error.what());
  }
}

void read_all_weights(Model& model) {
  for (auto& [name, snapshot] : model.initializers) snapshot = in_memory(snapshot);
  for (Node& node : model.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (attribute.tensor) attribute.tensor = in_memory(*attribute.tensor);
    }
  }
}

}  // namespace baton::onnx

#include "onnx/model.hpp"

#include "core/files.hpp"
#include "core/text.hpp"
#include "onnx/tensor_data.hpp"
#include "onnx/wire.hpp"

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
    const std::string_view dimension = fields.bytes();
    const int64_t size = find_integer(dimension, 1).value_or(-1);
    port.shape.push_back(size >= 0 ? Extent{size} : Extent{std::string{find_bytes(dimension, 2).value_or("")}});
  }
  return port;
}

class Reader {
 public:
  explicit Reader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Model read(std::string_view message) && {
    const std::optional<std::string_view> graph = find_bytes(message, 7);
    if (!graph) throw protozero::end_of_buffer_exception{};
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
    return std::move(model_);
  }

 private:
  template <class Read>
  void note_obstacles(const Read& read) {
    try {
      read();
    } catch (const Unsupported& error) {
      model_.obstacles.emplace_back(error.what());
    }
  }

  NamedTensor tensor_in(std::string_view message) {
    NamedTensor tensor = read_tensor(message, folder_);
    if (tensor.file) model_.weight_files.insert(*tensor.file);
    return tensor;
  }

  void read_graph_field(Fields& fields) {
    switch (fields.number()) {
      case 1: model_.nodes.push_back(read_node(fields.bytes())); break;
      case 5: {
        NamedTensor tensor = tensor_in(fields.bytes());
        model_.initializers.insert_or_assign(std::move(tensor.name), std::move(tensor.snapshot));
        break;
      }
      case 11: model_.inputs.push_back(read_port(fields.bytes())); break;
      case 12: model_.outputs.push_back(read_port(fields.bytes())); break;
      case 15: model_.obstacles.emplace_back("sparse initializers"); [[fallthrough]];
      default: fields.skip();
    }
  }

  Node read_node(std::string_view message) {
    Node node;
    for (Fields fields{message}; fields.next();) {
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

  std::filesystem::path folder_;
  Model model_;
};

}  // namespace

Model read_model(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  if (bytes.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the model itself. Fetch that with git lfs pull", in_quotes(path.string()));
  }
  try {
    return Reader{path.parent_path()}.read(bytes);
  } catch (const protozero::exception&) {
    fail("{} is not an ONNX model, or is cut short. It has {} bytes", in_quotes(path.string()), bytes.size());
  } catch (const InvalidArgument& error) {
    fail("{}: {}", in_quotes(path.string()), error.what());
  }
}

}  // namespace baton::onnx

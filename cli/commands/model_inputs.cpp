#include "model_inputs.hpp"

#include <algorithm>

#include "check/graph_reference.hpp"
#include "common.hpp"
#include "files/folders.hpp"
#include "files/input_files.hpp"

namespace baton::cli {
namespace {

/// The NAME of NAME=VALUE, or null. Both may hold '=', so the longest known name wins.
const std::string* leading_name(const std::string& text, const std::vector<std::string>& names) {
  const std::string* best = nullptr;
  for (const std::string& name : names) {
    if (text.starts_with(name + "=") && (best == nullptr || name.size() > best->size())) best = &name;
  }
  return best;
}

[[noreturn]] void fail_for_name(std::string_view flag, const std::string& text, const std::vector<std::string>& names) {
  std::vector<std::string> shown;
  std::ranges::transform(names, std::back_inserter(shown), in_quotes);
  fail("{} {}: expected NAME=..., where the name is one of {}", flag, in_quotes(text), joined(shown));
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  std::ranges::transform(ports, std::back_inserter(names), &Port::name);
  return names;
}

ModelInputs read_files(const std::vector<Port>& ports, const std::vector<std::string>& flags) {
  const std::vector<std::string> names = names_of(ports);
  ModelInputs inputs;
  std::vector<std::string> unused;
  for (const std::string& text : flags) {
    const std::string* const name = leading_name(text, names);
    if (name == nullptr && text.find('=') != std::string::npos && !is_there(text))
      fail_for_name("--input", text, names);
    const std::string& path = inputs.files.emplace_back(name == nullptr ? text : text.substr(name->size() + 1));
    FileInputs found = name == nullptr ? read_inputs(path, ports) : read_input(path, ports[name - names.data()]);
    inputs.tensors.merge(found.tensors);
    if (!found.tensors.empty()) fail("--input names {} twice", in_quotes(found.tensors.begin()->first));
    inputs.converted.merge(found.converted);
    if (name == nullptr) unused.insert(unused.end(), found.unused.begin(), found.unused.end());
  }
  if (unused.empty()) return inputs;

  // An array that is left over may be meant for an input that is missing, which would otherwise be seeded.
  for (const Port& port : ports) {
    if (port.is_optional || inputs.tensors.contains(port.name)) continue;
    fail("no array is named for input {}, and no input for the array {}", port, first_and_more(unused));
  }
  print_to_stderr("baton: the model has no input for the array {}\n", first_and_more(unused));
  return inputs;
}

struct GivenSizes {
  std::map<std::string, Dims> shapes;   ///< By input.
  std::map<std::string, int64_t> axes;  ///< By the names that the model gives them.
};

GivenSizes sizes_from(const std::vector<Port>& ports, const Tensors& tensors, const std::vector<std::string>& flags) {
  GivenSizes given;
  auto& [shapes, axes] = given;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape();
  std::vector<std::string> names = names_of(ports);
  for (const Port& port : ports) {
    for (const Extent& extent : port.shape) {
      if (!extent.name.empty() && std::ranges::count(names, extent.name) == 0) names.push_back(extent.name);
    }
  }
  for (const std::string& text : flags) {
    const std::string* const name = leading_name(text, names);
    if (name == nullptr) fail_for_name("--shape", text, names);
    const Dims sizes = parse_sizes(text.substr(name->size() + 1));
    if (std::ranges::count(ports, *name, &Port::name) == 0) {
      if (sizes.size() != 1) fail("--shape {}: an axis has one size", in_quotes(text));
      if (axes.try_emplace(*name, sizes[0]).first->second != sizes[0])
        fail("--shape {}: that axis is already {}", in_quotes(text), axes.at(*name));
    } else if (shapes.try_emplace(*name, sizes).first->second != sizes) {
      fail("--shape {}: that input is already {}", in_quotes(text), shapes.at(*name));
    }
  }
  for (const Port& port : ports) {
    const auto shape = shapes.find(port.name);
    for (int axis = 0; shape != shapes.end() && axis < std::min<int>(shape->second.size(), port.shape.size()); ++axis) {
      const std::string& name = port.shape[axis].name;
      if (name.empty() || axes.try_emplace(name, shape->second[axis]).first->second == shape->second[axis]) continue;
      fail("axis {} is {}, but input {} is {}", in_quotes(name), axes.at(name), in_quotes(port.name), shape->second);
    }
  }
  return given;
}

/// A --shape flag that can be pasted into a shell, whatever the exporter called the axis.
std::string shape_flag(const std::string& name, const std::string& sizes) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::ranges::count("_-.:/", letter) > 0;
  };
  const std::string setting = formatted("{}={}", escaped(name), sizes);
  return "--shape " + (std::ranges::all_of(name, is_plain) ? setting : "'" + setting + "'");
}

/// Nothing if a size is missing. The flags that would give it are then added to `needed`, unless they are there.
std::optional<Dims> shape_of(const Port& port, const std::vector<Port>& ports, const GivenSizes& given,
                             std::vector<std::string>& needed) {
  if (given.shapes.contains(port.name)) return given.shapes.at(port.name);
  Dims shape;
  std::vector<std::string> pattern(port.has_rank ? 0 : 2, "N");
  std::vector<std::string> flags;
  bool needs_whole_shape = !port.has_rank;
  for (const auto& [size, name] : port.shape) {
    shape.push_back(size < 0 && given.axes.contains(name) ? given.axes.at(name) : size);
    pattern.push_back(shape.back() < 0 ? "N" : std::to_string(shape.back()));
    if (shape.back() >= 0) continue;
    flags.push_back(shape_flag(name, "N"));
    needs_whole_shape |= name.empty() || std::ranges::count(ports, name, &Port::name) > 0;
  }
  if (needs_whole_shape) flags = {shape_flag(port.name, joined(pattern, "x"))};
  for (const std::string& flag : flags) {
    if (std::ranges::count(needed, flag) == 0) needed.push_back(flag);
  }
  return flags.empty() ? std::optional{shape} : std::nullopt;
}

}  // namespace

ModelInputs inputs_for(const Graph& model, const Request& request) {
  const std::vector<Port> ports = model.inputs();
  ModelInputs inputs = read_files(ports, request.inputs);
  const GivenSizes given = sizes_from(ports, inputs.tensors, request.shapes);
  std::vector<std::string> needed;
  std::vector<Port> unsized;
  for (const Port& port : ports) {
    if (port.is_optional || inputs.tensors.contains(port.name)) continue;
    const std::optional<Dims> shape = shape_of(port, ports, given, needed);
    if (!shape) {
      unsized.push_back(port);
      continue;
    }
    // 0 and 1 are good token ids, masks and segment numbers alike.
    const auto [low, high] = is_floating(port.dtype) ? std::pair{-1, 1} : std::pair{0, 2};
    inputs.tensors.emplace(port.name, seeded_tensor(*shape, port.dtype, inputs.seeded.size() + 1, low, high));
    inputs.seeded.push_back(port.name);
  }
  if (unsized.empty()) return inputs;
  fail("these inputs have sizes that are not fixed:\n  {}\nGive them with {}", joined(unsized, "\n  "),
       joined(needed, " "));
}

}  // namespace baton::cli

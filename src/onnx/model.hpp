// What Baton needs of an ONNX file.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "baton/graph.hpp"
#include "graph/ir/builder.hpp"
#include "onnx/model_files.hpp"

namespace baton::onnx {

/// A single number is a list of one.
struct Attribute {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::optional<std::string> text;
  std::optional<Snapshot> tensor;
};

struct Node {
  std::string name;
  std::string op_type;
  std::string domain;               ///< Empty for ONNX's own.
  std::vector<std::string> inputs;  ///< An empty name is an optional one that is left out.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;

  /// Many exporters name only the values.
  const std::string& label() const { return name.empty() && !outputs.empty() ? outputs.front() : name; }
};

struct Model {
  int64_t ir_version = 0;
  int64_t opset = 0;
  std::vector<Node> nodes;
  std::map<std::string, Snapshot> initializers;
  std::vector<std::string> weight_files;  ///< Absolute paths.
  std::vector<SavedFile> saved_files;
  int64_t stored_bytes = 0;  ///< Of all its files.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::set<std::string> untyped_outputs;  ///< The names of those whose dtype the file does not give.
  /// What the file holds that Baton has no form for, such as a dtype. Loading reports it with the missing operators.
  std::set<std::string> obstacles;
};

/// Reads the file and the external weights that it names. The result no longer depends on them. Throws InvalidArgument.
Model read_model(const std::filesystem::path& path);

}  // namespace baton::onnx

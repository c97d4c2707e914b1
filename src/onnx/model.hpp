// The parts of an ONNX file that Baton uses, as plain structs.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "baton/graph.hpp"
#include "graph/ir/builder.hpp"
#include "onnx/model_files.hpp"

namespace baton::onnx {

struct Body;

/// A single number is stored as a list of one.
struct Attribute {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::optional<std::string> text;
  std::vector<std::string> texts;
  std::optional<Snapshot> tensor;
  std::shared_ptr<const Body> graph;
  /// Inside a function: the name of the caller's attribute that supplies the value. Otherwise empty.
  std::string reference;
};

using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Node {
  std::string name;
  std::string op_type;
  std::string domain;               ///< Empty for the standard domain.
  std::string overload;             ///< Tells apart model-local functions of one name.
  std::vector<std::string> inputs;  ///< An empty name stands for an optional input that is left out.
  std::vector<std::string> outputs;
  std::vector<std::string> captures;  ///< The outer values that its subgraphs read.
  Attributes attributes;

  /// The name to report. Many exporters leave nodes unnamed, so it falls back on the first output's.
  const std::string& label() const { return name.empty() && !outputs.empty() ? outputs.front() : name; }
  /// Such as "Add" or "com.microsoft.Gelu".
  std::string qualified_type() const { return domain.empty() ? op_type : domain + "." + op_type; }
  bool has_references() const;
};

/// The main graph, a subgraph, or the body of a function.
struct Body {
  std::vector<Node> nodes;  ///< In topological order.
  std::map<std::string, Snapshot> initializers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::set<std::string> untyped_outputs;  ///< The names of the outputs for which the file gives no tensor dtype.
  std::set<std::string> captures;         ///< The names that it reads and does not define.
  /// What it holds that Baton can't represent, such as a dtype. Loading reports these with the missing operators.
  std::set<std::string> obstacles;
  std::set<std::string> unreadable_ports;  ///< The names of the ports whose types are among those.
};

/// A model-local function, which is inlined at each call.
struct LocalFunction {
  Body body;
  Attributes defaults;
  int64_t opset = 0;
};

struct Model {
  int64_t ir_version = 0;
  int64_t opset = 0;  ///< Of the standard domain.
  Body graph;
  /// By qualified name and overload.
  std::map<std::pair<std::string, std::string>, LocalFunction> functions;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> weight_files;  ///< Absolute paths.
  std::vector<SavedFile> saved_files;
  int64_t stored_bytes = 0;  ///< Of all its files.

  /// The function that `node` calls, or null.
  const LocalFunction* function_for(const Node& node) const;
};

/// Reads the model and the external weights that it names. The result no longer depends on them. Throws
/// InvalidArgument.
Model read_model(const ModelSource& source);

/// Throws InvalidArgument if subgraphs and function calls are nested `depth` deep, and that is above the limit.
void check_nesting(int depth);

/// `node`, with each attribute that refers to one of `arguments` replaced by it, or dropped if there is none.
Node with_arguments(Node node, const Attributes& arguments);

/// The attributes that the body of `function` sees when `caller` calls it.
Attributes arguments_of(const Node& caller, const LocalFunction& function);

}  // namespace baton::onnx

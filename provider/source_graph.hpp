// One of ONNX Runtime's graphs, in the structs that Baton's importer takes.
//
// The trap is control flow. ONNX Runtime partitions the subgraphs of an If or a Loop before it offers the node itself.
// So by then the node's subgraphs may hold partitions that Baton has
// taken. Each of those is read as a call of a model-local function, which the importer inlines.
#pragma once

#include "onnx/model.hpp"
#include "ort.hpp"

namespace baton::provider {

struct SourceValue {
  Port port;              ///< Its name is empty if it is left out. Its shape is what ONNX Runtime has inferred.
  bool is_tensor = true;  ///< Or else a sequence or an optional.
  bool is_read = false;   ///< For a node's output: whether anything uses it.
  bool is_constant = false;
  std::optional<Snapshot> constant;     ///< Its elements, unless there is an obstacle.
  std::optional<std::string> obstacle;  ///< What Baton lacks to represent it.
};

struct SourceGraph;

struct SourceNode {
  const OrtNode* handle = nullptr;
  onnx::Node node;
  std::vector<SourceValue> inputs;
  std::vector<SourceValue> captures;
  std::vector<SourceValue> outputs;
  std::vector<SourceGraph> subgraphs;
  bool is_partition = false;            ///< Baton has taken it already.
  std::optional<std::string> obstacle;  ///< Why Baton can't have it, whatever its operator is.
};

struct SourceGraph {
  int64_t opset = 0;
  std::vector<SourceNode> nodes;  ///< In topological order.
  std::vector<SourceValue> outputs;
  bool reads_outer_values = false;
};

/// The result borrows the weights, so it must not outlive `graph`.
SourceGraph read_graph(const OrtGraph* graph);

/// The partitions of one session, as models. They share one private copy of each weight.
class PartitionReader {
 public:
  /// A model of `graph` with the ports of `fused_node`.
  std::shared_ptr<const onnx::Model> read(const OrtGraph* graph, const OrtNode* fused_node);
  bool has_read_any() const { return !models_.empty(); }

 private:
  Snapshot copy_of(const HostTensor& tensor);

  std::map<std::string, std::shared_ptr<const onnx::Model>> models_;  ///< By the names of their fused nodes.
  onnx::PrivateCopier copier_;
  std::map<std::string, Snapshot> weights_;  ///< By their types, shapes and contents.
};

}  // namespace baton::provider

#include "partitioning.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "core/text.hpp"
#include "node_support.hpp"

namespace baton::provider {
namespace {

// A partition must be worth several times what a call of Baton costs. On a GPU that includes the copies.
constexpr double least_cpu_seconds = 10e-6;
constexpr double least_gpu_seconds = 60e-6;
constexpr double copied_bytes_per_second = 10e9;

class Partitioner {
 public:
  Partitioner(const SourceGraph& graph, const PartitioningRules& rules) : graph_(graph), rules_(rules) {
    for (const SourceNode& source : graph.nodes) add(source);
    for (const SourceValue& output : graph.outputs) {
      if (const auto found = producers_.find(output.port.name); found != producers_.end())
        nodes_[found->second].graph_outputs.push_back(&output);
    }
  }

  Partitioning choose() && {
    do {
      assign_stages();
    } while (refuse_non_tensors_at_borders());
    if (!rules_.takes_all) refuse_small_stages();

    Partitioning result;
    std::map<int, std::vector<const OrtNode*>> stages;
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      const SourceNode& source = graph_.nodes[i];
      if (nodes_[i].is_taken()) {
        stages[nodes_[i].stage].push_back(source.handle);
      } else if (!source.is_partition) {
        result.left.push_back(formatted("{} node {}: {}", escaped(source.node.op_type), in_quotes(source.node.label()),
                                        *nodes_[i].support.refusal));
      }
    }
    for (auto& [stage, group] : stages) result.groups.push_back(std::move(group));
    return result;
  }

 private:
  static constexpr int outside = -1;

  struct Edge {
    int node;  ///< At its other end, or `outside` for an input of the graph.
    const SourceValue* value;
  };

  struct Node {
    NodeSupport support;
    std::vector<Edge> reads;  ///< Without constants.
    std::vector<Edge> readers;
    std::vector<const SourceValue*> graph_outputs;
    bool is_constant = false;
    /// It is worth nothing apart from its readers, as when it dequantises what they could read as integers.
    bool follows_readers = false;
    int stage = 0;

    bool is_taken() const { return !support.refusal; }
  };

  void add(const SourceNode& source) {
    const int number = static_cast<int>(nodes_.size());
    Node node{.support = support_for(source, graph_.opset)};
    if (source.is_partition) node.support.refusal = "it is a partition already";
    if (!source.subgraphs.empty() && !rules_.takes_control_flow)
      node.support.refusal = "this version of ONNX Runtime can't hand over control flow";
    for (const auto* values : {&source.inputs, &source.captures}) {
      for (const SourceValue& value : *values) {
        if (value.port.name.empty() || value.is_constant) continue;
        const auto found = producers_.find(value.port.name);
        node.reads.push_back({found == producers_.end() ? outside : found->second, &value});
        if (found != producers_.end()) nodes_[found->second].readers.push_back({number, &value});
      }
    }
    node.is_constant = std::ranges::all_of(
        node.reads, [&](const Edge& read) { return read.node != outside && nodes_[read.node].is_constant; });
    node.follows_readers = node.is_constant || source.node.op_type == "DequantizeLinear";
    for (const std::string& output : source.node.outputs) producers_.emplace(output, number);
    nodes_.push_back(std::move(node));
  }

  /// The least difference between the stages of a node and of one that reads it.
  static int stage_gap(const Node& writer, const Node& reader) {
    return writer.is_taken() && !reader.is_taken() ? 1 : 0;
  }

  void assign_stages() {
    for (Node& node : std::views::reverse(nodes_)) {
      const auto is_taken = [&](const Edge& reader) { return nodes_[reader.node].is_taken(); };
      if (node.is_taken() && node.follows_readers && !node.readers.empty() &&
          std::ranges::none_of(node.readers, is_taken))
        node.support.refusal = "ONNX Runtime keeps all that read it";
    }
    for (Node& node : nodes_) {
      node.stage = 0;
      for (const Edge& read : node.reads) {
        if (read.node != outside)
          node.stage = std::max(node.stage, nodes_[read.node].stage + stage_gap(nodes_[read.node], node));
      }
    }
    for (Node& node : std::views::reverse(nodes_)) {
      if (!node.is_taken() || !node.follows_readers || node.readers.empty()) continue;
      node.stage = std::numeric_limits<int>::max();
      for (const Edge& reader : node.readers)
        node.stage = std::min(node.stage, nodes_[reader.node].stage - stage_gap(node, nodes_[reader.node]));
    }
  }

  /// The values that a taken node reads from beyond its group, or writes for others.
  std::vector<const SourceValue*> border_of(const Node& node) const {
    std::vector<const SourceValue*> border = node.graph_outputs;
    for (const auto* edges : {&node.reads, &node.readers}) {
      for (const auto& [other, value] : *edges) {
        if (other == outside || !nodes_[other].is_taken() || nodes_[other].stage != node.stage) border.push_back(value);
      }
    }
    return border;
  }

  /// Returns whether it refused any node.
  bool refuse_non_tensors_at_borders() {
    bool has_refused = false;
    for (Node& node : nodes_) {
      if (!node.is_taken() || std::ranges::all_of(border_of(node), &SourceValue::is_tensor)) continue;
      node.support.refusal = "a sequence or an optional would pass between Baton and ONNX Runtime";
      has_refused = true;
    }
    return has_refused;
  }

  void refuse_small_stages() {
    std::map<int, double> margins;
    std::set<std::pair<int, std::string_view>> copied;
    for (const Node& node : nodes_) {
      if (!node.is_taken()) continue;
      margins[node.stage] += node.support.seconds;
      for (const SourceValue* value : border_of(node)) {
        if (rules_.is_on_gpu && copied.emplace(node.stage, value->port.name).second)
          margins[node.stage] -= example_bytes(*value) / copied_bytes_per_second;
      }
    }
    for (Node& node : nodes_) {
      if (node.is_taken() && margins[node.stage] < (rules_.is_on_gpu ? least_gpu_seconds : least_cpu_seconds))
        node.support.refusal = "its partition is too small to gain";
    }
  }

  const SourceGraph& graph_;
  PartitioningRules rules_;
  std::vector<Node> nodes_;
  std::unordered_map<std::string_view, int> producers_;
};

}  // namespace

Partitioning partition_graph(const SourceGraph& graph, const PartitioningRules& rules) {
  return Partitioner{graph, rules}.choose();
}

}  // namespace baton::provider

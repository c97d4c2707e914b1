// A graph as its user edits it. Each edit is checked at once, under one lock.
#pragma once

#include <deque>
#include <unordered_map>

#include "core/mutex.hpp"
#include "graph/engine/executable.hpp"
#include "graph/recording/recorded_graph.hpp"
#include "runtime/recorder.hpp"
#include "runtime/submit_queue.hpp"

namespace baton {

class BuiltGraph;

class GraphEditor final : public Recorder, public std::enable_shared_from_this<GraphEditor> {
 public:
  GraphEditor(std::string name, const Device& device, GraphOptions options);

  /// That of a recorded tensor. Throws InvalidArgument if its graph is gone.
  static std::shared_ptr<GraphEditor> of(const Tensor& recorded);

  Tensor record(RecordedOp op) override;
  Tensor record_view(std::string_view op, const Tensor& base, std::span<const Size> sizes, ViewFromSizes view) override;
  Tensor record_size(const Size& size) override;
  std::optional<int64_t> fixed_value(const Size& size) override;

  /// What to make a node of. `written` are places among the tensors.
  struct NodeSpec {
    std::string_view name;
    NodeKind kind = NodeKind::op;
    std::vector<Tensor> tensors;
    std::vector<int> written;
    Trace trace;
    NodeIds dependencies;
    bool gives_writable = false;
    bool is_tied_to_its_device = false;
    std::set<WriteListener> write_listeners;  ///< For what it writes besides `written`, as a graph in a graph does.
  };
  struct Added {
    std::string id;
    std::vector<Tensor> results;
  };
  /// Tries the trace, which throws for bad arguments, and then adds the node.
  Added add(NodeSpec spec);
  Tensor add_input(Port port);
  Tensor add_constant(const Tensor& real);
  Tensor add_tensor(const Tensor& real);
  void add_output(std::string port, const Tensor& tensor);
  void add_dependency(const std::string& node, const std::string& dependency);
  bool remove(const std::string& id);
  void clear();
  /// Makes a model from a file the whole of an empty graph. It is first traced when it is compiled. If it needs cuts,
  /// it runs as `routine`.
  void adopt_model(std::vector<Port> inputs, std::vector<Port> outputs, Trace trace,
                   std::shared_ptr<const Routine> routine, std::map<std::string, std::string> metadata);

  std::string id_of(const Tensor& tensor) const;
  std::optional<GraphNode> find(const std::string& id) const;
  std::vector<GraphNode> nodes() const;
  int64_t node_count() const;
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  std::map<std::string, std::string> metadata() const;
  /// Whether `out` may be this tensor of the graph: it is scratch, a real tensor, or a view of one.
  bool is_writable(const Tensor& tensor) const;
  /// A copy, which later edits leave alone.
  std::shared_ptr<const RecordedGraph> snapshot() const;

  void build();
  /// Null unless it is built.
  std::shared_ptr<Executable> compiled() const;
  /// Throws InvalidArgument unless it is built.
  std::shared_ptr<Executable> built(std::string_view action) const;
  /// The same for a run, which may choose its outputs.
  std::shared_ptr<Executable> built_for(std::string_view action, const std::vector<std::string>& outputs) const;
  GraphStatistics statistics() const;

  const std::string name;
  const std::uint64_t id;
  const std::chrono::system_clock::time_point created_at = std::chrono::system_clock::now();
  const Device device;
  const GraphOptions options;
  const std::shared_ptr<RunLog> log = std::make_shared<RunLog>();
  SubmitQueue submit_queue;

 private:
  /// What is known of a value while the graph is recorded.
  struct ValueInfo {
    SymOperand operand;
    bool is_writable = false;
    int uses = 0;
    /// Gives a constant itself, since a model may take a shape from its elements.
    std::shared_ptr<const Trace> constant;
  };

  int value_of(const Tensor& tensor, std::string_view op) const;
  int node_of(const std::string& id, std::string_view op) const;
  WriteListener listener_of(const Tensor& tensor, std::string_view op) const;
  void check_real(const Tensor& tensor, std::string_view op) const;
  void check_new_port(const std::vector<Port>& ports, std::string_view what, const std::string& port) const;
  std::vector<ValueInfo> infer(const NodeSpec& spec, const std::vector<ValueInfo>& inputs);
  Added append(std::string_view stem, RecordedNode node, const std::vector<ValueInfo>& results);
  void note_edit();
  void replace_compiled(std::shared_ptr<BuiltGraph> compiled);
  std::shared_ptr<BuiltGraph> built_graph() const;
  std::shared_ptr<BuiltGraph> require_built(std::string_view action) const;

  const Tuning tuning_;  ///< That of the options, or else the default when the graph was made.
  mutable Mutex mutex_;
  ShapeInference shapes_;
  RecordedGraph graph_;
  std::map<std::string, std::string> metadata_;
  std::deque<ValueInfo> values_;
  std::unordered_map<std::string, int> numbers_;
  int64_t cleared_values_ = 0;  ///< Tensors number their values from the graph's making, so that old ones are known.
  int64_t edits_ = 0;
  mutable Mutex compiled_mutex_;  ///< A run takes only this one. A change of `compiled_` takes both.
  std::shared_ptr<BuiltGraph> compiled_;
};

}  // namespace baton

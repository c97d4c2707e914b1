// A graph as its user edits it. Each edit is checked at once, under one lock.
#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "core/spin_lock.hpp"
#include "graph/executable.hpp"
#include "graph/nodes.hpp"
#include "runtime/recorder.hpp"
#include "runtime/submit_queue.hpp"

namespace baton {

class Sketch final : public Recorder, public std::enable_shared_from_this<Sketch> {
 public:
  Sketch(std::string name, const Device& device, GraphOptions options);

  Tensor record(RecordedOp op) override;
  Tensor record_view(std::string_view op, const Tensor& base, View view) override;

  /// What to make a node of. `written` are places among the tensors.
  struct Addition {
    std::string_view name;
    NodeKind kind = NodeKind::op;
    std::vector<Tensor> tensors;
    std::vector<int> written;
    Trace trace;
    NodeIds dependencies;
    bool gives_writable = false;
    bool is_tied_to_its_device = false;
  };
  struct Added {
    std::string id;
    std::vector<Tensor> results;
  };
  /// Tries the trace, which throws for bad arguments, and then adds the node.
  Added add(Addition addition);
  Tensor add_input(Port port);
  Tensor add_tensor(const Tensor& real);
  void add_output(std::string port, const Tensor& tensor);
  void add_dependency(const std::string& node, const std::string& dependency);
  bool remove(const std::string& id);
  void clear();
  /// Makes `definition` the whole of an empty sketch, without trying it at any size.
  void adopt(Definition definition);

  std::string id_of(const Tensor& tensor) const;
  std::optional<GraphNode> find(const std::string& id) const;
  std::vector<GraphNode> nodes() const;
  int64_t node_count() const;
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  /// Copies, which later edits leave alone. The definition throws InvalidArgument for a cycle.
  std::shared_ptr<const NodeList> snapshot() const;
  Definition definition_of(const std::shared_ptr<const NodeList>& list) const;

  void build();
  /// Null unless it is built.
  std::shared_ptr<Executable> executable() const;
  /// Throws InvalidArgument unless it is built.
  std::shared_ptr<Executable> built(std::string_view action) const;

  const std::string name;
  const std::uint64_t id;
  const std::chrono::system_clock::time_point created_at = std::chrono::system_clock::now();
  const std::shared_ptr<Workshop> workshop;
  SubmitQueue submit_queue;

 private:
  struct Preview {
    std::vector<Operand> operands{Operand{}};  ///< For each stand-in size, or just one if no named axis reaches it.
    bool is_writable = false;
    int uses = 0;
    /// Gives a constant itself, since a model may take a shape from its elements.
    std::shared_ptr<const Trace> constant;

    bool is_fixed() const { return operands.size() == 1; }
    const Operand& at(int stand_in) const { return operands[is_fixed() ? 0 : stand_in]; }
  };

  const Device& device() const { return workshop->router.device(); }
  int value_of(const Tensor& tensor, std::string_view op) const;
  int node_of(const std::string& id, std::string_view op) const;
  void check_real(const Tensor& tensor, std::string_view op) const;
  void check_new_port(const std::vector<Port>& ports, std::string_view what, const std::string& port) const;
  /// Drops the stand-in sizes at which the trace fails, or throws if that would leave fewer than two.
  std::vector<Preview> try_out(const Trace& trace, const std::vector<Preview>& inputs);
  Added append(std::string_view stem, RecordedNode node, const std::vector<Preview>& results);
  void note_edit();
  void replace_executable(std::shared_ptr<Executable> executable);
  GraphNode describe(const RecordedNode& node) const;

  mutable std::mutex mutex_;
  NodeList list_;
  std::deque<Preview> previews_;
  std::unordered_map<std::string, int> numbers_;
  int64_t cleared_values_ = 0;  ///< Tensors number their values from the graph's making, so that old ones are known.
  int64_t edits_ = 0;
  mutable SpinLock executable_mutex_;  ///< A run takes only this one. A change of `executable_` takes both.
  std::shared_ptr<Executable> executable_;
};

}  // namespace baton

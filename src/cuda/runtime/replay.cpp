// The steps form one chain, in the order given. Between two of Baton's own kernels the edge is programmatic: the
// second starts while the first still runs, loads its weights, and waits only when it needs the first one's results.
#include "cuda/runtime/replay.hpp"

#include "cuda/runtime/queue.hpp"

namespace baton::cuda {
namespace {

/// One thing that a launcher queued: an own kernel, or else `work`.
struct Note {
  CUfunction function = nullptr;
  Geometry geometry;
  std::vector<std::byte> arguments;
  StreamWork work;

  /// Passes the kernel's parameters, as the driver wants them, to `use`.
  template <class Use>
  void with_parameters(const Use& use) {
    void* first = arguments.data();
    const CUDA_KERNEL_NODE_PARAMS parameters{.func = function,
                                             .gridDimX = static_cast<unsigned>(geometry.blocks),
                                             .gridDimY = 1,
                                             .gridDimZ = 1,
                                             .blockDimX = static_cast<unsigned>(geometry.threads),
                                             .blockDimY = 1,
                                             .blockDimZ = 1,
                                             .sharedMemBytes = static_cast<unsigned>(geometry.shared_bytes),
                                             .kernelParams = &first};
    use(&parameters);
  }
};

class NoteTaker final : public CudaQueue {
 public:
  static std::vector<Note> notes_of(Context& context, const BoundStep& step) {
    NoteTaker queue{context};
    step.launcher->launch(step.arguments(), queue);
    return std::move(queue.notes_);
  }

  void launch(const KernelCall& call) override {
    notes_.push_back({call.function, call.geometry, {call.arguments.begin(), call.arguments.end()}});
  }
  void submit(const StreamWork& work) override { notes_.push_back({.work = work}); }

 private:
  explicit NoteTaker(Context& context) : CudaQueue(context, nullptr) {}

  std::vector<Note> notes_;
};

/// A graph that grows at its end.
class Chain {
 public:
  explicit Chain(Context& context) : context_(context) {
    CUgraph graph = nullptr;
    driver().cuGraphCreate(&graph, 0);
    graph_ = own<&Driver::cuGraphDestroy>(context, graph);
  }

  CUgraph graph() const { return graph_.get(); }

  CUgraphNode add_kernel(Note& note) {
    CUgraphNode node = nullptr;
    note.with_parameters([&](auto* values) { driver().cuGraphAddKernelNode(&node, graph(), nullptr, 0, values); });
    if (note.geometry.cluster > 1) {
      const CUlaunchAttribute cluster = cluster_attribute(note.geometry);
      driver().cuGraphKernelNodeSetAttribute(node, cluster.id, &cluster.value);
    }
    CUgraphEdgeData edge{};
    if (ends_in_own_kernel_ && context_.gpu().has_dependent_launch()) {
      edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    }
    for (const CUgraphNode& before : end_) driver().add_graph_edges(graph(), &before, &node, &edge, 1);
    end_ = {node};
    ends_in_own_kernel_ = true;
    return node;
  }

  /// As one node, which can be replaced later.
  CUgraphNode add_child(const Chain& child) {
    CUgraphNode node = nullptr;
    driver().cuGraphAddChildGraphNode(&node, graph(), end_.data(), end_.size(), child.graph());
    end_ = {node};
    ends_in_own_kernel_ = false;
    return node;
  }

  /// As whatever nodes `work` makes on `stream`, which keeps a vendor library's own overlapping of its kernels.
  void add_captured(const StreamWork& work, CUstream stream) {
    driver().cuStreamBeginCaptureToGraph(stream, graph(), end_.data(), nullptr, end_.size(),
                                         CU_STREAM_CAPTURE_MODE_RELAXED);
    CUgraph captured = nullptr;
    try {
      work(stream);
      CUstreamCaptureStatus status{};
      const CUgraphNode* last = nullptr;
      const CUgraphEdgeData* edges = nullptr;
      std::size_t count = 0;
      driver().get_capture_info(stream, &status, nullptr, nullptr, &last, &edges, &count);
      end_.assign(last, last + count);
    } catch (...) {
      // The driver destroys the graph of a capture that it has invalidated.
      if (driver().cuStreamEndCapture.unchecked(stream, &captured) != CUDA_SUCCESS) std::ignore = graph_.release();
      throw;
    }
    driver().cuStreamEndCapture(stream, &captured);
    ends_in_own_kernel_ = false;
  }

 private:
  Context& context_;
  Owned<CUgraph> graph_;
  std::vector<CUgraphNode> end_;
  bool ends_in_own_kernel_ = false;
};

class GraphReplay final : public Replay {
 public:
  GraphReplay(Context& context, std::vector<BoundStep> steps) : context_(context), steps_(std::move(steps)) {
    const Context::Scope scope{context_};
    build();
  }

  void rebind(int number, const Arguments& arguments) override {
    BoundStep& step = steps_[number];
    step.operands.assign(arguments.operands.begin(), arguments.operands.end());
    step.scalars.assign(arguments.scalars.begin(), arguments.scalars.end());
    step.workspace = arguments.workspace;
    step.rebinds = true;
    if (is_stale_) return;

    const Context::Scope scope{context_};
    is_stale_ = true;
    is_stale_ = !patch(step, nodes_[number]);
  }

  void launch(Queue& queue) override {
    const Context::Scope scope{context_};
    // A graph can't be launched into a capture, but its steps can.
    if (queue.is_capturing()) {
      for (const BoundStep& step : steps_) step.launcher->launch(step.arguments(), queue);
      return;
    }
    if (is_stale_) build();
    driver().cuGraphLaunch(executable_.get(), CudaQueue::of(queue).stream());
  }

 private:
  void build() {
    Chain chain{context_};
    std::vector<std::vector<CUgraphNode>> nodes(steps_.size());
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      for (Note& note : NoteTaker::notes_of(context_, steps_[number])) {
        CUgraphNode& node = nodes[number].emplace_back();
        if (!note.work) {
          node = chain.add_kernel(note);
        } else if (steps_[number].rebinds) {
          node = chain.add_child(capture(note.work));
        } else {
          chain.add_captured(note.work, capture_stream());
        }
      }
    }
    CUgraphExec executable = nullptr;
    driver().cuGraphInstantiateWithFlags(&executable, chain.graph(), 0);
    executable_ = own<&Driver::cuGraphExecDestroy>(context_, executable);
    chain_.emplace(std::move(chain));
    nodes_ = std::move(nodes);
    is_stale_ = false;
  }

  /// False if the step has changed in a way that the graph can't follow.
  bool patch(const BoundStep& step, std::span<const CUgraphNode> nodes) {
    std::vector<Note> notes = NoteTaker::notes_of(context_, step);
    if (notes.size() != nodes.size()) return false;
    for (std::size_t number = 0; number < notes.size(); ++number) {
      CUgraphNode node = nodes[number];
      if (!notes[number].work) {
        notes[number].with_parameters(
            [&](auto* values) { driver().cuGraphExecKernelNodeSetParams(executable_.get(), node, values); });
      } else if (node == nullptr || driver().cuGraphExecChildGraphNodeSetParams.unchecked(
                                        executable_.get(), node, capture(notes[number].work).graph()) != CUDA_SUCCESS) {
        return false;
      }
    }
    return true;
  }

  Chain capture(const StreamWork& work) {
    Chain alone{context_};
    alone.add_captured(work, capture_stream());
    return alone;
  }

  CUstream capture_stream() {
    if (!capture_queue_) capture_queue_.emplace(context_);
    return capture_queue_->stream();
  }

  Context& context_;
  std::vector<BoundStep> steps_;
  std::optional<CudaQueue> capture_queue_;
  std::optional<Chain> chain_;                   ///< Patching names nodes of the graph that was instantiated.
  std::vector<std::vector<CUgraphNode>> nodes_;  ///< For each note of each step. Null where it can't be patched.
  Owned<CUgraphExec> executable_;
  bool is_stale_ = true;
};

}  // namespace

std::unique_ptr<Replay> record(Context& context, std::vector<BoundStep> steps) {
  return std::make_unique<GraphReplay>(context, std::move(steps));
}

}  // namespace baton::cuda

// A replay as a CUDA graph. Each step is launched once on a queue that only records its commands, and these become the
// graph's nodes. Rebinding a step records it again and patches its nodes, or rebuilds the graph if that fails.
//
// Between two of Baton's own kernels the edge is programmatic (PDL): the second starts while the first still runs,
// prefetches its weights, and waits only when it needs the first one's results. Stream capture is used only for the
// vendors' calls, whose kernels are opaque.
#include "cuda/runtime/replay.hpp"

#include <map>

#include "cuda/runtime/queue.hpp"

namespace baton::cuda {
namespace {

struct KernelCommand {
  KernelCall call;
  std::vector<std::byte> arguments;
  std::vector<std::size_t> offsets;
  std::vector<void*> parameters;

  CUDA_KERNEL_NODE_PARAMS described() {
    call.arguments = arguments;
    call.offsets = offsets;
    return call.described(parameters);
  }
};

/// One command that a launcher queued.
using Command = std::variant<KernelCommand, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, StreamWork>;

/// What patching a node can't change.
struct NodeForm {
  std::size_t kind = 0;  ///< The index of its Command's type.
  int cluster = 1;
  bool is_cooperative = false;
  bool uses_pdl = false;

  friend bool operator==(const NodeForm&, const NodeForm&) = default;
};

NodeForm form_of(const Command& command) {
  const auto* kernel = std::get_if<KernelCommand>(&command);
  if (kernel == nullptr) return {command.index()};
  return {command.index(), kernel->call.geometry.cluster, kernel->call.geometry.is_cooperative,
          kernel->call.pdl != Pdl::off};
}

class CommandRecorder final : public CudaQueue {
 public:
  static std::vector<Command> commands_of(Context& context, const BoundStep& step) {
    CommandRecorder queue{context};
    step.launcher->launch(step.arguments(), queue);
    return std::move(queue.commands_);
  }

  void launch(const KernelCall& call) override {
    commands_.emplace_back(KernelCommand{
        call, {call.arguments.begin(), call.arguments.end()}, {call.offsets.begin(), call.offsets.end()}});
  }

  void copy(Address destination, Address source, int64_t bytes) override {
    if (bytes == 0) return;
    commands_.emplace_back(CUDA_MEMCPY3D{.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                         .srcDevice = device_pointer(source),
                                         .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                         .dstDevice = device_pointer(destination),
                                         .WidthInBytes = static_cast<std::size_t>(bytes),
                                         .Height = 1,
                                         .Depth = 1});
  }

  void fill(Address destination, std::uint8_t byte, int64_t bytes) override {
    if (bytes == 0) return;
    commands_.emplace_back(CUDA_MEMSET_NODE_PARAMS{.dst = device_pointer(destination),
                                                   .value = byte,
                                                   .elementSize = 1,
                                                   .width = static_cast<std::size_t>(bytes),
                                                   .height = 1});
  }

  void submit(const StreamWork& work) override { commands_.emplace_back(work); }

 private:
  explicit CommandRecorder(Context& context) : CudaQueue(context, nullptr) {}

  std::vector<Command> commands_;
};

/// The nodes of some work that nothing depends on yet, each with whether it is one of Baton's own kernels.
using Leaves = std::map<CUgraphNode, bool>;

/// Builds a graph in which each node depends on the one added before it, unless `follow` names others.
class NodeBuilder {
 public:
  explicit NodeBuilder(Context& context) : context_(context) {
    CUgraph graph = nullptr;
    driver().cuGraphCreate(&graph, 0);
    graph_ = own<&Driver::cuGraphDestroy>(context, graph);
  }

  CUgraph graph() const { return graph_.get(); }

  void follow(Leaves leaves) { leaves_ = std::move(leaves); }

  /// Joins the leaves into at most one node, so that many steps can follow many others without an edge for each pair.
  const Leaves& end() {
    if (leaves_.size() > 1) append(driver().cuGraphAddEmptyNode);
    return leaves_;
  }

  CUgraphNode add(KernelCommand& command) {
    CUgraphNode node = nullptr;
    const CUDA_KERNEL_NODE_PARAMS described = command.described();
    driver().cuGraphAddKernelNode(&node, graph(), nullptr, 0, &described);
    if (const auto scheduling = scheduling_attribute(command.call.geometry))
      driver().cuGraphKernelNodeSetAttribute(node, scheduling->id, &scheduling->value);
    const bool is_own = command.call.pdl != Pdl::off;
    for (const auto& [before, follows_own] : leaves_) {
      CUgraphEdgeData edge{};
      if (is_own && follows_own && context_.gpu().has_pdl()) {
        edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
      }
      driver().add_graph_edges(graph(), &before, &node, &edge, 1);
    }
    leaves_ = {{node, is_own}};
    return node;
  }

  CUgraphNode add(const CUDA_MEMCPY3D& copy) { return append(driver().cuGraphAddMemcpyNode, &copy, context_.handle()); }

  CUgraphNode add(const CUDA_MEMSET_NODE_PARAMS& fill) {
    return append(driver().cuGraphAddMemsetNode, &fill, context_.handle());
  }

  /// As one node, which can be replaced later.
  CUgraphNode add(const NodeBuilder& child) { return append(driver().cuGraphAddChildGraphNode, child.graph()); }

  /// As whatever nodes `work` makes on `stream`, which keeps a vendor library's own overlapping of its kernels.
  void add_captured(const StreamWork& work, CUstream stream) {
    const std::vector<CUgraphNode> before = leaf_nodes();
    driver().cuStreamBeginCaptureToGraph(stream, graph(), before.data(), nullptr, before.size(),
                                         CU_STREAM_CAPTURE_MODE_RELAXED);
    CUgraph captured = nullptr;
    try {
      work(stream);
      CUstreamCaptureStatus status{};
      const CUgraphNode* last = nullptr;
      const CUgraphEdgeData* edges = nullptr;
      std::size_t count = 0;
      driver().get_capture_info(stream, &status, nullptr, nullptr, &last, &edges, &count);
      leaves_.clear();
      for (CUgraphNode node : std::span{last, count}) leaves_.emplace(node, false);
    } catch (...) {
      // The driver destroys the graph of a capture that it has invalidated.
      if (driver().cuStreamEndCapture.unchecked(stream, &captured) != CUDA_SUCCESS) std::ignore = graph_.release();
      throw;
    }
    driver().cuStreamEndCapture(stream, &captured);
  }

 private:
  std::vector<CUgraphNode> leaf_nodes() const {
    std::vector<CUgraphNode> nodes;
    nodes.reserve(leaves_.size());
    for (const auto& [node, is_own] : leaves_) nodes.push_back(node);
    return nodes;
  }

  template <class Function, class... Values>
  CUgraphNode append(const Function& add_node, Values... values) {
    CUgraphNode node = nullptr;
    const std::vector<CUgraphNode> before = leaf_nodes();
    add_node(&node, graph(), before.data(), before.size(), values...);
    leaves_ = {{node, false}};
    return node;
  }

  Context& context_;
  Owned<CUgraph> graph_;
  Leaves leaves_;
};

class GraphReplay final : public Replay {
 public:
  GraphReplay(Context& context, std::vector<BoundStep> steps) : context_(context), steps_(std::move(steps)) {
    // The driver does not use PDL for a kernel with more than one dependency.
    drop_implied_order(steps_);
    const Context::Scope scope{context_};
    build();
  }

  void rebind(int number, const Arguments& arguments) override {
    BoundStep& step = steps_[number];
    step.bind(arguments);
    step.rebinds = true;
    if (is_stale_) return;

    const Context::Scope scope{context_};
    is_stale_ = true;
    is_stale_ = !patch(step, nodes_[number]);
  }

  void set_launcher(int step, std::shared_ptr<const Launcher> launcher) override {
    steps_[step].launcher = std::move(launcher);
  }

  // The driver orders an upload between the graph's launches. On a stream of its own it holds up nothing else.
  void prepare_launch() override {
    const Context::Scope scope{context_};
    if (is_stale_) build();
    driver().cuGraphUpload(executable_.get(), side_stream());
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
  struct Node {
    NodeForm form;
    CUgraphNode handle;  ///< Null where it can't be patched.
  };

  void build() {
    NodeBuilder builder{context_};
    std::vector<std::vector<Node>> nodes(steps_.size());
    std::vector<Leaves> leaves;
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      Leaves before;
      for (const int earlier : steps_[number].after) before.insert(leaves[earlier].begin(), leaves[earlier].end());
      builder.follow(std::move(before));
      for (Command& command : CommandRecorder::commands_of(context_, steps_[number])) {
        const bool rebinds = steps_[number].rebinds;
        nodes[number].push_back(
            {form_of(command), std::visit([&](auto& one) { return add(builder, one, rebinds); }, command)});
      }
      leaves.push_back(builder.end());
    }
    CUgraphExec executable = nullptr;
    driver().cuGraphInstantiateWithFlags(&executable, builder.graph(), 0);
    executable_ = own<&Driver::cuGraphExecDestroy>(context_, executable);
    builder_.emplace(std::move(builder));
    nodes_ = std::move(nodes);
    is_stale_ = false;
  }

  template <class Plain>
  CUgraphNode add(NodeBuilder& builder, Plain& command, bool /*rebinds*/) {
    return builder.add(command);
  }

  CUgraphNode add(NodeBuilder& builder, StreamWork& work, bool rebinds) {
    if (rebinds) return builder.add(capture(work));
    builder.add_captured(work, side_stream());
    return nullptr;
  }

  /// False if the step has changed in a way that needs a new graph.
  bool patch(const BoundStep& step, std::span<const Node> nodes) {
    std::vector<Command> commands = CommandRecorder::commands_of(context_, step);
    return std::ranges::equal(commands, nodes, [&](Command& command, const Node& node) {
      return node.form == form_of(command) && node.handle != nullptr &&
             std::visit([&](auto& one) { return update(node.handle, one); }, command) == CUDA_SUCCESS;
    });
  }

  CUresult update(CUgraphNode node, KernelCommand& command) {
    const CUDA_KERNEL_NODE_PARAMS described = command.described();
    return driver().cuGraphExecKernelNodeSetParams.unchecked(executable_.get(), node, &described);
  }

  CUresult update(CUgraphNode node, const CUDA_MEMCPY3D& copy) {
    return driver().cuGraphExecMemcpyNodeSetParams.unchecked(executable_.get(), node, &copy, context_.handle());
  }

  CUresult update(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS& fill) {
    return driver().cuGraphExecMemsetNodeSetParams.unchecked(executable_.get(), node, &fill, context_.handle());
  }

  CUresult update(CUgraphNode node, const StreamWork& work) {
    return driver().cuGraphExecChildGraphNodeSetParams.unchecked(executable_.get(), node, capture(work).graph());
  }

  NodeBuilder capture(const StreamWork& work) {
    NodeBuilder alone{context_};
    alone.add_captured(work, side_stream());
    return alone;
  }

  CUstream side_stream() {
    if (!side_queue_) side_queue_.emplace(context_);
    return side_queue_->stream();
  }

  Context& context_;
  std::vector<BoundStep> steps_;
  std::optional<CudaQueue> side_queue_;
  std::optional<NodeBuilder> builder_;    ///< Patching names nodes of the graph that was instantiated.
  std::vector<std::vector<Node>> nodes_;  ///< For each command of each step.
  Owned<CUgraphExec> executable_;
  bool is_stale_ = true;
};

}  // namespace

std::unique_ptr<Replay> record(Context& context, std::vector<BoundStep> steps) {
  return std::make_unique<GraphReplay>(context, std::move(steps));
}

}  // namespace baton::cuda

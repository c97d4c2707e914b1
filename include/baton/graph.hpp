// Graphs: ops are recorded and compiled once, and then run at any sizes.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "baton/graph_reports.hpp"
#include "baton/kernel.hpp"
#include "baton/log.hpp"
#include "baton/state.hpp"
#include "baton/task.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// A fixed size, or the name of one that each run gives anew.
struct Extent {
  template <std::integral Integer>
  Extent(Integer size) : size(static_cast<std::int64_t>(size)) {}
  Extent(std::string name) : name(std::move(name)) {}
  Extent(const char* name) : name(name) {}

  std::int64_t size = -1;  ///< -1 if it is not fixed.
  std::string name;        ///< Inputs' axes of one name must have one size. An empty name binds nothing.

  friend bool operator==(const Extent&, const Extent&) = default;
};

/// One of a graph's inputs or outputs.
struct Port {
  std::string name;
  DType dtype = DType::f32;
  std::vector<Extent> shape;
  bool has_rank = true;      ///< A model may leave even that open.
  bool is_optional = false;  ///< An input with a default.
};

/// As "input_ids: i64 [batch, 128]".
std::string to_string(const Port& port);

/// No pass changes a result by more than rounding does.
struct Passes {
  bool remove_dead_nodes = true;
  bool fold_constants = true;
  bool merge_duplicates = true;
  bool fuse = true;
  bool fold_batch_norm = true;
  bool coalesce = true;  ///< Adjacent copies and fills become one, and writes that are overwritten unread go.

  static Passes none() { return {false, false, false, false, false, false}; }
  friend bool operator==(const Passes&, const Passes&) = default;
};

struct GraphOptions {
  /// The default is that of the environment variable BATON_TUNING, or else automatic.
  std::optional<Tuning> tuning;
  /// The narrowest form in which f32 data may be multiplied and kept between steps. Inputs and outputs keep their
  /// dtypes.
  Precision precision = Precision::f32;
  /// As `CallOptions::route`, for each product and convolution that names none.
  std::string route;
  Passes passes;
  /// The most ops in one fused step.
  int fusion_depth = 32;
  /// The most steps in one submission to the device, and the most that may run side by side.
  std::optional<int> steps_per_batch;
  std::optional<int> concurrency;
  /// Bounds the bytes of the weights, of all arenas and of a run's new outputs. Runs take turns to stay within it, and
  /// a run that does not fit by itself throws OutOfMemory.
  std::optional<std::int64_t> memory_limit;
  /// `run` throws TimedOut after this long. The CPU stops after the step that it is in. A GPU can't be stopped, so its
  /// work goes on, and your own memory must outlive that.
  std::optional<std::chrono::duration<double>> timeout;
  Logger logger;
  /// Under `Tuning::measure`, this is called before the first problem is timed and after each. If it throws, so does
  /// the call that was tuning.
  std::function<void(int done, int total)> progress;
  /// The most threads that a run on the CPU uses, with the caller's. Its steps then run one at a time, unless
  /// `concurrency` says otherwise. The default is the environment variable BATON_THREADS, or else one for each core.
  std::optional<int> threads;
};

struct RunOptions {
  /// Outputs to write into, by name. They may be on any device, have any strides, and overlap the inputs.
  Tensors out;
  std::optional<Stream> stream;
  /// New values for kernels' arguments that were given with `parameter`.
  std::map<std::string, Scalar, std::less<>> parameters;
  /// It supplies the inputs that it holds, and takes the outputs that are linked to them.
  std::optional<State> state;
  /// The names of the outputs to compute, if not all. Each new set compiles once, and all sets share the weights.
  std::optional<std::vector<std::string>> outputs;
};

enum class NodeKind : std::uint8_t { input, constant, tensor, op, view, graph, kernel, copy, fill, barrier };

struct GraphNode {
  std::string id;  ///< Unique in the process.
  NodeKind kind = NodeKind::op;
  std::vector<std::string> dependencies;  ///< The nodes whose values it takes, and then those that were named.
};

/// The start of some bytes: in a buffer, or in a tensor without gaps.
struct Bytes {
  Bytes(const Buffer& buffer, std::int64_t offset = 0);
  Bytes(Tensor tensor) : tensor(std::move(tensor)) {}

  Tensor tensor;
};

using NodeIds = std::vector<std::string>;

/// A handle to a graph: copies are the same graph. Any thread may call any function. Any edit makes it unbuilt.
///
/// Ops on its tensors are recorded, and checked at once. A real tensor among their arguments is read where it lies at
/// each run, and must be on the graph's device. In a recorded tensor's shape, a size that is not fixed shows as -1.
class Graph {
 public:
  /// Throws InvalidArgument if `name` is blank.
  explicit Graph(std::string name, const Device& device = Device::best(), GraphOptions options = {});

  Tensor input(std::string name, std::vector<Extent> shape, DType dtype = DType::f32);
  /// A snapshot of `tensor`, which may be on any device.
  Tensor constant(const Tensor& tensor);
  /// A real tensor as one of the graph's. An op on real tensors alone runs at once, and an op on this runs in each run.
  Tensor tensor(const Tensor& real);
  /// Memory of the graph's own, for kernels, copies, fills and `out` to write. Each run starts with it unspecified.
  Tensor scratch(const Dims& shape, DType dtype = DType::f32);
  /// Records all of `part` as it is now, with this graph's options, and gives its outputs.
  Tensors add_graph(const Graph& part, const Tensors& inputs);
  /// A tensor that can be written is read when the run ends.
  void output(std::string name, const Tensor& tensor);

  /// Each gives the new node's id. A node runs after its dependencies, and after each node added before it that writes
  /// what it touches or reads what it writes. A kernel sees a real tensor as it lies, and a recorded one row-major:
  /// one that it writes must be so already.
  std::string add_kernel(const Kernel& kernel, const Grid& groups, const Grid& threads_per_group,
                         const std::vector<KernelArgument>& arguments, const NodeIds& dependencies = {});
  /// The two ranges may overlap.
  std::string add_copy(const Bytes& source, const Bytes& destination, std::int64_t bytes,
                       const NodeIds& dependencies = {});
  std::string add_fill(const Bytes& destination, std::uint8_t byte, std::int64_t bytes,
                       const NodeIds& dependencies = {});
  /// It runs after its dependencies, and before every node added later.
  std::string add_barrier(const NodeIds& dependencies = {});
  /// Has `node` run after `dependency`. A cycle is found by `build`.
  void add_dependency(const std::string& node, const std::string& dependency);

  /// The node that gives a recorded tensor.
  std::string id_of(const Tensor& tensor) const;
  /// Both throw InvalidArgument for a blank id. Removing keeps the order among the nodes around it, and throws
  /// InvalidArgument while its value is in use.
  std::optional<GraphNode> find_node(const std::string& id) const;
  bool remove_node(const std::string& id);
  void clear();
  std::vector<GraphNode> nodes() const;
  std::int64_t node_count() const;
  bool is_empty() const { return node_count() == 0; }

  /// These three work before building. They give named axes example sizes.
  GraphAnalysis analyze() const;
  /// The bytes of the inputs, outputs, constants and real tensors, and of the most intermediates alive at once. After a
  /// run it counts the packed weights and all arenas that the graph holds.
  std::int64_t estimated_memory_footprint() const;
  /// The nodes, for Graphviz.
  std::string to_dot() const;

  /// Makes the graph ready to run. If all of its sizes are fixed this compiles it, and otherwise the first run does.
  void build();
  bool is_built() const;
  /// Whether it is built, and some pass has run on it.
  bool is_optimized() const;

  /// From here to `profile`, each throws InvalidArgument unless the graph is built.
  NodeIds execution_order() const;
  /// Returns finished. Inputs may be on any device and have any strides. New outputs are row-major, and are on the host
  /// if the inputs all are, and else on the graph's device.
  Tensors run(const Tensors& inputs = {}, const RunOptions& options = {}) const;
  /// The task's result has the outputs. Leave the inputs alone until it is done. Without a stream, the run joins a
  /// queue that Baton feeds to the device's own stream, a few runs at a time.
  Task run_async(const Tensors& inputs = {}, const RunOptions& options = {},
                 std::optional<CancelToken> cancel = std::nullopt) const;
  /// The plan for inputs like these. Those of fixed size may be left out.
  GraphExplanation explain(const Tensors& inputs = {}, const std::optional<State>& state = std::nullopt) const;
  /// Runs the graph step by step: several times, or just once if it writes real tensors or has users' kernels. A state
  /// stays as it is.
  GraphProfile profile(const Tensors& inputs = {}, const std::optional<State>& state = std::nullopt) const;
  /// A new state, in which each of these outputs feeds that input of the next run. By default the outputs named
  /// present* feed the inputs named past*, as "present.0.key" feeds "past_key_values.0.key".
  State state(const std::map<std::string, std::string>& links = {}) const;
  /// It does not wait.
  GraphStatistics statistics() const;

  const std::string& name() const;
  std::uint64_t id() const;
  std::chrono::system_clock::time_point created_at() const;
  const GraphOptions& options() const;
  const Device& device() const;
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  /// The `metadata_props` of a model's file. Empty for any other graph.
  std::map<std::string, std::string> metadata() const;

 private:
  friend Internal;
  std::shared_ptr<GraphEditor> editor_;
};

/// An ONNX model as a built graph. Throws InvalidArgument for a file that is not one, and Unsupported, with every
/// missing operator, for one that Baton can't run.
Graph load(const std::filesystem::path& path, const Device& device = Device::best(), GraphOptions options = {});

/// The same for the bytes of a serialised ModelProto, which it copies. `weights_folder` is where the model's external
/// data lies, if it has any.
Graph load(std::span<const std::byte> model, const Device& device = Device::best(), GraphOptions options = {},
           const std::filesystem::path& weights_folder = {});

}  // namespace baton
#pragma GCC visibility pop

// Graphs: ops are recorded once, then fused, planned and replayed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/log.hpp"
#include "baton/routing.hpp"

namespace baton {

class Sketch;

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

using Tensors = std::map<std::string, Tensor, std::less<>>;

/// No pass changes a result by more than rounding does.
struct Passes {
  bool remove_dead_nodes = true;
  bool fold_constants = true;
  bool merge_duplicates = true;
  bool fuse = true;
  bool fold_batch_norm = true;

  static Passes none() { return {false, false, false, false, false}; }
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
  Logger logger;
  /// Under `Tuning::measure`, this is called before the first problem is timed and after each. If it throws, so does
  /// the call that was tuning.
  std::function<void(int done, int total)> progress;
};

struct RunOptions {
  /// Outputs to write into, by name. They may be on any device, have any strides, and overlap the inputs.
  Tensors out;
  std::optional<Stream> stream;
};

/// One launch of a plan.
struct StepExplanation {
  std::string name;              ///< The id of its chief node.
  std::vector<std::string> ops;  ///< All that were fused into it.
  Explanation route;
};

struct GraphExplanation {
  std::vector<StepExplanation> steps;
  std::map<std::string, int> passes;  ///< How many changes each made.
  std::int64_t arena_bytes = 0;
  std::int64_t largest_live_bytes = 0;  ///< No arena could be smaller.
  std::int64_t constant_bytes = 0;
};

/// A table of the steps, and a JSON object.
std::string to_string(const GraphExplanation& explanation);
std::string to_json(const GraphExplanation& explanation);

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
  void output(std::string name, const Tensor& tensor);

  /// Makes the graph ready to run. If all of its sizes are fixed this plans it, and otherwise each new size does.
  void build();
  bool is_built() const;

  /// Returns finished. Inputs may be on any device and have any strides. New outputs are row-major, and are on the host
  /// if the inputs all are, and else on the graph's device. Throws InvalidArgument if the graph is not built.
  Tensors run(const Tensors& inputs = {}, const RunOptions& options = {}) const;
  /// The plan for inputs like these. Those of fixed size may be left out.
  GraphExplanation explain(const Tensors& inputs = {}) const;

  const std::string& name() const;
  const Device& device() const;
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;

 private:
  friend Inside;
  std::shared_ptr<Sketch> sketch_;
};

/// An ONNX model as a built graph. Throws InvalidArgument for a file that is not one, and Unsupported, with every
/// missing operator, for one that Baton can't run.
Graph load(const std::filesystem::path& path, const Device& device = Device::best(), GraphOptions options = {});

}  // namespace baton

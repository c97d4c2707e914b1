// Executable: a built graph. It is a CompiledGraph, unless computed data decides a shape or a branch: then it is an
// Interpreter, which runs several of those.
#pragma once

#include "graph/engine/links.hpp"
#include "graph/recording/recorded_graph.hpp"
#include "graph/reports/run_log.hpp"

namespace baton {

/// What a run found out about its indices. It can be read once the run is done.
struct IndexChecks {
  struct Result {
    std::string node;
    int64_t extent;
    Tensor worst_index;
    bool is_assumption = false;  ///< See `Builder::assume_equal`.
  };
  std::vector<Result> results;

  /// Throws InvalidArgument if an index was out of range, or WrongAssumption.
  void check() const;
};

/// Thrown by a run that finds its token cancelled. It has written nothing.
class RunCancelled : public std::exception {};

/// Gives the host tensor that an output is to be written to.
using OutputAllocator = std::function<Tensor(std::size_t output, const Dims& shape, DType dtype)>;

/// Any thread may call any function.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual const RecordedGraph& graph() const = 0;
  virtual const std::vector<int>& order() const = 0;
  virtual RunLog& log() const = 0;
  /// A graph with free axes waits for its first sizes.
  virtual bool has_compiled() const = 0;
  virtual void add_statistics(GraphStatistics& statistics) const = 0;

  /// The linked inputs are on the device, and belong to a state, which lets the run append to them. The linked outputs
  /// stay on the device, and alias nothing else. One that is just its input is left out. Throws RunCancelled and
  /// WrongAssumption.
  virtual Tensors run(const Tensors& inputs, const RunOptions& options, const StateLinks& state,
                      const std::optional<CancelToken>& cancel) = 0;
  /// A run for a caller who can provide memory only once the outputs' shapes are known. By default it copies them.
  virtual void run_into(const Tensors& inputs, const OutputAllocator& allocate);
  /// Queues a run, and times it into `watch`. It waits only where the host needs data. Throws RunCancelled.
  virtual Tensors enqueue(const Tensors& inputs, const RunOptions& options, const std::optional<CancelToken>& cancel,
                          Stopwatch& watch, IndexChecks& checks) = 0;
  virtual GraphExplanation explain(const Tensors& inputs, const StateLinks& state) = 0;
  virtual GraphProfile profile(const Tensors& inputs, const StateLinks& state) = 0;
  /// The weights and arenas that it holds, with the real tensors, inputs and outputs of its latest shape. Nothing
  /// before it has compiled.
  virtual std::optional<int64_t> memory_footprint() = 0;
};

}  // namespace baton

// Interpreter: a built model in which computed data decides a shape or a branch. See routine.hpp for the idea.
#pragma once

#include "graph/interpreter/frame.hpp"

namespace baton {

class Interpreter final : public Executable {
 public:
  /// `graph` has a routine. Nothing is compiled before the first run. The options' tuning mode is set.
  Interpreter(std::shared_ptr<const RecordedGraph> graph, const Device& device, const GraphOptions& options,
              std::shared_ptr<RunLog> log, const SharedMemory& shared);

  const RecordedGraph& graph() const override { return *graph_; }
  const std::vector<int>& order() const override { return order_; }
  RunLog& log() const override { return *log_; }
  bool has_compiled() const override { return !segments_.compiled().empty(); }
  void add_statistics(GraphStatistics& statistics) const override;

  Tensors run(const Tensors& inputs, const RunOptions& options, const StateLinks& state,
              const std::optional<CancelToken>& cancel) override;
  Tensors enqueue(const Tensors& inputs, const RunOptions& options, const std::optional<CancelToken>& cancel,
                  Stopwatch& watch, IndexChecks& checks) override;
  /// Both run the model, since its data decides which segments are reached, and at what sizes. A segment in a loop is
  /// listed once, as it first ran, and `profile` multiplies its times by the count of its runs.
  GraphExplanation explain(const Tensors& inputs, const StateLinks& state) override;
  GraphProfile profile(const Tensors& inputs, const StateLinks& state) override;
  /// Its weights and arenas.
  std::optional<int64_t> memory_footprint() override;

  /// Runs the model for the observer's sake. It is not counted in the statistics.
  void observe(const Tensors& inputs, const RunObserver& observer);

 private:
  Tensors execute(const Tensors& inputs, const RunOptions& options, const StateLinks& state,
                  const std::optional<CancelToken>& cancel, Stopwatch& watch);
  /// Where each output goes.
  std::vector<Device> destinations(std::vector<const Tensor*> inputs, const StateLinks& state) const;
  std::vector<Tensor> outputs_of(Frame& frame, const Data& results, std::span<const Device> destinations) const;

  std::shared_ptr<const RecordedGraph> graph_;
  std::vector<int> order_;
  std::shared_ptr<RunLog> log_;
  Segments segments_;
  std::atomic<int64_t> next_seed_ = first_run_seed();
};

}  // namespace baton

// CompiledGraph: a built graph. It checks each run's tensors, moves them to the device, and launches their plan.
#pragma once

#include <list>
#include <set>

#include "core/long_mutex.hpp"
#include "graph/engine/context_pool.hpp"
#include "graph/engine/executable.hpp"
#include "graph/engine/planner.hpp"
#include "graph/ir/run_seed.hpp"

namespace baton {

/// What the segments of one model share. A CompiledGraph makes its own in place of what is null.
struct SharedMemory {
  std::shared_ptr<WeightStore> weights;
  std::shared_ptr<ContextPool> contexts;
};

class CompiledGraph final : public Executable {
 public:
  /// Compiles `graph` at once if all of its sizes are fixed. The options' tuning mode is set. Throws InvalidArgument
  /// for a cycle.
  CompiledGraph(std::shared_ptr<const RecordedGraph> graph, const Device& device, const GraphOptions& options,
                std::shared_ptr<RunLog> log, const SharedMemory& shared = {});

  const RecordedGraph& graph() const override { return *graph_; }
  const std::vector<int>& order() const override { return order_; }
  RunLog& log() const override { return *log_; }
  bool has_compiled() const override { return planner_->latest_plan() != nullptr; }
  void add_statistics(GraphStatistics& statistics) const override { planner_->add_statistics(statistics); }

  Tensors run(const Tensors& inputs, const RunOptions& options, const StateLinks& state,
              const std::optional<CancelToken>& cancel) override;
  void run_into(const Tensors& inputs, const OutputAllocator& allocate) override;
  Tensors enqueue(const Tensors& inputs, const RunOptions& options, const std::optional<CancelToken>& cancel,
                  Stopwatch& watch, IndexChecks& checks) override;
  GraphExplanation explain(const Tensors& inputs, const StateLinks& state) override;
  GraphProfile profile(const Tensors& inputs, const StateLinks& state) override;
  std::optional<int64_t> memory_footprint() override;

  struct SegmentRun {
    std::vector<Tensor> outputs;  ///< On the device.
    IndexChecks checks;
    std::shared_ptr<const Plan> plan;
  };
  /// Queues a run as one part of a larger one, which does the logging. `inputs` fit the ports, and are in their order.
  /// The rest of the larger run holds `held_bytes`, which count towards the memory limit. `seed` is for its random
  /// numbers.
  SegmentRun enqueue_segment(std::vector<const Tensor*> inputs, const Stream* stream, int64_t held_bytes, int64_t seed);
  int64_t arena_bytes() const { return contexts_->arena_bytes(); }

  /// Host copies of those of `inputs` that are known to decide shapes, by their numbers.
  std::map<int, Tensor> shaping_values(std::span<const Tensor* const> inputs, const Stream* stream = nullptr);

 private:
  /// One run. Its tensors are all on the device.
  struct Run {
    const RunOptions& options;
    const Stream* stream = nullptr;  ///< Null for the device's own.
    bool waits = true;
    bool is_host_data = false;
    bool queues_uploads = false;       ///< However the run ends, its caller waits for the stream.
    std::vector<const Tensor*> ports;  ///< The inputs, with null for those left out, and then the outputs.
    std::list<Tensor> copies;
    InputLayouts layouts;
    std::vector<Address> addresses;  ///< Of the ports.
    std::shared_ptr<Planner::Entry> entry;
    std::shared_ptr<const Plan> plan;
    Tensors results;
    IndexChecks checks;
    int64_t new_output_bytes = 0;
    bool has_live_journal = false;  ///< Its steps may have overwritten rows of the state.
  };

  const Device& device() const { return planner_->device(); }
  StreamState& stream_of(const Run& run) const;
  /// `inputs` is empty where only their layouts are known, and then the result is null if values are needed.
  std::shared_ptr<Planner::Entry> entry_for(InputLayouts& layouts, std::span<const Tensor* const> inputs,
                                            const Stream* stream, bool may_measure);
  Run start_run(const Tensors& inputs, const RunOptions& options, const StateLinks& state) const;
  void stage_inputs(Run& run);
  void plan_with_capacity(Run& run, std::span<const Tensor* const> given);
  void prepare_next_step(const Run& run, ContextPool::Lease& context);
  void stage_outputs(Run& run);
  std::optional<int64_t> room_for_arenas(const Run& run, int64_t arena_bytes);
  using Launch = std::function<void(const Bindings&, Queue&)>;
  void submit(Run& run, ContextPool::Lease& context, const Launch& launch);
  void launch(Run& run, ContextPool::Lease& context, Stopwatch* watch);
  static void undo(Run& run);
  void deliver(Run& run) const;
  Run execute(const Tensors& inputs, const RunOptions& options, const StateLinks& state, Stopwatch* watch,
              const std::function<void(const Plan&)>& on_planned = {});

  std::shared_ptr<const RecordedGraph> graph_;
  std::vector<int> order_;
  bool is_tied_to_its_device_;
  std::shared_ptr<RunLog> log_;
  std::shared_ptr<Planner> planner_;
  std::shared_ptr<ContextPool> contexts_;
  std::atomic<int64_t> next_seed_ = first_run_seed();

  Mutex mutex_;
  std::set<int> shaping_inputs_;
  std::map<std::pair<int, int>, int> append_axes_;  ///< Of the links that are known to append, by input and output.
  /// On a GPU the order of streams keeps apart the runs that write a caller's tensor. On the host this does.
  LongMutex host_turn_;
};

}  // namespace baton

// Planner: gives the plan for each shape, and improves it as the shape is used.
//
//   Compile     once for a graph, and again where a guard fails: a GraphVariant
//   Bind        for each new shape: a Plan, with the routes of the shape's Bucket
//   Specialise  in the background, for a shape that repeats: an exact Bucket, whose routes take over once measured
//
// A call does the first two itself, with no lock held. Two threads may then do the same work, and the first to finish
// wins. Everything that is kept here is a cache with a bound in bytes.
#pragma once

#include "graph/engine/bucket_cache.hpp"

namespace baton {

/// How often a shape must run to get a replay and routes of its own. Recording a CUDA graph costs about as much as
/// this many runs of direct launches lose.
inline constexpr int runs_before_specialising = 8;

/// Any thread may call any function. Make it with std::make_shared.
class Planner : public std::enable_shared_from_this<Planner> {
 public:
  /// What is kept for one shape.
  class Entry;

  /// The options' tuning mode is set. With null for `weights` it makes a store of its own.
  Planner(std::shared_ptr<const RecordedGraph> graph, std::vector<int> order, const Device& device,
          GraphOptions options, std::shared_ptr<WeightStore> weights);

  const GraphOptions& options() const { return options_; }
  const Device& device() const { return buckets_->device(); }
  int64_t weight_bytes() const { return weights_->resident_bytes(); }
  /// That of the latest compilation or bind, or null before the first.
  std::shared_ptr<const Plan> latest_plan() const;
  /// Sets the counts of compilations, binds and passes.
  void add_statistics(GraphStatistics& statistics) const;

  /// Nothing is measured unless `may_measure`. Throws NeedsValues and NeedsCapacity.
  std::shared_ptr<Entry> entry_for(const InputLayouts& inputs, bool may_measure);
  /// The plan for a shape that may never come. Null unless `variant` serves it, so that a wrong guess compiles nothing.
  std::shared_ptr<const Plan> plan_ahead(const GraphVariant& variant, const InputLayouts& inputs);
  static std::shared_ptr<const Plan> plan_of(const Entry& entry);

  /// Call it before each run that is not captured. It does the tuning that is due, and waits only under `measure`.
  void on_run(const std::shared_ptr<Entry>& entry, StreamState& stream);
  /// After a launch has failed: tries each route on scratch data. Returns whether the entry then has another plan.
  bool replace_broken_routes(Entry& entry);
  /// One for each launch group, and empty for a command. It brings the entry's plan up to date first.
  std::vector<Explanation> explain(Entry& entry);

  /// Frees the plans and weights that no run holds, but for those of `keep`.
  void evict(const GraphVariant* keep);

 private:
  struct Compiled;
  struct RoutedPlan;

  std::pair<std::shared_ptr<Compiled>, SizeValues> compiled_for(const InputSignature& signature);
  std::vector<int64_t> bound_of(const Entry& entry, const InputLayouts& inputs) const;
  std::shared_ptr<Entry> bind_new_shape(const InputLayouts& inputs, bool may_measure);
  void make_plan(Entry& entry, RoutedPlan& routed);
  void update(Entry& entry, bool specialises);
  void update_in_background(const std::shared_ptr<Entry>& entry, bool specialises);

  std::shared_ptr<const RecordedGraph> graph_;
  std::vector<int> order_;
  GraphOptions options_;
  std::shared_ptr<WeightStore> weights_;
  LruCache<Entry> entries_;
  std::shared_ptr<BucketCache> buckets_;

  mutable Mutex mutex_;                            ///< For the rest, and for what a Compiled changes.
  std::list<std::shared_ptr<Compiled>> compiled_;  ///< The most recently used first.
  int64_t compilations_ = 0;
  int64_t binds_ = 0;
  double bind_seconds_ = 0;
};

}  // namespace baton

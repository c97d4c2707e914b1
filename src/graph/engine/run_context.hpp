// RunContext: what one run in flight has to itself. That is an arena, the replays recorded on it, and perhaps a stream.
//
// A context is not tied to a shape. Its arena grows to the largest plan that it has run, so a graph's memory follows
// the runs in flight and not the shapes that it has seen.
#pragma once

#include <deque>
#include <list>

#include "graph/engine/rolling_replay.hpp"

namespace baton {

/// One thread uses it at a time.
class RunContext {
 public:
  explicit RunContext(const Device& device) : device_(device) {}

  int64_t arena_bytes() const { return arena_ ? arena_->size() : 0; }
  /// Replaces the arena, once its work is done, and forgets the replays that were recorded on it.
  void resize_arena(int64_t bytes);
  const Buffer& arena() const { return *arena_; }

  /// A stream that no other run uses.
  const Stream& own_stream();
  /// The queue that its latest run may still be running on, or null if that run was waited for.
  const Queue* busy_queue() const { return busy_queue_; }

  /// Queues one run, by a replay if the plan has one here, and else step by step.
  void launch(const std::shared_ptr<const Plan>& plan, const Bindings& bindings, const GraphOptions& options,
              Queue& queue);
  /// For the plans of a variant that writes into a state.
  RollingReplay& rolling_replay() { return rolling_; }
  /// Says that all its runs are done.
  void note_idle();

 private:
  struct Recording;

  std::shared_ptr<Recording> recording_of(const std::shared_ptr<const Plan>& plan);
  PlanReplay* replay_for(const std::shared_ptr<const Plan>& plan, const Bindings& bindings, const GraphOptions& options,
                         const Queue& queue);
  void keep_alive(const std::shared_ptr<const Plan>& plan, Queue& queue);

  Device device_;
  std::optional<Stream> stream_;
  const Queue* busy_queue_ = nullptr;
  std::list<std::shared_ptr<Recording>> recordings_;  ///< The most recently used first.
  RollingReplay rolling_;

  // Queued work needs its plan's weights and code. An earlier plan is let go once its event is done.
  std::shared_ptr<const Plan> running_plan_;
  std::deque<std::pair<std::shared_ptr<const Plan>, std::shared_ptr<const Event>>> earlier_plans_;

  std::optional<Buffer> arena_;  ///< It is destroyed first, which waits for the work that uses the rest.
};

}  // namespace baton

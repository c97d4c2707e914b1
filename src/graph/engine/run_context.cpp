#include "graph/engine/run_context.hpp"

#include "core/background.hpp"
#include "core/clock.hpp"
#include "core/interrupt.hpp"
#include "core/log.hpp"
#include "graph/engine/planner.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// A CUDA graph takes device memory, so a context keeps replays for only this many shapes.
constexpr std::size_t most_recordings = 32;

}  // namespace

/// The replay of one plan. Only the thread that records it touches `replay` until `is_ready` is set.
struct RunContext::Recording {
  std::weak_ptr<const Plan> plan;
  int64_t runs = 0;
  std::optional<PlanReplay> replay;
  std::atomic<bool> is_ready{false};
};

void RunContext::resize_arena(int64_t bytes) {
  arena_.reset();
  note_idle();
  recordings_.clear();
  rolling_ = {};
  if (bytes > 0) arena_ = allocate_unpooled(device_, bytes);
}

const Stream& RunContext::own_stream() {
  if (!stream_) stream_ = Internal::state(device_).spare_stream();
  return *stream_;
}

void RunContext::note_idle() {
  busy_queue_ = nullptr;
  running_plan_ = nullptr;
  earlier_plans_.clear();
}

std::shared_ptr<RunContext::Recording> RunContext::recording_of(const std::shared_ptr<const Plan>& plan) {
  const auto known = std::ranges::find_if(recordings_, [&](const std::shared_ptr<Recording>& recording) {
    return !recording->plan.owner_before(plan) && !plan.owner_before(recording->plan);
  });
  if (known != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, known);
    return recordings_.front();
  }
  recordings_.remove_if([](const std::shared_ptr<Recording>& recording) { return recording->plan.expired(); });
  if (recordings_.size() == most_recordings) recordings_.pop_back();
  recordings_.push_front(std::make_shared<Recording>());
  recordings_.front()->plan = plan;
  return recordings_.front();
}

PlanReplay* RunContext::replay_for(const std::shared_ptr<const Plan>& plan, const Bindings& bindings,
                                   const GraphOptions& options, const Queue& queue) {
  const std::shared_ptr<Recording> recording = recording_of(plan);
  if (recording->is_ready.load(std::memory_order_acquire)) return &*recording->replay;
  if (queue.is_capturing()) return nullptr;

  Backend& backend = Internal::state(device_).backend();
  // A graph without free axes is sure to repeat its shape, and `measure` asks for the best at once.
  if (!plan->variant().has_free_sizes() || options.tuning == Tuning::measure) {
    recording->replay.emplace(*plan, bindings, options, backend);
    recording->is_ready = true;
    return &*recording->replay;
  }
  if (++recording->runs != runs_before_specialising) return nullptr;
  // Recording only notes addresses. Those of this run will do, since each launch patches in its own.
  submit_background(
      [weak = std::weak_ptr{recording}, arena = bindings.arena, &backend,
       ports = std::vector(bindings.ports.begin(), bindings.ports.end()),
       limits = GraphOptions{.steps_per_batch = options.steps_per_batch, .concurrency = options.concurrency}] {
        const std::shared_ptr<Recording> wanted = weak.lock();
        const std::shared_ptr<const Plan> alive = wanted ? wanted->plan.lock() : nullptr;
        if (!alive) return;
        wanted->replay.emplace(*alive, Bindings{arena, ports, {}}, limits, backend);
        wanted->is_ready.store(true, std::memory_order_release);
      });
  return nullptr;
}

void RunContext::keep_alive(const std::shared_ptr<const Plan>& plan, Queue& queue) {
  if (running_plan_ && running_plan_ != plan) {
    // The queue already waits for the arena's earlier work, so this event comes after the earlier plan's last run.
    earlier_plans_.emplace_back(running_plan_, queue.is_capturing() ? nullptr : queue.record(Timing::off));
  }
  while (!queue.is_capturing() && !earlier_plans_.empty() && earlier_plans_.front().second->is_done())
    earlier_plans_.pop_front();
  running_plan_ = plan;
  busy_queue_ = &queue;
}

void RunContext::launch(const std::shared_ptr<const Plan>& plan, const Bindings& bindings, const GraphOptions& options,
                        Queue& queue) {
  const bool is_host = Internal::state(device_).is_host();
  if (!is_host) keep_alive(plan, queue);
  // The host can only look at the clock between two steps.
  const bool has_deadline = is_host && options.timeout;
  if (!plan->variant().in_place.empty() && rolling_.launch(plan, bindings, queue)) return;
  const bool may_replay = !has_deadline && !plan->variant().appends();
  if (PlanReplay* const replay = may_replay ? replay_for(plan, bindings, options, queue) : nullptr) {
    try {
      return replay->launch(*plan, bindings, queue);
    } catch (...) {
      recordings_.pop_front();  // It may be half patched.
      throw;
    }
  }
  const double start = has_deadline ? now_seconds() : 0;
  plan->launch_steps(bindings, queue, [&](int /*step*/) {
    if (is_host) check_interrupt();
    if (has_deadline && now_seconds() - start > options.timeout->count())
      fail<TimedOut>("a run took longer than its time-out of {}", format_seconds(options.timeout->count()));
  });
}

}  // namespace baton

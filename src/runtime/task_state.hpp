// The state behind a Task. A call is *queued* on the host, then *started* on the device, then *done*.
//
// One thread starts it. Any thread may poll or wait, and the first to see that the work has ended completes the task
// and runs its callbacks, with no lock held. A forked child has neither the thread that would start the task nor the
// device's queue, so there an unfinished task completes with an error.
//
// The work and its deferred callbacks run in the floating-point mode of the thread that made the task.
#pragma once

#include <atomic>
#include <exception>
#include <optional>
#include <thread>
#include <vector>

#include "backend/queue.hpp"
#include "baton/task.hpp"
#include "core/mutex.hpp"
#include "core/threads/float_mode.hpp"

namespace baton {

inline constexpr std::chrono::microseconds polling_interval{50};

/// Timed events before and after some work. Both are null if it was not timed.
struct Stopwatch {
  std::shared_ptr<const Event> start;
  std::shared_ptr<const Event> stop;

  double seconds() const { return stop->seconds_since(*start); }
};

class TaskState : public std::enable_shared_from_this<TaskState> {
 public:
  /// Queues the work, and fills in what it knows of the result.
  using Start = std::function<Stopwatch(TaskResult&)>;
  /// Sees the result once its time is known, before anyone else does. It is not called after a failure.
  using Finish = std::function<void(TaskResult&)>;

  TaskState(Start start, Finish finish, std::optional<CancelToken> cancel)
      : start_(std::move(start)), finish_(std::move(finish)), cancel_(std::move(cancel)) {}

  Task handle() { return Task{shared_from_this()}; }
  /// Starts the work, or drops it if it was cancelled. What that throws is kept for `result`, and also returned.
  std::exception_ptr start();
  bool is_queued();
  /// Names the thread that is to start it. Call it before another thread can see the task.
  void set_starter(std::weak_ptr<const std::atomic<std::thread::id>> starter) { starter_ = std::move(starter); }
  /// Throws if the thread that is to start it is this one, or waits for this one, so that a wait would never end.
  void refuse_deadlock();
  /// Whether it is done. It does not wait.
  bool poll();
  void wait();
  TaskResult result();
  /// Returns true if the caller must arrange for the task to be polled, since otherwise the callback might never run.
  bool add_callback(std::function<void(const Task&)> callback);

 private:
  enum class Phase : std::uint8_t { queued, started, done };

  /// Releases the lock, to run the callbacks.
  void complete(std::unique_lock<Mutex>& lock);
  /// In a forked child, completes the parent's unfinished task with an error, and drops the parent's callbacks.
  void fail_if_inherited();
  void call(const std::function<void(const Task&)>& callback);

  Start start_;
  Finish finish_;
  std::optional<CancelToken> cancel_;
  std::weak_ptr<const std::atomic<std::thread::id>> starter_;
  const FloatMode float_mode_ = FloatMode::current();

  const std::uint32_t generation_ = fork_generation();
  Mutex mutex_;
  ConditionVariable has_started_;
  Phase phase_ = Phase::queued;
  Stopwatch watch_;
  TaskResult result_;
  std::exception_ptr error_;
  std::vector<std::function<void(const Task&)>> callbacks_;
};

}  // namespace baton

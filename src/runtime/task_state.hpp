// The life of an asynchronous call: held back, then on the device, then done.
#pragma once

#include <exception>
#include <optional>
#include <vector>

#include "backend/queue.hpp"
#include "baton/task.hpp"
#include "core/mutex.hpp"

namespace baton {

inline constexpr std::chrono::microseconds polling_interval{50};

/// Two timed events around some work. They are null where it was not timed.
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
  /// Whether it is done. It does not wait.
  bool poll();
  void wait();
  TaskResult result();
  /// True if it is not done yet, so that someone must see to it that it is polled.
  bool add_callback(std::function<void(const Task&)> callback);

 private:
  enum class Phase : std::uint8_t { queued, started, done };

  void complete(std::unique_lock<Mutex>& lock);
  void call(const std::function<void(const Task&)>& callback);

  Start start_;
  Finish finish_;
  std::optional<CancelToken> cancel_;

  Mutex mutex_;
  ConditionVariable has_started_;
  Phase phase_ = Phase::queued;
  Stopwatch watch_;
  TaskResult result_;
  std::exception_ptr error_;
  std::vector<std::function<void(const Task&)>> callbacks_;
};

}  // namespace baton

// What the asynchronous calls return, and how they are cancelled.
#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "baton/tensor.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// Copies share one flag. Work that is on the device can't be cancelled. A call with a stream goes to the device at
/// once, so its token is checked only then. Calls without one wait in a queue on the host, where a cancel drops them.
class CancelToken {
 public:
  CancelToken() = default;
  /// A token that is also cancelled when a std::stop_token is.
  template <class StopToken>
    requires requires(const StopToken& token) {
      { token.stop_requested() } -> std::same_as<bool>;
    }
  CancelToken(const StopToken& token) : follows_([token] { return token.stop_requested(); }) {}

  void cancel() const { *flag_ = true; }
  bool is_cancelled() const { return *flag_ || (follows_ && follows_()); }

 private:
  std::shared_ptr<std::atomic<bool>> flag_ = std::make_shared<std::atomic<bool>>(false);
  std::function<bool()> follows_;
};

using Tensors = std::map<std::string, Tensor, std::less<>>;

struct TaskResult {
  bool cancelled = false;   ///< The call was dropped, and wrote nothing.
  bool captured = false;    ///< The call was recorded by your stream capture, so it has not run and has no time.
  double microseconds = 0;  ///< On the device's clock.

  /// Set for a product or a convolution. The peak is that of the device for the inputs' dtype.
  double operations_per_second = 0;
  double share_of_peak = 0;
  std::string route;
  bool tensor_cores = false;

  /// Set for a graph's run.
  Tensors outputs;
};

/// A handle to one call. Any thread may use it, and dropping it does not stop the call. If the process forks before
/// the call is done, it goes on in the parent only, and `wait` throws in the child.
class Task {
 public:
  bool is_done() const;
  /// Throws what the call threw.
  TaskResult wait() const;
  /// False if it is still not done after `limit`.
  bool wait_for(std::chrono::duration<double> limit) const;
  /// Calls `callback` when the task is done: now if it already is, or else later on any thread. The callback should be
  /// short, since it may delay later tasks. It may submit tasks and wait for them. Its exceptions are logged.
  void on_done(std::function<void(const Task&)> callback) const;

 private:
  friend TaskState;
  explicit Task(std::shared_ptr<TaskState> state) : state_(std::move(state)) {}

  std::shared_ptr<TaskState> state_;
};

}  // namespace baton
#pragma GCC visibility pop

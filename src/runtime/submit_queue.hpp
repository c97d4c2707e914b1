// Baton's own queue of asynchronous calls.
#pragma once

#include "core/mutex.hpp"
#include "runtime/task_state.hpp"

namespace baton {

/// Starts tasks in order on a thread of its own, with only a few on the device at once, so that the rest can still be
/// cancelled.
class SubmitQueue {
 public:
  SubmitQueue() = default;
  SubmitQueue(const SubmitQueue&) = delete;
  SubmitQueue& operator=(const SubmitQueue&) = delete;
  /// Waits for its tasks.
  ~SubmitQueue();

  void submit(std::shared_ptr<TaskState> task);
  /// Polls a task that is started elsewhere until it is done.
  void watch(std::shared_ptr<TaskState> task);

 private:
  struct Shared;
  static void work(const std::shared_ptr<Shared>& shared);
  void add(std::shared_ptr<TaskState> task, bool starts);

  Mutex mutex_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace baton

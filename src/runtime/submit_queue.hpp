// The host-side queue of asynchronous calls that were given no stream.
#pragma once

#include "runtime/task_state.hpp"

namespace baton {

/// Starts tasks in order on a worker thread, and polls them until they are done. Only a few are on the device at once,
/// so the rest can still be cancelled. The worker ends when it has been idle for a while.
///
/// The worker also runs the callbacks of the tasks that it completes. A callback that waits for a task which only this
/// worker can start would never return, so the worker then *retires*: a new thread takes over the queue, and the old
/// one ends after its callbacks.
///
/// Any thread may submit. In a forked child the queue starts empty, and the parent's tasks fail: see TaskState.
class SubmitQueue {
 public:
  SubmitQueue() = default;
  SubmitQueue(const SubmitQueue&) = delete;
  SubmitQueue& operator=(const SubmitQueue&) = delete;
  /// Waits for its tasks.
  ~SubmitQueue();

  void submit(std::shared_ptr<TaskState> task);
  /// Polls a task that was started elsewhere, so that its callbacks run when it is done.
  void watch(std::shared_ptr<TaskState> task);

  /// Call it before depending on an unfinished task. If this thread is a queue's worker, and is not in the middle of
  /// starting a task, it retires.
  static void retire_if_worker();

 private:
  struct Shared;  ///< What the worker uses. It may outlive the queue.
  struct Worker;
  static thread_local Worker* this_worker;  ///< Null on any other thread. A retired worker keeps it.

  /// Needs the lock of `shared`.
  static void start_worker(const std::shared_ptr<Shared>& shared);
  static void work(const std::shared_ptr<Shared>& shared);
  void add(std::shared_ptr<TaskState> task, bool starts);

  Mutex mutex_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace baton

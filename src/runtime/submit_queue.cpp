#include "runtime/submit_queue.hpp"

#include <list>
#include <thread>
#include <utility>

#include "core/mutex.hpp"

namespace baton {
namespace {

/// Enough to keep a GPU busy while the worker wakes.
constexpr std::size_t most_in_flight = 4;
constexpr std::chrono::milliseconds idle_lifetime{200};

}  // namespace

/// A list, so that the worker moves tasks without allocating: it would have no caller to report a failure to.
using TaskList = std::list<std::shared_ptr<TaskState>>;

struct SubmitQueue::Shared {
  std::uint32_t generation = fork_generation();
  Mutex mutex;
  ConditionVariable has_changed;
  TaskList queued;
  TaskList to_watch;
  bool has_worker = false;
  std::atomic<std::thread::id> worker;  ///< Tasks read it without the lock.
  int threads = 0;                      ///< The worker, and the retired ones that are still in a callback.
  bool is_closing = false;
};

/// Only its own thread uses it.
struct SubmitQueue::Worker {
  std::shared_ptr<Shared> shared;
  TaskList in_flight;  ///< All have started, except perhaps the last.
  bool is_retired = false;
};

thread_local SubmitQueue::Worker* SubmitQueue::this_worker = nullptr;

SubmitQueue::~SubmitQueue() {
  if (!shared_ || shared_->generation != fork_generation()) return;
  std::unique_lock lock{shared_->mutex};
  shared_->is_closing = true;
  shared_->has_changed.notify_all();
  // The queue's own thread gets here if a task or its callback held the last handle to this queue's owner.
  if (this_worker != nullptr && this_worker->shared == shared_) return;
  shared_->has_changed.wait(lock, [&] { return shared_->threads == 0; });
}

void SubmitQueue::submit(std::shared_ptr<TaskState> task) { add(std::move(task), true); }

void SubmitQueue::watch(std::shared_ptr<TaskState> task) { add(std::move(task), false); }

void SubmitQueue::add(std::shared_ptr<TaskState> task, bool starts) {
  const std::scoped_lock outer{mutex_};
  // After a fork the old state is simply dropped: the parent's worker holds a reference that the child never releases.
  if (!shared_ || shared_->generation != fork_generation()) shared_ = std::make_shared<Shared>();
  const std::scoped_lock lock{shared_->mutex};
  if (!shared_->has_worker) start_worker(shared_);
  if (starts) task->set_starter(std::shared_ptr<std::atomic<std::thread::id>>{shared_, &shared_->worker});
  starts ? shared_->queued.push_back(std::move(task)) : shared_->to_watch.push_back(std::move(task));
  shared_->has_changed.notify_all();
}

void SubmitQueue::start_worker(const std::shared_ptr<Shared>& shared) {
  std::thread thread{work, shared};
  shared->worker = thread.get_id();
  thread.detach();
  shared->has_worker = true;
  ++shared->threads;
}

void SubmitQueue::retire_if_worker() {
  Worker* const worker = this_worker;
  if (worker == nullptr || worker->is_retired || worker->shared->generation != fork_generation()) return;
  // A second worker would start the next task beside this one, out of order.
  if (!worker->in_flight.empty() && worker->in_flight.back()->is_queued()) return;
  TaskList unfinished = worker->in_flight;  // A copy, since `work` may be iterating over the list.
  const std::scoped_lock lock{worker->shared->mutex};
  start_worker(worker->shared);
  worker->shared->to_watch.splice(worker->shared->to_watch.begin(), unfinished);
  worker->is_retired = true;
}

void SubmitQueue::work(const std::shared_ptr<Shared>& shared) {
  Worker worker{shared};
  this_worker = &worker;
  TaskList& in_flight = worker.in_flight;
  std::unique_lock lock{shared->mutex};
  const auto has_new_tasks = [&] { return !shared->queued.empty() || !shared->to_watch.empty(); };
  while (!worker.is_retired) {
    if (!in_flight.empty()) {
      shared->has_changed.wait_for(lock, polling_interval, has_new_tasks);
    } else {
      shared->has_changed.wait_for(lock, idle_lifetime, [&] { return has_new_tasks() || shared->is_closing; });
      if (!has_new_tasks()) break;
    }
    in_flight.splice(in_flight.end(), shared->to_watch);
    const bool has_queued = !shared->queued.empty();
    const bool starts = has_queued && in_flight.size() < most_in_flight;
    if (starts) in_flight.splice(in_flight.end(), shared->queued, shared->queued.begin());
    lock.unlock();
    if (starts) {
      in_flight.back()->start();
    } else if (has_queued) {
      in_flight.front()->wait();
    }
    std::erase_if(in_flight, [](const auto& task) { return task->poll(); });
    if (worker.is_retired) in_flight.clear();
    lock.lock();
  }
  if (!worker.is_retired) shared->has_worker = false;
  --shared->threads;
  this_worker = nullptr;
  shared->has_changed.notify_all();
}

}  // namespace baton

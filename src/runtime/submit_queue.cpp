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
  std::optional<std::thread::id> worker;
  bool is_closing = false;
};

SubmitQueue::~SubmitQueue() {
  if (!shared_ || shared_->generation != fork_generation()) return;
  std::unique_lock lock{shared_->mutex};
  shared_->is_closing = true;
  shared_->has_changed.notify_all();
  // The worker itself gets here if a task or its callback held the last handle to this queue's owner.
  shared_->has_changed.wait(lock, [&] { return !shared_->worker || shared_->worker == std::this_thread::get_id(); });
}

void SubmitQueue::submit(std::shared_ptr<TaskState> task) { add(std::move(task), true); }

void SubmitQueue::watch(std::shared_ptr<TaskState> task) { add(std::move(task), false); }

void SubmitQueue::add(std::shared_ptr<TaskState> task, bool starts) {
  const std::scoped_lock outer{mutex_};
  // After a fork the old state is simply dropped: the parent's worker holds a reference that the child never releases.
  if (!shared_ || shared_->generation != fork_generation()) shared_ = std::make_shared<Shared>();
  const std::scoped_lock lock{shared_->mutex};
  if (!shared_->worker) {
    std::thread thread{work, shared_};
    shared_->worker = thread.get_id();
    thread.detach();
  }
  starts ? shared_->queued.push_back(std::move(task)) : shared_->to_watch.push_back(std::move(task));
  shared_->has_changed.notify_all();
}

void SubmitQueue::work(const std::shared_ptr<Shared>& shared) {
  TaskList in_flight;
  std::unique_lock lock{shared->mutex};
  const auto has_new_tasks = [&] { return !shared->queued.empty() || !shared->to_watch.empty(); };
  while (true) {
    if (!in_flight.empty()) {
      shared->has_changed.wait_for(lock, polling_interval, has_new_tasks);
    } else {
      shared->has_changed.wait_for(lock, idle_lifetime, [&] { return has_new_tasks() || shared->is_closing; });
      if (!has_new_tasks()) break;
    }
    in_flight.splice(in_flight.end(), shared->to_watch);
    TaskList next;
    if (!shared->queued.empty()) next.splice(next.end(), shared->queued, shared->queued.begin());
    lock.unlock();
    if (!next.empty()) {
      if (in_flight.size() >= most_in_flight) in_flight.front()->wait();
      next.front()->start();
      in_flight.splice(in_flight.end(), next);
    }
    std::erase_if(in_flight, [](const auto& task) { return task->poll(); });
    lock.lock();
  }
  shared->worker.reset();
  shared->has_changed.notify_all();
}

}  // namespace baton

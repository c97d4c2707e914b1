#include "runtime/submit_queue.hpp"

#include <unistd.h>

#include <list>
#include <thread>
#include <utility>

#include "core/mutex.hpp"

namespace baton {
namespace {

/// Enough to keep a GPU busy while the feeder's thread wakes.
constexpr std::size_t most_in_flight = 4;
constexpr std::chrono::milliseconds idle_lifetime{200};

}  // namespace

/// The feeder's thread only splices these, since nobody could be told that it ran out of memory.
using TaskList = std::list<std::shared_ptr<TaskState>>;

struct SubmitQueue::Shared {
  pid_t process = getpid();
  Mutex mutex;
  ConditionVariable has_changed;
  TaskList queued;
  TaskList to_watch;
  std::optional<std::thread::id> worker;
  bool is_closing = false;
};

SubmitQueue::~SubmitQueue() {
  if (!shared_ || shared_->process != getpid()) return;
  std::unique_lock lock{shared_->mutex};
  shared_->is_closing = true;
  shared_->has_changed.notify_all();
  // A task or its callback may hold the last handle to this feeder's owner.
  shared_->has_changed.wait(lock, [&] { return !shared_->worker || shared_->worker == std::this_thread::get_id(); });
}

void SubmitQueue::submit(std::shared_ptr<TaskState> task) { add(std::move(task), true); }

void SubmitQueue::watch(std::shared_ptr<TaskState> task) { add(std::move(task), false); }

void SubmitQueue::add(std::shared_ptr<TaskState> task, bool starts) {
  const std::scoped_lock outer{mutex_};
  if (shared_ && shared_->process != getpid()) new std::shared_ptr{std::move(shared_)};  // Its thread is the parent's.
  if (!shared_) shared_ = std::make_shared<Shared>();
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
  const auto has_news = [&] { return !shared->queued.empty() || !shared->to_watch.empty(); };
  while (true) {
    if (!in_flight.empty()) {
      shared->has_changed.wait_for(lock, polling_interval, has_news);
    } else if (shared->has_changed.wait_for(lock, idle_lifetime, [&] { return has_news() || shared->is_closing; });
               !has_news()) {
      break;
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

#include "runtime/task_state.hpp"

#include <thread>
#include <utility>

#include "core/lazy.hpp"
#include "core/log.hpp"
#include "core/threads/thread_pool.hpp"
#include "runtime/submit_queue.hpp"

namespace baton {
namespace {

/// Gives this thread a floating-point mode for as long as it lives.
class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(FloatMode mode) {
    if (mode != previous_) mode.install();
  }
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;
  ~ScopedFloatMode() {
    if (FloatMode::current() != previous_) previous_.install();
  }

 private:
  FloatMode previous_ = FloatMode::current();
};

}  // namespace

std::exception_ptr TaskState::start() {
  TaskResult result{.cancelled = cancel_ && cancel_->is_cancelled()};
  Stopwatch watch;
  std::exception_ptr error;
  try {
    const ScopedFloatMode mode{float_mode_};
    if (!result.cancelled) watch = start_(result);
  } catch (...) {
    error = std::current_exception();
  }
  start_ = nullptr;
  std::unique_lock lock{mutex_};
  result_ = std::move(result);
  watch_ = std::move(watch);
  error_ = error;
  phase_ = Phase::started;
  has_started_.notify_all();
  if (!watch_.stop) complete(lock);
  return error;
}

void TaskState::fail_if_inherited() {
  if (generation_ == fork_generation()) return;
  decltype(callbacks_) parents_callbacks;
  std::unique_lock lock{mutex_};
  if (phase_ == Phase::done) return;
  error_ = std::make_exception_ptr(
      Error{"this task was unfinished when the process forked, so only the parent has its result"});
  parents_callbacks.swap(callbacks_);
  complete(lock);
}

void TaskState::complete(std::unique_lock<Mutex>& lock) {
  try {
    if (watch_.stop && !error_) result_.microseconds = watch_.seconds() * 1e6;
    if (!error_) finish_(result_);
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  phase_ = Phase::done;
  const auto callbacks = std::exchange(callbacks_, {});
  const Finish finished = std::exchange(finish_, nullptr);
  lock.unlock();
  const ScopedFloatMode mode{float_mode_};  // A task that a callback submits inherits it.
  for (const auto& callback : callbacks) call(callback);
}

void TaskState::call(const std::function<void(const Task&)>& callback) {
  try {
    callback(handle());
  } catch (const std::exception& error) {
    log_message(LogLevel::warning, "a task's callback threw: {}", error.what());
  } catch (...) {
    log_message(LogLevel::warning, "a task's callback threw what is no std::exception");
  }
}

bool TaskState::is_queued() {
  const std::scoped_lock lock{mutex_};
  return phase_ == Phase::queued;
}

void TaskState::refuse_deadlock() {
  fail_if_inherited();
  const auto starter = starter_.lock();
  if (starter && *starter == calling_thread() && is_queued())
    throw InvalidArgument{"a kernel can't wait for a later task of its own graph, which only starts after the kernel"};
}

bool TaskState::poll() {
  fail_if_inherited();
  std::unique_lock lock{mutex_};
  if (phase_ != Phase::started) return phase_ == Phase::done;
  try {
    if (!watch_.stop->is_done()) return false;
    watch_.stop->wait();
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  complete(lock);
  return true;
}

void TaskState::wait() {
  fail_if_inherited();
  std::unique_lock lock{mutex_};
  has_started_.wait(lock, [&] { return phase_ != Phase::queued; });
  if (phase_ == Phase::done) return;
  lock.unlock();
  std::exception_ptr error;
  try {
    watch_.stop->wait();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  lock.lock();
  if (phase_ == Phase::done) return;
  error_ = error;
  complete(lock);
}

TaskResult TaskState::result() {
  wait();
  if (error_) std::rethrow_exception(error_);
  return result_;
}

bool TaskState::add_callback(std::function<void(const Task&)> callback) {
  fail_if_inherited();
  if (const std::scoped_lock lock{mutex_}; phase_ != Phase::done) {
    callbacks_.push_back(std::move(callback));
    return phase_ == Phase::started;  // A queued task is polled by its submit queue.
  }
  call(callback);
  return false;
}

bool Task::is_done() const {
  if (state_->is_queued()) SubmitQueue::retire_if_worker();
  return state_->poll();
}

TaskResult Task::wait() const {
  if (state_->is_queued()) SubmitQueue::retire_if_worker();
  state_->refuse_deadlock();
  return state_->result();
}

bool Task::wait_for(std::chrono::duration<double> limit) const {
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    if (std::chrono::steady_clock::now() - start >= limit) return false;
    state_->refuse_deadlock();
    std::this_thread::sleep_for(polling_interval);
  }
  return true;
}

void Task::on_done(std::function<void(const Task&)> callback) const {
  SubmitQueue& watcher = once([] { return SubmitQueue{}; });
  // The caller may go on to wait for what the callback does, as a future or an `await` does.
  SubmitQueue::retire_if_worker();
  if (state_->add_callback(std::move(callback))) watcher.watch(state_);
}

}  // namespace baton

#include "core/background.hpp"

#include <pthread.h>
#include <unistd.h>
#ifndef __APPLE__
#include <sys/syscall.h>
#endif

#include <cstdlib>
#include <list>
#include <thread>
#include <utility>

#include "core/lazy.hpp"
#include "core/log.hpp"

namespace baton {
namespace {

thread_local bool is_background_worker = false;
constinit std::atomic<int> unfinished_jobs{0};

/// Any thread may submit, wait or shut down. One detached worker runs the jobs: `submit` starts it, and it exits when
/// the queue is empty. `mutex_` guards every member but `has_stopped_`, and is released while a job runs.
class JobQueue {
 public:
  static JobQueue& instance() {
    return once([] { return JobQueue{}; });
  }

  bool submit(std::function<void()> job) {
    const std::scoped_lock lock{mutex_};
    if (is_shut_down_) return false;
    start_worker();
    jobs_.push_back(std::move(job));
    ++unfinished_jobs;
    return true;
  }

  /// A forked child inherits the queue but not the worker thread. If a new worker can't start now, the next `submit` or
  /// `wait` tries again.
  void resume_after_fork() {
    const std::scoped_lock lock{mutex_};
    if (!jobs_.empty() && !is_shut_down_) start_worker();
  }

  void wait() {
    resume_after_fork();
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return !has_worker() || is_shut_down_; });
  }

  void shut_down() {
    if (has_stopped_) return;  // Later calls take no lock, since they may follow `stop_other_threads`.
    std::unique_lock lock{mutex_};
    is_shut_down_ = true;
    changed_.notify_all();
    // A library may call `exit` from inside a job.
    changed_.wait(lock, [&] { return !is_running_job_ || is_background_worker; });
    has_stopped_ = true;
  }

 private:
  bool has_worker() const { return worker_generation_ == fork_generation(); }

  void start_worker() {
    if (has_worker()) return;
    std::thread{&JobQueue::work, this}.detach();
    worker_generation_ = fork_generation();
  }

  void work() {
    is_background_worker = true;
    do {
      while (is_fork_pending()) std::this_thread::sleep_for(std::chrono::microseconds{200});
    } while (run_next_job());
  }

  /// Taking the job and running it are one critical section, so a forked child finds each job either queued or
  /// finished.
  bool run_next_job() {
    const CriticalSection section;
    std::unique_lock lock{mutex_};
    if (jobs_.empty() || is_shut_down_) {
      worker_generation_.reset();
      changed_.notify_all();
      return false;
    }
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    is_running_job_ = true;
    lock.unlock();
    try {
      std::exchange(job, nullptr)();
    } catch (const std::exception& error) {
      log_message(LogLevel::warning, "background work failed: {}", error.what());
    }
    register_exit_handler();  // A JIT compiler creates some static objects at first use, during a job.
    lock.lock();
    is_running_job_ = false;
    --unfinished_jobs;
    changed_.notify_all();
    return true;
  }

  Mutex mutex_;
  ConditionVariable changed_;
  std::list<std::function<void()>> jobs_;
  std::optional<std::uint32_t> worker_generation_;  ///< The fork generation in which a worker is alive, if any.
  bool is_running_job_ = false;
  bool is_shut_down_ = false;
  std::atomic<bool> has_stopped_{false};
};

bool is_main_thread() {
#ifdef __APPLE__
  return pthread_main_np() != 0;
#else
  return syscall(SYS_gettid) == getpid();  // glibc has `gettid` only from 2.30 on.
#endif
}

/// `exit` destroys the calling thread's thread-local objects before any static one, however recently that was made. So
/// if the main thread has loaded or used Baton, this guard shuts the queue down even before the exit handler runs.
void shut_down_when_main_thread_exits() {
  struct Guard {
    ~Guard() { shut_down_background(); }
  };
  if (is_main_thread()) thread_local const Guard guard;
}

void resume_background() {
  try {
    if (unfinished_jobs > 0) JobQueue::instance().resume_after_fork();
  } catch (const std::exception& error) {
    log_message(LogLevel::warning, "background work can't resume: {}", error.what());
  }
}

[[maybe_unused]] const bool has_process_hooks = [] {
  JobQueue::instance();  // The shutdown must not need to allocate.
  set_resume_after_fork(resume_background);
  register_exit_handler();
  shut_down_when_main_thread_exits();
  return true;
}();

}  // namespace

bool submit_background(std::function<void()> job) noexcept {
  try {
    shut_down_when_main_thread_exits();
    return JobQueue::instance().submit(std::move(job));
  } catch (const std::exception&) {
    return false;
  }
}

bool is_background_idle() noexcept { return unfinished_jobs.load(std::memory_order_acquire) == 0; }

void wait_for_background() { JobQueue::instance().wait(); }

void shut_down_background() { JobQueue::instance().shut_down(); }

void register_exit_handler() noexcept {
  // A handler can't be removed, so a process that runs jobs for months must stop adding them.
  constexpr int most_handlers = 4096;
  static constinit std::atomic<int> handlers{0};
  if (handlers < most_handlers && std::atexit(shut_down_background) == 0) ++handlers;
}

}  // namespace baton

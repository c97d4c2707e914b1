// A fork-join pool with work stealing, for regions as short as a few microseconds.
//
// The caller gives each thread of a region a TaskQueue, and posts one to each idle worker's mailbox, on which that
// worker spins. It then works too. When no task is left, it withdraws the posts that no worker has accepted, and waits
// only for the workers that have. The job lives on the caller's stack, so no worker may touch it after emptying its
// mailbox.
#include "core/threads/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

#include "core/clock.hpp"
#include "core/lazy.hpp"
#include "core/log.hpp"
#include "core/threads/affinity.hpp"
#include "core/threads/float_mode.hpp"
#include "core/threads/topology.hpp"

namespace baton {
namespace {

/// Two cache lines, because processors fetch them in pairs.
constexpr int false_sharing_bytes = 128;

/// A wait spins for this long, then lets other threads have the core, and at last a worker sleeps.
constexpr double spin_seconds = 20e-6;
constexpr double awake_seconds = 1e-3;

/// A queue's tasks are claimed in about this many batches.
constexpr int64_t claims_per_thread = 32;

thread_local std::thread::id served_thread;  ///< Set only on a worker.

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

/// Returns false if `is_over` still does not hold after `seconds`.
template <class Condition>
bool spin_until(const Condition& is_over, double seconds) {
  constexpr int looks_per_clock_reading = 32;
  for (double start = 0;;) {
    for (int look = 0; look < looks_per_clock_reading; ++look, relax()) {
      if (is_over()) return true;
    }
    const double now = now_seconds();
    if (start == 0) start = now;
    if (now - start > seconds) return false;
    if (now - start > spin_seconds) std::this_thread::yield();
  }
}

struct Worker;

struct alignas(false_sharing_bytes) TaskQueue {
  int64_t next;  ///< Atomic, but not a std::atomic, whose constructor would write to all of a job's unused queues.
  int64_t end;
  ParallelJob* job;
  Worker* worker;

  int64_t peek() const { return __atomic_load_n(&next, __ATOMIC_RELAXED); }
  int64_t take(int64_t count) { return __atomic_fetch_add(&next, count, __ATOMIC_RELAXED); }
};

}  // namespace

struct ParallelJob {
  const void* body;
  void (*call)(const void* body, TaskRange& range);
  ThreadBudget budget;
  int64_t grain;
  FloatMode float_mode;
  std::thread::id caller;

  alignas(false_sharing_bytes) int recruited = 1;  ///< Only the caller uses it.
  std::atomic_flag has_failed;
  std::exception_ptr failure;
  std::array<TaskQueue, max_threads> queues;

  void work(int thread) noexcept {
    try {
      TaskRange range{*this, thread};
      call(body, range);
    } catch (...) {
      if (!has_failed.test_and_set()) failure = std::current_exception();
    }
  }
};

namespace {

struct alignas(false_sharing_bytes) Worker {
  /// Idle: zero. Posted: a TaskQueue's address, which a caller stores and may withdraw. Working: that address plus
  /// `accepted`, which the worker stores and later clears.
  std::atomic<std::uintptr_t> mailbox{0};
  static constexpr std::uintptr_t accepted = 1;

  std::atomic<bool> is_asleep{false};
  std::mutex mutex;
  std::condition_variable alarm;

  [[noreturn]] void serve() {
    FloatMode float_mode = FloatMode::current();
    const auto has_offer = [&] { return mailbox.load() != 0; };
    for (;;) {
      if (!spin_until(has_offer, awake_seconds)) sleep();
      std::uintptr_t offer = mailbox.load(std::memory_order_relaxed);
      if (offer == 0 || !mailbox.compare_exchange_strong(offer, offer + accepted)) continue;
      const TaskQueue* queue = std::bit_cast<const TaskQueue*>(offer);
      if (float_mode != queue->job->float_mode) {
        float_mode = queue->job->float_mode;
        float_mode.install();
      }
      served_thread = queue->job->caller;
      queue->job->work(static_cast<int>(queue - queue->job->queues.data()));
      mailbox.store(0, std::memory_order_release);
    }
  }

  /// Once woken, the worker spins again even if the post has been withdrawn, because more are likely to follow.
  void sleep() {
    std::unique_lock lock{mutex};
    is_asleep = true;
    alarm.wait(lock, [&] { return !is_asleep || mailbox.load() != 0; });
    is_asleep = false;
  }

  bool offer(const TaskQueue& queue) {
    std::uintptr_t empty = 0;
    if (!mailbox.compare_exchange_strong(empty, std::bit_cast<std::uintptr_t>(&queue))) return false;
    if (is_asleep && is_asleep.exchange(false)) {
      const std::lock_guard lock{mutex};
      alarm.notify_one();
    }
    return true;
  }

  void release(const TaskQueue& queue) {
    const auto offered = std::bit_cast<std::uintptr_t>(&queue);
    std::uintptr_t found = mailbox.load(std::memory_order_acquire);
    if (found == offered && mailbox.compare_exchange_strong(found, 0)) return;
    spin_until([&] { return mailbox.load(std::memory_order_acquire) != offered + accepted; },
               std::numeric_limits<double>::infinity());
  }
};

class ThreadPool {
 public:
  /// It is never destroyed, since its threads never end. The child of a fork has none of them, and starts a new pool.
  static ThreadPool& instance() {
    static ThreadPool* pool = nullptr;
    once([] {
      pool = new ThreadPool;
      return pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
    });
    return *pool;
  }

  void run(ParallelJob& job) {
    callers_.fetch_add(1, std::memory_order_relaxed);
    if (wanted_.load(std::memory_order_relaxed) < job.budget.capacity - 1) grow(job.budget.capacity - 1);
    recruit(job);
    job.work(0);
    for (int thread = 1; thread < job.recruited; ++thread) job.queues[thread].worker->release(job.queues[thread]);
    callers_.fetch_sub(1, std::memory_order_relaxed);
  }

  /// Each concurrent caller occupies a core itself, so each one means that one worker fewer may be used.
  void recruit(ParallelJob& job) {
    const int usable = std::min<int>(started_, job.budget.capacity - callers_.load(std::memory_order_relaxed));
    for (int number = 0; number < std::min(usable, job.budget.size - 1); ++number) {
      __builtin_prefetch(&workers_[number], 1);
    }
    for (int number = 0; number < usable && job.recruited < job.budget.size; ++number) {
      TaskQueue& queue = job.queues[job.recruited];
      queue.worker = &workers_[number];
      if (queue.worker->offer(queue)) ++job.recruited;
    }
  }

 private:
  void grow(int count) {
    const std::lock_guard lock{growing_};
    wanted_ = std::max<int>(wanted_, count);

#if defined(__linux__)
    const std::optional<cpu_set_t> affinity = process_affinity();
#endif
    // Workers inherit this signal mask, which leaves the program's signals to its own threads.
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    try {
      for (; started_ < count; ++started_) {
        std::thread thread{&Worker::serve, &workers_[started_]};
#if defined(__linux__)
        // It would otherwise inherit the caller's mask, which may be one core.
        if (affinity) pthread_setaffinity_np(thread.native_handle(), sizeof *affinity, &*affinity);
#endif
        thread.detach();
      }
    } catch (const std::exception& error) {
      log_message(LogLevel::warning, "only {} of {} threads started: {}", started_ + 1, count + 1, error.what());
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  std::array<Worker, max_threads - 1> workers_;
  Mutex growing_;
  std::atomic<int> wanted_{0};
  std::atomic<int> started_{0};
  std::atomic<int> callers_{0};
};

}  // namespace

std::thread::id calling_thread() {
  return served_thread == std::thread::id{} ? std::this_thread::get_id() : served_thread;
}

ThreadBudget helper_budget() {
  static constexpr int most_threads = 4;
  const int threads = once([] { return std::min(default_thread_count(), most_threads); });
  return {threads, threads};
}

bool TaskRange::claim_from_job() {
  const int size = job_->budget.size;
  do {
    TaskQueue& source = job_->queues[source_];
    const int64_t first = source.peek() < source.end ? source.take(job_->grain) : source.end;
    if (first < source.end) {
      next_ = first;
      end_ = std::min(next_ + job_->grain, source.end);
      // Workers that served another caller at the start may be free by now.
      if (thread_ == 0 && job_->recruited < size) ThreadPool::instance().recruit(*job_);
      return true;
    }
    source_ = source_ + 1 == size ? 0 : source_ + 1;
  } while (source_ != thread_);
  return false;
}

void run_parallel_region(ThreadBudget budget, int64_t tasks, const void* body,
                         void (*call)(const void* body, TaskRange& range)) {
  ParallelJob job;
  job.body = body;
  job.call = call;
  job.float_mode = FloatMode::current();
  job.caller = calling_thread();
  job.budget = {static_cast<int>(std::min<int64_t>(budget.size, tasks)), budget.capacity};
  job.grain = ceil_div(tasks, job.budget.size * claims_per_thread);
  for (int thread = 0; thread < job.budget.size; ++thread) {
    const Interval part = part_of(tasks, job.budget.size, thread);
    job.queues[thread] = {part.first, part.end(), &job, nullptr};
  }
  ThreadPool::instance().run(job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace baton

// The threads that CPU kernels run on. There is one pool in a process, which starts its workers at first use.
#pragma once

#include <algorithm>
#include <thread>

#include "core/arithmetic.hpp"

namespace baton {

inline constexpr int max_threads = 256;

/// How many threads a job may use, out of how many the process may keep busy.
struct ThreadBudget {
  int size = 1;
  int capacity = 1;
};

/// For the work around a run, such as binding sizes and copying a GPU's results. It is too short for more than a few
/// threads.
ThreadBudget helper_budget();

/// This thread or, on a worker of the pool, the thread that waits for the work that it is doing.
std::thread::id calling_thread();

struct ParallelJob;

/// The tasks that one thread runs, as a range: first its own part in order, and then what it steals from the others.
class TaskRange {
 public:
  struct End {};

  struct Iterator {
    TaskRange* range;

    int64_t operator*() const { return range->next_; }
    void operator++() { ++range->next_; }
    bool operator!=(End /*end*/) const { return range->next_ < range->end_ || range->claim(); }
  };

  explicit TaskRange(int64_t tasks) : end_(tasks) {}
  TaskRange(ParallelJob& job, int thread) : job_(&job), thread_(thread), source_(thread) {}

  /// Below the budget's size, and unique among the threads in this region, so it can index their scratch memory.
  int thread() const { return thread_; }

  Iterator begin() { return {this}; }
  static End end() { return {}; }

 private:
  bool claim() { return job_ != nullptr && claim_from_job(); }
  bool claim_from_job();

  ParallelJob* job_ = nullptr;
  int thread_ = 0;
  int source_ = 0;
  int64_t next_ = 0;
  int64_t end_ = 0;
};

void run_parallel_region(ThreadBudget budget, int64_t tasks, const void* body,
                         void (*call)(const void* body, TaskRange& range));

/// Calls `body` with a TaskRange on this thread and on each worker that is free, and returns when every task is done.
/// It never waits for a worker to start, so a busy or sleeping pool costs no more than working alone. Workers compute
/// in the caller's floating-point mode.
template <class Body>
void parallel_region(ThreadBudget budget, int64_t tasks, const Body& body) {
  if (budget.size > 1 && tasks > 1) {
    run_parallel_region(budget, tasks, &body,
                        [](const void* erased, TaskRange& range) { (*static_cast<const Body*>(erased))(range); });
  } else {
    TaskRange all{tasks};
    body(all);
  }
}

/// The same for a body that takes one task's number.
template <class Body>
void parallel_for(ThreadBudget budget, int64_t tasks, const Body& body) {
  parallel_region(budget, tasks, [&](TaskRange& range) {
    for (const int64_t task : range) body(task);
  });
}

struct Interval {
  int64_t first = 0;
  int64_t size = 0;

  int64_t end() const { return first + size; }
  bool contains(int64_t item) const { return item >= first && item < end(); }
};

inline Interval overlap(Interval left, Interval right) {
  const int64_t first = std::max(left.first, right.first);
  return {first, std::max<int64_t>(std::min(left.end(), right.end()) - first, 0)};
}

/// Part number `part` of `count` items that are cut into `parts` of nearly equal size.
inline Interval part_of(int64_t count, int64_t parts, int64_t part) {
  const int64_t least = count / parts;
  const int64_t longer = count % parts;
  return {part * least + (part < longer ? part : longer), least + (part < longer ? 1 : 0)};
}

}  // namespace baton

// The threads that kernels run on. There is one pool in a process, and it starts its threads when they are first
// needed.
#pragma once

#include "core/arithmetic.hpp"

namespace baton::cpu {

inline constexpr int max_threads = 256;

/// How many threads a job may use, out of how many the process may keep busy.
struct ThreadBudget {
  int size = 1;
  int capacity = 1;
};

struct ParallelJob;

/// The tasks that fall to one thread, as a range: first those of its seat in order, and then what others have left.
class TaskRange {
 public:
  struct End {};

  struct Iterator {
    TaskRange* share;

    int64_t operator*() const { return share->next_; }
    void operator++() { ++share->next_; }
    bool operator!=(End /*end*/) const { return share->next_ < share->end_ || share->claim(); }
  };

  explicit TaskRange(int64_t tasks) : end_(tasks) {}
  TaskRange(ParallelJob& job, int thread) : job_(&job), thread_(thread), source_(thread) {}

  /// Less than the team's size, and no other thread's in this job.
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
                         void (*call)(const void* body, TaskRange& share));

/// Calls `body` with a TaskRange on this thread and on each helper that is free, and returns when every task is done.
/// It never waits for a helper to arrive, so a busy or sleeping pool costs no more than working alone.
template <class Body>
void parallel_region(ThreadBudget budget, int64_t tasks, const Body& body) {
  if (budget.size > 1 && tasks > 1) {
    run_parallel_region(budget, tasks, &body,
                        [](const void* erased, TaskRange& share) { (*static_cast<const Body*>(erased))(share); });
  } else {
    TaskRange all{tasks};
    body(all);
  }
}

/// The same for a body that takes one task's number.
template <class Body>
void parallel_for(ThreadBudget budget, int64_t tasks, const Body& body) {
  parallel_region(budget, tasks, [&](TaskRange& share) {
    for (const int64_t task : share) body(task);
  });
}

/// Part number `part` of `count` items that are cut into `parts` as even as can be.
struct Interval {
  int64_t first = 0;
  int64_t size = 0;

  int64_t end() const { return first + size; }
};

inline Interval part_of(int64_t count, int64_t parts, int64_t part) {
  const int64_t least = count / parts;
  const int64_t longer = count % parts;
  return {part * least + (part < longer ? part : longer), least + (part < longer ? 1 : 0)};
}

}  // namespace baton::cpu

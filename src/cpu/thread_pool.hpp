// The threads that kernels run on. There is one pool in a process, and it starts its threads when they are first
// needed.
#pragma once

#include "core/arithmetic.hpp"

namespace baton::cpu {

inline constexpr int max_threads = 256;

/// How many threads a job may use, out of how many the process may keep busy.
struct Team {
  int size = 1;
  int capacity = 1;
};

struct Job;

/// The tasks that fall to one thread, as a range: first those of its seat in order, and then what others have left.
class Share {
 public:
  struct End {};

  struct Iterator {
    Share* share;

    int64_t operator*() const { return share->next_; }
    void operator++() { ++share->next_; }
    bool operator!=(End /*end*/) const { return share->next_ < share->end_ || share->claim(); }
  };

  explicit Share(int64_t tasks) : end_(tasks) {}
  Share(Job& job, int seat) : job_(&job), seat_(seat), source_(seat) {}

  /// Less than the team's size, and no other thread's in this job.
  int seat() const { return seat_; }

  Iterator begin() { return {this}; }
  static End end() { return {}; }

 private:
  bool claim() { return job_ != nullptr && claim_from_job(); }
  bool claim_from_job();

  Job* job_ = nullptr;
  int seat_ = 0;
  int source_ = 0;
  int64_t next_ = 0;
  int64_t end_ = 0;
};

void share_erased(Team team, int64_t tasks, const void* body, void (*call)(const void* body, Share& share));

/// Calls `body` with a Share on this thread and on each helper that is free, and returns when every task is done. It
/// never waits for a helper to arrive, so a busy or sleeping pool costs no more than working alone.
template <class Body>
void share_tasks(Team team, int64_t tasks, const Body& body) {
  if (team.size > 1 && tasks > 1) {
    share_erased(team, tasks, &body,
                 [](const void* erased, Share& share) { (*static_cast<const Body*>(erased))(share); });
  } else {
    Share all{tasks};
    body(all);
  }
}

/// The same for a body that takes one task's number.
template <class Body>
void for_each_task(Team team, int64_t tasks, const Body& body) {
  share_tasks(team, tasks, [&](Share& share) {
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

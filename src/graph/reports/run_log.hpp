// Keeps a graph's statistics, without ever waiting for the device.
#pragma once

#include <deque>

#include "baton/graph_reports.hpp"
#include "core/mutex.hpp"
#include "runtime/task_state.hpp"

namespace baton {

/// Any thread may call it: `mutex_` guards every member. A timed run waits in `running_` until a later `note_run` or
/// `read` finds its stop event done.
class RunLog {
 public:
  bool is_due_for_timing();
  /// If a timed run that the caller does not wait for fails, the failure is counted when its time is collected.
  void note_run(int64_t launches, int64_t bytes, const Stopwatch& watch, bool is_waited_for);
  void note_failure();
  GraphStatistics read();

 private:
  void collect();

  Mutex mutex_;
  GraphStatistics statistics_;
  std::deque<std::pair<Stopwatch, bool>> running_;  ///< Each with whether it is waited for.
};

}  // namespace baton

// Keeps a graph's statistics, without ever waiting for the device.
#pragma once

#include <deque>

#include "baton/graph_reports.hpp"
#include "core/mutex.hpp"
#include "runtime/task_state.hpp"

namespace baton {

class RunLog {
 public:
  bool is_due_for_timing();
  /// If a run that no one here waits for turns out to fail, that is counted when its time is asked for.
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

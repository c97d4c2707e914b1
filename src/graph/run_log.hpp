// Keeps a graph's statistics, without ever waiting for the device.
#pragma once

#include <deque>
#include <mutex>

#include "baton/graph_reports.hpp"
#include "runtime/task_state.hpp"

namespace baton {

class RunLog {
 public:
  void note_plan(const std::map<std::string, int>& passes);
  bool is_due_for_timing();
  void note_run(int64_t launches, int64_t bytes, const Stopwatch& watch);
  void note_failure();
  GraphStatistics read();

 private:
  void collect();

  std::mutex mutex_;
  GraphStatistics statistics_;
  std::deque<Stopwatch> running_;
};

}  // namespace baton

#include "graph/reports/run_log.hpp"

#include <algorithm>

#include "baton/error.hpp"

namespace baton {

bool RunLog::is_due_for_timing() {
  constexpr int64_t first_runs = 8;
  constexpr int64_t interval = 16;
  constexpr double always_timed_microseconds = 2000;
  const std::scoped_lock lock{mutex_};
  return statistics_.runs < first_runs || statistics_.runs % interval == 0 ||
         statistics_.last_microseconds > always_timed_microseconds;
}

void RunLog::note_run(int64_t launches, int64_t bytes, const Stopwatch& watch, bool is_waited_for) {
  const std::scoped_lock lock{mutex_};
  ++statistics_.runs;
  statistics_.launches += launches;
  statistics_.bytes_moved += bytes;
  if (!watch.stop) return;
  running_.emplace_back(watch, is_waited_for);
  collect();
}

void RunLog::note_failure() {
  const std::scoped_lock lock{mutex_};
  ++statistics_.failures;
  running_.clear();  // After a device fault, querying these events would only throw again.
}

void RunLog::collect() {
  GraphStatistics& all = statistics_;
  for (; !running_.empty(); running_.pop_front()) {
    const auto& [watch, is_waited_for] = running_.front();
    try {
      if (!watch.stop->is_done()) return;
      watch.stop->wait();
    } catch (const Error&) {
      all.failures += is_waited_for ? 0 : 1;
      continue;
    }
    const double time = all.last_microseconds = watch.seconds() * 1e6;
    all.least_microseconds = all.timed_runs++ == 0 ? time : std::min(all.least_microseconds, time);
    all.most_microseconds = std::max(all.most_microseconds, time);
    all.mean_microseconds += (time - all.mean_microseconds) / static_cast<double>(all.timed_runs);
  }
}

GraphStatistics RunLog::read() {
  const std::scoped_lock lock{mutex_};
  collect();
  return statistics_;
}

}  // namespace baton

// Counts an orchestrator's calls and their time, without ever waiting for the device.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>

#include "baton/routing.hpp"
#include "core/mutex.hpp"
#include "runtime/task_state.hpp"

namespace baton {

/// The calls of one op by one route.
struct RouteCounter {
  std::atomic<int64_t> calls{0};
  std::atomic<int64_t> nanoseconds{0};
};

/// Counts one problem's launches into a RouteCounter. Timing a short launch costs more than the launch, so only a
/// sample is timed, and every launch is charged the latest sampled time. A timed launch's charge is corrected once it
/// has finished.
struct LaunchSampler {
  RouteCounter* counter = nullptr;
  std::atomic<int64_t> nanoseconds{0};
  std::atomic<int64_t> launches{0};

  bool is_due_for_timing() const;
  /// Counts one launch, and returns the nanoseconds that it charged.
  int64_t count();
};

/// Any thread may call it. `mutex_` guards the entries and the pending samples. An untimed launch takes no lock, and
/// only adds to its counter's atomics.
class MetricsCollector {
 public:
  /// The counter lives as long as the collector. `group` is one of Metrics' three totals.
  RouteCounter& counter(std::string_view op, const std::string& route, Tally Metrics::* group);
  /// Counts a launch that lies between two timed events.
  void count_timed(std::shared_ptr<LaunchSampler> sampler, Stopwatch watch);

  Metrics read();
  void reset();

 private:
  struct Sample {
    std::shared_ptr<LaunchSampler> sampler;
    int64_t counted;
    Stopwatch watch;
  };
  struct Entry {
    RouteCounter counter;
    Tally Metrics::* group = nullptr;
  };

  void collect();

  Mutex mutex_;
  std::map<std::pair<std::string, std::string>, Entry> entries_;
  std::deque<Sample> samples_;
};

}  // namespace baton

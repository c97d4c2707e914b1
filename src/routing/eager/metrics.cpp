#include "routing/eager/metrics.hpp"

#include <cmath>

namespace baton {

bool LaunchSampler::is_due_for_timing() const {
  constexpr int64_t always_timed_nanoseconds = 200'000;
  constexpr int64_t first_launches = 4;
  constexpr int64_t interval = 64;
  const int64_t count = launches.load(std::memory_order_relaxed);
  return count < first_launches || count % interval == 0 ||
         nanoseconds.load(std::memory_order_relaxed) >= always_timed_nanoseconds;
}

int64_t LaunchSampler::count() {
  // `launches` only spaces the samples, so it can lose an update, and needs no atomic increment.
  launches.store(launches.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  const int64_t time = nanoseconds.load(std::memory_order_relaxed);
  counter->calls.fetch_add(1, std::memory_order_relaxed);
  counter->nanoseconds.fetch_add(time, std::memory_order_relaxed);
  return time;
}

RouteCounter& MetricsCollector::counter(std::string_view op, const std::string& route, Tally Metrics::* group) {
  const std::scoped_lock lock{mutex_};
  Entry& entry = entries_[{std::string{op}, route}];
  entry.group = group;
  return entry.counter;
}

void MetricsCollector::count_timed(std::shared_ptr<LaunchSampler> sampler, Stopwatch watch) {
  const std::scoped_lock lock{mutex_};
  const int64_t counted = sampler->count();
  samples_.push_back({std::move(sampler), counted, std::move(watch)});
  collect();
}

void MetricsCollector::collect() {
  for (; !samples_.empty() && samples_.front().watch.stop->is_done(); samples_.pop_front()) {
    const Sample& sample = samples_.front();
    const int64_t time = std::llround(sample.watch.seconds() * 1e9);
    sample.sampler->nanoseconds = time;
    sample.sampler->counter->nanoseconds += time - sample.counted;
  }
}

Metrics MetricsCollector::read() {
  const std::scoped_lock lock{mutex_};
  collect();
  Metrics metrics;
  for (const auto& [names, entry] : entries_) {
    const int64_t calls = entry.counter.calls;
    if (calls == 0) continue;
    const double microseconds = static_cast<double>(entry.counter.nanoseconds) / 1e3;
    for (Tally* tally : {&metrics.by_op[names.first], &metrics.by_route[names.second], &(metrics.*entry.group)}) {
      tally->calls += calls;
      tally->total_microseconds += microseconds;
    }
  }
  return metrics;
}

void MetricsCollector::reset() {
  const std::scoped_lock lock{mutex_};
  samples_.clear();
  for (auto& [names, entry] : entries_) {
    entry.counter.calls = 0;
    entry.counter.nanoseconds = 0;
  }
}

}  // namespace baton

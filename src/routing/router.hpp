// What an orchestrator keeps: its settings, and for each device the autotuners of the problems seen so far.
#pragma once

#include <memory>
#include <optional>

#include "baton/orchestrator.hpp"
#include "core/bounded_cache.hpp"
#include "routing/eager/metrics.hpp"
#include "routing/tuning/autotuner.hpp"
#include "runtime/device_state.hpp"
#include "runtime/transfer_times.hpp"

namespace baton {

inline constexpr std::size_t least_problems_kept = 2048;

struct EagerCall;
struct Placement;

class Router {
 public:
  /// With `metrics`, calls are counted there. `is_fallback` says that this is the CPU in place of another device.
  Router(const Device& device, Logger logger, MetricsCollector* metrics, bool is_fallback)
      : device_(device), logger_(std::move(logger)), metrics_(metrics), is_fallback_(is_fallback) {}

  const Device& device() const { return device_; }
  const Logger& logger() const { return logger_; }
  MetricsCollector* metrics() const { return metrics_; }
  bool is_fallback() const { return is_fallback_; }
  BoundedCache<EagerCall>& calls() { return calls_; }

  std::size_t autotuner_count() { return autotuners_.size(); }
  std::shared_ptr<Autotuner> autotuner_for(const Problem& problem, const Preference& preference);

 private:
  Device device_;
  Logger logger_;
  MetricsCollector* metrics_;
  bool is_fallback_;
  BoundedCache<Autotuner> autotuners_{least_problems_kept};
  BoundedCache<EagerCall> calls_{least_problems_kept};
};

struct Routers {
  Routers(const Device& device, OrchestratorOptions options, bool keeps_metrics);

  Tuning tuning;
  std::string policy;
  MetricsCollector metrics;
  Router device;
  Router cpu;  ///< For host data that is not worth moving to `device`.
  BoundedCache<Placement> placements{least_problems_kept};
  /// Whether the device has its context and its libraries, so that asking for its routes is quick.
  std::shared_ptr<std::atomic<bool>> is_device_initialised = std::make_shared<std::atomic<bool>>(false);
  Lazy<TransferTimes> remembered_times;  ///< From the store, or else typical ones.
};

/// For the ops that are given no orchestrator.
Routers& default_routers(const Device& device);
/// The mode that the environment variable BATON_TUNING names, or else `automatic`.
Tuning default_tuning();

}  // namespace baton

// Ranks a problem's routes by what has been measured of them, or else by prediction, and prepares the best that works.
#pragma once

#include <map>

#include "baton/log.hpp"
#include "baton/routing.hpp"
#include "routing/routes.hpp"

namespace baton {

enum class Standbys : std::uint8_t { none, best, all };

struct Preference {
  std::string policy;  ///< As `CallOptions::route`.
  Tuning tuning = Tuning::automatic;
  /// If false, under `automatic`, a route that is ready stands in while the best predicted one compiles.
  bool waits_for_best = false;
  /// The standby routes that are compiled before any other route, so that `RouteSelector::bind` need never wait.
  Standbys standbys = Standbys::none;
  /// Each launch is queued by itself and not replayed, so a route is no faster than the host can queue it.
  bool is_eager = false;
  /// The route will be bound to other sizes. That rules out specialised routes, and vendor libraries, which plan each
  /// size anew, unless the policy leaves nothing else.
  bool serves_other_sizes = false;
  /// Identifies the graph, if routes are timed inside its runs. Other graphs don't share those measurements.
  std::string context;

  /// The settings that decide which route wins a measurement, as text.
  std::string key() const;
};

/// A prepared route.
struct Selection {
  std::string name;
  bool vendor = false;
  bool tensor_cores = false;
  double seconds = 0;  ///< Measured, or else predicted.
  Prepared prepared;
  bool is_provisional = false;  ///< It stands in for a better route that is not compiled yet.
};

/// What is known of a problem's routes, by name.
struct Measurements {
  std::map<std::string, double> seconds;     ///< On the device.
  std::map<std::string, double> queueing;    ///< As `Route::queueing_seconds`.
  std::map<std::string, std::string> wrong;  ///< The routes that the reference contradicted, and how.
  std::string winner;  ///< It need not have the least time: a challenger must win by more than the noise.
};

/// The routes that a policy allows, best predicted first. Throws Unsupported, with the reasons, if there are none.
std::vector<Route> allowed_routes(const Device& device, const Problem& problem, std::string_view policy,
                                  RouteQuery query = {});

/// A plain value without a lock: threads work on copies.
struct Ranking {
  Device device;
  Problem problem;
  Preference preference;
  Logger logger;
  Measurements measured;
  std::map<std::string, std::string> dropped;  ///< With the reasons. Never stored: a failure may be transient.

  /// The routes that the preference allows, best predicted first, even if they were dropped.
  std::vector<Route> eligible_routes() const;
  /// Of `routes`, those that were not dropped: the winner, then the measured, the predicted and the specialised.
  std::vector<Route> ranked(std::vector<Route> routes) const;
  /// The time of one launch as the caller sees it.
  double cost(const Route& route) const;
  Selection selection_of(const Route& route, Prepared prepared) const;

  /// Prepares the first of `routes` that works, and drops those that fail. Unless it `may_wait`, a route that is ready
  /// goes before those that need compiling. Throws DeviceError if all fail.
  Selection prepare_first(std::vector<Route> routes, bool may_wait);
  /// Calls `action`, and returns whether it worked. If not, the route is dropped.
  bool attempt(const std::string& route, const std::function<void()>& action);
  void drop(const std::string& route, const std::string& reason, LogLevel level = LogLevel::warning);

  void load();
  void save() const;
  Explanation explain(const std::string& chosen) const;
};

/// The cost of a launch that takes `on_device` there, and `queueing` on the host.
double launch_cost(double on_device, double queueing);

}  // namespace baton

// RouteSelector: the route in use for one problem. It is all that `Tuning::off` needs, and Autotuner adds the
// measuring.
//
// A call must find its route without a lock, while the background thread may replace that route at any time. So a
// Selection is immutable, an atomic pointer names the current one, and those that were replaced are kept.
#pragma once

#include <atomic>

#include "core/mutex.hpp"
#include "routing/selection/ranking.hpp"

namespace baton {

/// Any thread may call any function. It must be owned by a std::shared_ptr.
class RouteSelector : public std::enable_shared_from_this<RouteSelector> {
 public:
  /// Prepares the best of `routes`, which are the ranking's eligible ones. Throws DeviceError if all fail.
  RouteSelector(const Ranking& ranking, const std::vector<Route>& routes);

  const Problem& problem() const { return initial_.problem; }
  Tuning tuning() const { return initial_.preference.tuning; }

  /// The reference stays valid as long as the selector does, even when another route takes over.
  const Selection& selection() const { return *current_.load(std::memory_order_acquire); }
  /// As `selection`, for a launch into a capture, whose replays cost the host nothing.
  const Selection& selection_for_capture() const { return *for_capture_.load(std::memory_order_acquire); }
  std::shared_ptr<const Selection> current() const;
  /// Whether another route has taken over from `seen`, an earlier `current()`.
  bool has_changed(const Selection& seen) const { return &seen != &selection() && seen.name != selection().name; }

  /// The current route, prepared for a problem that differs only in its sizes. If it can't run those, the best
  /// predicted general route. Under `automatic` a route that is ready stands in for one that needs compiling: the
  /// result is then provisional, and a later `bind` gives the better one. Its `seconds` are those of `problem()`.
  std::shared_ptr<const Selection> bind(const Problem& problem);

  /// Logs that `failed` threw, and takes the next route. Throws if there is none.
  void drop(const Selection& failed, const std::exception& error);
  /// Runs `selection`, which is the current one or was bound to `problem`, on scratch data. Drops it if that fails.
  bool drop_if_broken(const Problem& problem, const Selection& selection);

 protected:
  /// The ranking as it was constructed. It never changes, so reading it needs no lock.
  const Ranking& initial() const { return initial_; }
  Ranking ranking() const;
  /// Whether tuning is on, there are routes to compare, and the store had no measurements of them.
  bool needs_measuring() const { return needs_measuring_; }
  /// Takes the measurements and dropped routes of `ranking`, and switches to the best of `routes`.
  void adopt(Ranking ranking, std::vector<Route> routes);
  /// Queues the compilation of the route for which the provisional one stands in.
  void replace_provisional();

 private:
  void select(Ranking ranking, std::vector<Route> routes, bool may_wait);
  void compile_in_background(std::function<void(RouteSelector&)> job);

  const Ranking initial_;
  std::vector<std::string> standbys_;  ///< The names of the standby routes, best first.
  bool needs_measuring_ = false;
  std::atomic<bool> is_compiling_{false};
  std::atomic<const Selection*> current_{nullptr};
  std::atomic<const Selection*> for_capture_{nullptr};

  mutable Mutex mutex_;  ///< Guards the next two members, and is held only to copy or update them.
  Ranking ranking_;
  std::vector<std::shared_ptr<const Selection>> selections_;  ///< All that have been in use, with the current last.
};

}  // namespace baton

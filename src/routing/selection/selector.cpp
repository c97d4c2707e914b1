#include "routing/selection/selector.hpp"

#include <algorithm>

#include "baton/error.hpp"
#include "core/background.hpp"
#include "routing/verify/trial_data.hpp"

namespace baton {
namespace {

/// The route that is fastest on the device, if it lost only by its launch overhead, which a captured graph does not
/// pay. Otherwise null.
std::shared_ptr<const Selection> prepare_for_capture(Ranking& ranking, const std::vector<Route>& routes,
                                                     const Selection& best) {
  const std::map<std::string, double>& seconds = ranking.measured.seconds;
  const Route* fastest = nullptr;
  double least = seconds.contains(best.name) ? seconds.at(best.name) : 0;
  for (const Route& route : routes) {
    if (!seconds.contains(route.name) || seconds.at(route.name) >= least) continue;
    fastest = &route;
    least = seconds.at(route.name);
  }
  std::shared_ptr<const Selection> selection;
  if (fastest == nullptr || ranking.cost(*fastest) <= least || ranking.dropped.contains(fastest->name)) return nullptr;
  ranking.attempt(fastest->name, [&] {
    selection = std::make_shared<const Selection>(ranking.selection_of(*fastest, fastest->prepare()));
  });
  return selection;
}

}  // namespace

RouteSelector::RouteSelector(const Ranking& ranking, const std::vector<Route>& routes)
    : initial_(ranking), ranking_(ranking) {
  for (const Route& route : routes) {
    if (!route.standby) continue;
    const Standbys wanted = ranking.preference.standbys;
    if (wanted == Standbys::all || (wanted == Standbys::best && standbys_.empty()))
      ranking_.attempt(route.name, route.prepare);
    standbys_.push_back(route.name);
  }
  const auto can_win = [](const Route& route) { return !route.standby || route.vendor; };
  const bool may_measure = tuning() != Tuning::off && std::ranges::count_if(routes, can_win) > 1;
  if (may_measure) ranking_.load();
  const bool is_measured = !ranking_.measured.winner.empty();
  needs_measuring_ = may_measure && !is_measured;
  select(ranking_, routes, tuning() != Tuning::automatic || ranking.preference.waits_for_best || is_measured);
}

Ranking RouteSelector::ranking() const {
  const std::scoped_lock lock{mutex_};
  return ranking_;
}

std::shared_ptr<const Selection> RouteSelector::current() const {
  const std::scoped_lock lock{mutex_};
  return selections_.back();
}

/// Prepares the best of `routes`, and publishes it together with `ranking`.
void RouteSelector::select(Ranking ranking, std::vector<Route> routes, bool may_wait) {
  routes = ranking.ranked(std::move(routes));
  const auto best = std::make_shared<const Selection>(ranking.prepare_first(routes, may_wait));
  const std::shared_ptr<const Selection> for_capture = prepare_for_capture(ranking, routes, *best);
  const std::scoped_lock lock{mutex_};
  selections_.insert(selections_.end(), {for_capture, best});
  ranking_.dropped.merge(ranking.dropped);
  ranking_.measured = std::move(ranking.measured);
  for_capture_ = for_capture ? for_capture.get() : best.get();
  current_ = best.get();
}

void RouteSelector::adopt(Ranking ranking, std::vector<Route> routes) {
  std::unique_lock lock{mutex_};
  ranking_.dropped.merge(ranking.dropped);
  ranking.dropped = ranking_.dropped;
  lock.unlock();
  select(std::move(ranking), std::move(routes), true);
}

void RouteSelector::drop(const Selection& failed, const std::exception& error) {
  Ranking changed = ranking();
  if (!changed.dropped.contains(failed.name)) changed.drop(failed.name, error.what());
  // If no other route works this throws before the drop is published, since the fault may be transient.
  select(std::move(changed), initial_.eligible_routes(), true);
}

bool RouteSelector::drop_if_broken(const Problem& problem, const Selection& selection) {
  TrialData data{initial_.device, problem, selection.prepared.workspace_bytes};
  try {
    data.run(data.bind(selection.prepared));
    return false;
  } catch (const DeviceError& error) {
    drop(selection, error);
    return true;
  }
}

void RouteSelector::replace_provisional() {
  compile_in_background(
      [](RouteSelector& self) { self.select(self.ranking(), self.initial_.eligible_routes(), true); });
}

/// Queues one job at a time, and ignores others meanwhile: a caller whose route is still provisional asks again.
void RouteSelector::compile_in_background(std::function<void(RouteSelector&)> job) {
  std::function<void()> guarded = [weak = weak_from_this(), job = std::move(job)] {
    const std::shared_ptr<RouteSelector> self = weak.lock();
    if (!self) return;
    const std::shared_ptr<void> at_end{nullptr, [&](void*) { self->is_compiling_ = false; }};
    job(*self);
  };
  if (!is_compiling_.exchange(true) && !submit_background(std::move(guarded))) is_compiling_ = false;
}

}  // namespace baton

// Applies the route that was chosen for one bucket of sizes to other sizes. A graph does this for each of its problems
// at each new shape, so the usual path builds one route by name, and lists no others.
#include <algorithm>

#include "baton/error.hpp"
#include "problem/simplify.hpp"
#include "routing/selection/selector.hpp"
#include "runtime/device_state.hpp"

namespace baton {

std::shared_ptr<const Selection> RouteSelector::bind(const Problem& problem) {
  const Selection& model = selection();
  const bool may_wait = tuning() != Tuning::automatic;
  const auto find = [&](std::string_view name) {
    std::vector<Route> found = routes_for(Internal::state(initial_.device).backend(), problem, {name, true}).routes;
    std::erase_if(found, std::mem_fn(&Route::specialised));
    return found;
  };
  std::vector<Route> routes = find(model.name);
  if (!routes.empty() && (may_wait || is_ready(routes.front()))) {
    const Route& route = routes.front();
    try {
      return std::make_shared<const Selection>(Selection{route.name, route.vendor, route.tensor_cores, model.seconds,
                                                         route.prepare(), model.is_provisional});
    } catch (const Error&) {
      routes.clear();  // The ranking below meets the same error, and reports it.
    }
  }

  // While the route compiles, a standby that is found by name saves listing all the others.
  Ranking other = ranking();
  const auto is_dropped = [&](const Route& route) { return other.dropped.contains(route.name); };
  for (const std::string& standby : standbys_) {
    if (routes.size() != 1) break;
    std::ranges::copy_if(find(standby), std::back_inserter(routes),
                         [&](const Route& route) { return !is_dropped(route) && is_ready(route); });
  }
  other.problem = simplify(problem);
  other.preference.serves_other_sizes = true;
  other.measured = {};
  if (routes.size() < 2) std::ranges::move(other.ranked(other.eligible_routes()), std::back_inserter(routes));

  Selection bound = other.prepare_first(routes, may_wait);
  if (bound.is_provisional) {
    compile_in_background([better = *std::ranges::find_if_not(routes, is_dropped)](RouteSelector& self) {
      try {
        better.prepare();
      } catch (const Error& error) {
        self.drop({.name = better.name}, error);
      }
    });
  }
  bound.seconds = model.seconds;
  bound.is_provisional = bound.is_provisional || model.is_provisional;
  return std::make_shared<const Selection>(std::move(bound));
}

}  // namespace baton

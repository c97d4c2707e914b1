#include "routing/selection/ranking.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "baton/error.hpp"
#include "core/log.hpp"
#include "runtime/device_state.hpp"

namespace baton {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurements, seconds, queueing, wrong, winner)

namespace {

constexpr std::string_view store_section = "routes";

bool allows(std::string_view policy, const Route& route) {
  if (policy == "own" || policy == "vendor") return route.vendor == (policy == "vendor");
  return policy.empty() || policy == route.name || policy == family_of(route.name);
}

bool is_tied_to_sizes(const Route& route) { return route.specialised || (route.vendor && !route.standby); }

std::string store_key(const Ranking& ranking) {
  return formatted("{}\n{}\n{}", Internal::state(ranking.device).store_prefix(), ranking.preference.key(),
                   key_of(ranking.problem));
}

}  // namespace

std::string Preference::key() const { return formatted("{} {} {} {}", is_eager, serves_other_sizes, context, policy); }

double launch_cost(double on_device, double queueing) {
  // If launch overhead limits two routes equally, prefer the one with less time on the device.
  constexpr double tie_break = 0.05;
  return queueing > on_device ? queueing - (tie_break * (queueing - on_device)) : on_device;
}

std::vector<Route> allowed_routes(const Device& device, const Problem& problem, std::string_view policy,
                                  RouteQuery query) {
  Offers offers = routes_for(Internal::state(device).backend(), problem, query);
  const auto is_allowed = [&](const Route& route) { return allows(policy, route); };
  if (std::ranges::none_of(offers.routes, is_allowed)) {
    std::string details;
    for (const Route& route : offers.routes) details += (details.empty() ? ". These fit: " : ", ") + route.name;
    for (const Refusal& refusal : offers.refusals) details += formatted(". {}: {}", refusal.family, refusal.reason);
    fail<Unsupported>("{} on {}: no route{} fits{}", summary_of(problem), device,
                      policy.empty() ? "" : " " + in_quotes(policy), details);
  }
  std::erase_if(offers.routes, std::not_fn(is_allowed));
  return std::move(offers.routes);
}

std::vector<Route> Ranking::eligible_routes() const {
  const bool may_name_one = preference.policy.find('/') != std::string::npos;
  const RouteQuery query{.is_general_only = preference.serves_other_sizes && !may_name_one};
  std::vector<Route> routes = allowed_routes(device, problem, preference.policy, query);
  if (preference.serves_other_sizes && !std::ranges::all_of(routes, is_tied_to_sizes))
    std::erase_if(routes, is_tied_to_sizes);
  return routes;
}

std::vector<Route> Ranking::ranked(std::vector<Route> routes) const {
  std::erase_if(routes, [&](const Route& route) { return dropped.contains(route.name); });
  std::ranges::stable_sort(routes, {}, [&](const Route& route) {
    const bool is_predicted = !measured.seconds.contains(route.name);
    return std::tuple{route.name != measured.winner, is_predicted, is_predicted && route.specialised, cost(route)};
  });
  return routes;
}

double Ranking::cost(const Route& route) const {
  const auto find = [&](const std::map<std::string, double>& times, double predicted) {
    return times.contains(route.name) ? times.at(route.name) : predicted;
  };
  return launch_cost(find(measured.seconds, route.predicted_seconds),
                     preference.is_eager ? find(measured.queueing, route.queueing_seconds) : 0);
}

Selection Ranking::selection_of(const Route& route, Prepared prepared) const {
  return {route.name, route.vendor, route.tensor_cores, cost(route), std::move(prepared)};
}

Selection Ranking::prepare_first(std::vector<Route> routes, bool may_wait) {
  const auto can_stand_in = [](const Route& route) { return !route.specialised && is_ready(route); };
  while (!routes.empty()) {
    auto route = may_wait ? routes.begin() : std::ranges::find_if(routes, can_stand_in);
    if (route == routes.end()) route = routes.begin();
    Selection selection;
    if (attempt(route->name, [&] { selection = selection_of(*route, route->prepare()); })) {
      selection.is_provisional = route != routes.begin();
      return selection;
    }
    routes.erase(route);
  }
  std::string reasons;
  for (const auto& [name, reason] : dropped) reasons += formatted(". {}: {}", name, reason);
  fail<DeviceError>("{} on {}: every route failed{}", summary_of(problem), device, reasons);
}

bool Ranking::attempt(const std::string& route, const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Unsupported& error) {
    drop(route, error.what(), LogLevel::debug);
  } catch (const DeviceError& error) {
    drop(route, error.what());
  }
  return false;
}

void Ranking::drop(const std::string& route, const std::string& reason, LogLevel level) {
  log_to(logger, level, "{}: dropped {}: {}", summary_of(problem), route, reason);
  dropped[route] = reason;
}

void Ranking::load() {
  const std::optional<std::string> entry = Internal::state(device).store().get(store_section, store_key(*this));
  if (!entry) return;
  try {
    measured = nlohmann::json::parse(*entry).get<Measurements>();
    dropped = measured.wrong;
  } catch (const nlohmann::json::exception& error) {
    log_to(logger, LogLevel::warning, "{}: ignoring a stored measurement: {}", summary_of(problem), error.what());
  }
}

void Ranking::save() const {
  Internal::state(device).store().put(store_section, store_key(*this), nlohmann::json(measured).dump());
}

Explanation Ranking::explain(const std::string& chosen) const {
  const DeviceState& state = Internal::state(device);
  Explanation why{.problem = summary_of(problem),
                  .device = device.id(),
                  .chosen = chosen,
                  .floor_microseconds = floor_seconds(problem, state.performance()) * 1e6};
  const Offers offers = routes_for(state.backend(), problem);
  for (const Route& route : offers.routes) {
    if (dropped.contains(route.name)) {
      why.refused.push_back({route.name, dropped.at(route.name)});
    } else if (!allows(preference.policy, route)) {
      why.refused.push_back({route.name, "the policy is " + in_quotes(preference.policy)});
    } else {
      why.candidates.push_back({route.name, route.vendor, cost(route) * 1e6, measured.seconds.contains(route.name)});
    }
  }
  std::ranges::stable_sort(why.candidates, {},
                           [](const Candidate& c) { return std::pair{!c.measured, c.microseconds}; });
  for (const Refusal& refusal : offers.refusals) why.refused.push_back({refusal.family, refusal.reason});
  return why;
}

}  // namespace baton

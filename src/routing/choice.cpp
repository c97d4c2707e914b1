#include "routing/choice.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/clock.hpp"
#include "core/log.hpp"
#include "core/parallel.hpp"
#include "routing/background.hpp"
#include "routing/routes.hpp"
#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"

namespace baton {
namespace {

constexpr std::string_view store_section = "routes";

bool allows(std::string_view policy, const Route& route) {
  if (policy == "own" || policy == "vendor") return route.vendor == (policy == "vendor");
  return policy.empty() || policy == route.name || policy == family_of(route.name);
}

}  // namespace

std::vector<Route> allowed_routes(const Device& device, const Problem& problem, std::string_view policy) {
  Offers offers = routes_for(Inside::state(device).backend(), problem);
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

Choice::Choice(const Device& device, Problem problem, Preference preference, Logger logger)
    : device_(device), problem_(std::move(problem)), preference_(std::move(preference)), logger_(std::move(logger)) {
  std::vector<Route> all = routes();
  const bool may_measure = preference_.tuning != Tuning::off && std::ranges::count(all, false, &Route::standby) > 1;
  if (may_measure) recall();
  is_settled_ = !may_measure || !measured_.empty();
  if (!preference_.is_eager) to_beat_ = all.front().predicted_seconds;
  if (!is_settled_) measuring_cost_ = contest_cost(entrants_among(all));
  select(std::move(all));
  constexpr double shortest_call = 1e-7;
  launches_before_measuring_ = static_cast<int64_t>(measuring_cost_ / std::max(current().seconds, shortest_call));
}

std::vector<Route> Choice::routes() const {
  std::vector<Route> all = allowed_routes(device_, problem_, preference_.policy);
  std::erase_if(all, [&](const Route& route) { return dropped_.contains(route.name); });
  return all;
}

std::vector<Route> Choice::entrants_among(std::vector<Route> routes) const {
  if (routes.empty()) return {};
  const double limit = std::max(to_beat_, routes.front().least_seconds);
  std::erase_if(routes, [&](const Route& route) { return route.least_seconds > limit; });
  return shortlist(routes);
}

double Choice::cost_of(double on_device, double queueing) const {
  // Of routes that the host holds up alike, the one that frees the device soonest is the better.
  constexpr double tie_break = 0.05;
  return preference_.is_eager && queueing > on_device ? queueing - (tie_break * (queueing - on_device)) : on_device;
}

std::optional<double> Choice::measured_cost(const std::string& route) const {
  if (!measured_.contains(route)) return std::nullopt;
  return cost_of(measured_.at(route), queueing_.contains(route) ? queueing_.at(route) : 0);
}

std::string Choice::store_key() const {
  return formatted("{}\n{}\n{}", Inside::state(device_).store_prefix(), preference_.policy, key_of(problem_));
}

void Choice::recall() {
  const std::optional<std::string> entry = Inside::state(device_).store().get(store_section, store_key());
  if (!entry) return;
  try {
    const nlohmann::json json = nlohmann::json::parse(*entry);
    json.at("dropped").get_to(dropped_);
    json.at("queueing").get_to(queueing_);
    json.at("seconds").get_to(measured_);
  } catch (const nlohmann::json::exception& error) {
    log_to(logger_, LogLevel::warning, "{}: ignoring a stored measurement: {}", summary_of(problem_), error.what());
  }
}

void Choice::remember() const {
  const nlohmann::json entry{{"seconds", measured_}, {"queueing", queueing_}, {"dropped", dissenters_}};
  Inside::state(device_).store().put(store_section, store_key(), entry.dump());
}

void Choice::select(std::vector<Route> routes) {
  std::erase_if(routes, [&](const Route& route) { return dropped_.contains(route.name); });
  const bool is_in_a_hurry = preference_.tuning == Tuning::automatic && !preference_.waits_for_best;
  const auto rank = [&](const Route& route, bool needs_ready) {
    if (const std::optional<double> cost = measured_cost(route.name)) return std::pair{0, *cost};
    const double predicted = cost_of(route.predicted_seconds, route.queueing_seconds);
    if (route.specialised) return std::pair{3, predicted};
    return std::pair{needs_ready && !is_ready(route) ? 2 : 1, predicted};
  };
  const auto best = [&](bool needs_ready) {
    return std::ranges::min_element(routes, {}, [&](const Route& route) { return rank(route, needs_ready); });
  };
  while (!routes.empty()) {
    const auto route = best(is_in_a_hurry);
    try {
      use(*route, route->prepare());
      if (const auto ideal = best(false); ideal != route) upgrade_ = *ideal;
      wants_upgrade_ = upgrade_.has_value();
      prepare_for_capture(routes);
      return;
    } catch (const Unsupported& error) {
      put_out(route->name, error.what(), LogLevel::debug);
    } catch (const DeviceError& error) {
      put_out(route->name, error.what(), LogLevel::warning);
    }
    routes.erase(route);
  }
  std::string reasons;
  for (const auto& [name, reason] : dropped_) reasons += formatted(". {}: {}", name, reason);
  fail<DeviceError>("{} on {}: every route failed{}", summary_of(problem_), device_, reasons);
}

Selection Choice::selection_of(const Route& route, Prepared prepared) const {
  const double seconds = measured_cost(route.name).value_or(cost_of(route.predicted_seconds, route.queueing_seconds));
  return {route.name, route.vendor, route.tensor_cores, seconds, std::move(prepared)};
}

const Selection& Choice::keep(const Route& route, Prepared prepared) {
  return selections_.emplace_back(selection_of(route, std::move(prepared)));
}

void Choice::use(const Route& route, Prepared prepared) {
  current_.store(&keep(route, std::move(prepared)), std::memory_order_release);
}

void Choice::prepare_for_capture(const std::vector<Route>& routes) {
  const Route* fastest = nullptr;
  for (const Route& route : routes) {
    if (!measured_.contains(route.name) || dropped_.contains(route.name)) continue;
    if (fastest == nullptr || measured_.at(route.name) < measured_.at(fastest->name)) fastest = &route;
  }
  fastest_on_device_ = nullptr;
  try {
    if (fastest != nullptr && fastest->name != current().name) fastest_on_device_ = &keep(*fastest, fastest->prepare());
  } catch (const Error& error) {
    put_out(fastest->name, error.what(), LogLevel::warning);
  }
}

void Choice::put_out(const std::string& route, const std::string& reason, LogLevel level) {
  log_to(logger_, level, "{}: dropped {}: {}", summary_of(problem_), route, reason);
  dropped_[route] = reason;
}

void Choice::drop(const Selection& failed, const Error& error) {
  const std::scoped_lock lock{mutex_};
  if (&failed != &current() && &failed != &for_capture()) return;
  put_out(failed.name, error.what(), LogLevel::warning);
  try {
    select(routes());
  } catch (const Error&) {
    dropped_.erase(failed.name);  // The fault may pass, and this is the only route left.
    throw;
  }
}

void Choice::drop_if_broken() {
  const Selection& selection = current();
  TrialData data{device_, problem_, selection.prepared.workspace_bytes};
  try {
    data.results_of(data.bind(selection.prepared));
  } catch (const DeviceError& error) {
    drop(selection, error);
  }
}

void Choice::count_launch(StreamState& stream) {
  if (preference_.tuning == Tuning::measure) {
    settle();
  } else if (!wants_upgrade() && launches_before_measuring_.fetch_sub(1, std::memory_order_relaxed) <= 0) {
    advance(stream);
  } else {
    upgrade_in_background();
  }
}

void Choice::prepare_standby() {
  std::unique_lock lock{mutex_};
  const std::vector<Route> all = routes();
  lock.unlock();
  const auto standby = std::ranges::find_if(all, &Route::standby);
  if (standby != all.end() && !is_ready(*standby)) standby->prepare();
}

void Choice::upgrade_in_background() {
  if (!wants_upgrade()) return;
  try_in_background([self = shared_from_this()] {
    const std::shared_ptr<void> at_end{nullptr, [&](void*) { self->wants_upgrade_ = false; }};
    std::unique_lock lock{self->mutex_};
    const std::optional<Route> route = std::exchange(self->upgrade_, std::nullopt);
    if (!route) return;
    lock.unlock();
    Prepared prepared = route->prepare();
    lock.lock();
    if (self->measured_.empty()) self->use(*route, std::move(prepared));
  });
}

void Choice::advance(StreamState& stream) {
  const std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock.owns_lock() || is_settled_) return;
  if (contest_) {
    last_stepped_ = now_seconds();
    if (contest_->step(stream)) try_in_background([self = shared_from_this()] { self->close_contest(); });
  } else if (calls_to_sit_out_ > 0) {
    --calls_to_sit_out_;
  } else {
    try_in_background([self = shared_from_this()] { self->open_contest(); });
  }
}

void Choice::open_contest() {
  if (!take_a_seat()) return;
  try {
    std::unique_lock lock{mutex_};
    std::vector<Route> entrants = entrants_among(routes());
    lock.unlock();
    auto contest = std::make_unique<Contest>(device_, problem_, std::move(entrants));
    lock.lock();
    if (!is_settled_) contest_ = std::move(contest);
    last_stepped_ = now_seconds();
  } catch (const Error& error) {
    give_up(error);
  }
}

/// Freeing its memory and unloading the losers may wait for the device.
void Choice::close_contest() {
  std::unique_ptr<Contest> over;
  const std::scoped_lock lock{mutex_};
  over = std::move(contest_);
  if (over) conclude(*over);
}

/// A contest holds a copy of its operands, so only a few are open at once. It goes on only while its problem is called,
/// and gives way to a problem that has been called many times while it stood still.
bool Choice::take_a_seat() {
  constexpr std::size_t seats = 4;
  constexpr int patience = 64;
  static auto& seated = *new std::vector<std::weak_ptr<Choice>>;  // Only the one background job touches it.
  const double waiting_since = std::exchange(last_applied_, now_seconds());
  std::vector<std::shared_ptr<Choice>> others;
  for (const std::weak_ptr<Choice>& weak : seated) {
    if (const auto other = weak.lock(); other && !other->is_settled_ && other.get() != this) others.push_back(other);
  }
  if (others.size() >= seats) {
    const auto idlest = std::ranges::min_element(others, {}, [](const auto& one) { return one->last_stepped_.load(); });
    if ((*idlest)->last_stepped_ > waiting_since) {
      calls_to_sit_out_ = patience;
      return false;
    }
    const std::shared_ptr<Choice> loser = std::move(*idlest);
    others.erase(idlest);
    const std::scoped_lock lock{loser->mutex_};
    loser->contest_.reset();
    loser->last_applied_ = 0;
  }
  seated.assign(others.begin(), others.end());
  seated.push_back(weak_from_this());
  return true;
}

void Choice::settle() {
  const std::scoped_lock lock{mutex_};
  if (!is_settled_) measure();
}

void Choice::settle_all(const std::vector<Choice*>& choices, const std::function<void(int, int)>& progress) {
  if (choices.empty()) return;
  const int total = static_cast<int>(choices.size());
  if (progress) progress(0, total);
  std::vector<Route> cold;
  for (Choice* choice : choices) {
    const std::scoped_lock lock{choice->mutex_};
    std::ranges::remove_copy_if(choice->entrants_among(choice->routes()), std::back_inserter(cold), is_ready);
  }
  run_in_parallel(static_cast<int>(cold.size()), [&](int i) {
    try {
      if (!is_ready(cold[i])) cold[i].prepare().discard();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its contest meets the same error, and reports it.
    }
  });
  for (int i = 0; i < total; ++i) {
    choices[i]->settle();
    if (progress) progress(i + 1, total);
  }
}

void Choice::measure() {
  contest_.reset();
  try {
    do {
      std::vector<Route> entrants = entrants_among(routes());
      if (entrants.empty()) return;  // An earlier contest has put them all out.
      Contest contest{device_, problem_, std::move(entrants)};
      contest.finish();
      conclude(contest);
    } while (!is_settled_);
  } catch (const OutOfMemory& error) {
    give_up(error);
  }
}

void Choice::give_up(const std::exception& error) {
  log_to(logger_, LogLevel::warning, "{}: not measured: {}", summary_of(problem_), error.what());
  is_settled_ = true;
}

void Choice::conclude(Contest& contest) {
  Contest::Entrant* winner = nullptr;
  std::vector<Route> finishers;
  for (Contest::Entrant& entrant : contest.entrants()) {
    if (entrant.failure.empty()) {
      measured_[entrant.route.name] = entrant.seconds;
      queueing_[entrant.route.name] = entrant.queueing_seconds;
      finishers.push_back(entrant.route);
      if (winner == nullptr || measured_cost(entrant.route.name) < measured_cost(winner->route.name)) winner = &entrant;
      continue;
    }
    put_out(entrant.route.name, entrant.failure, entrant.prepared.launcher ? LogLevel::warning : LogLevel::debug);
    if (entrant.disagrees) dissenters_[entrant.route.name] = entrant.failure;
  }
  // If the prediction was too hopeful, those that it kept out get another contest.
  const double best = winner != nullptr ? winner->seconds : std::numeric_limits<double>::infinity();
  const bool has_new_rivals = std::ranges::any_of(
      routes(), [&](const Route& route) { return route.least_seconds > to_beat_ && route.least_seconds < best; });
  to_beat_ = std::max(to_beat_, best);
  if (winner != nullptr) {
    use(winner->route, std::exchange(winner->prepared, {}));
    prepare_for_capture(finishers);
    remember();
    log_to(logger_, LogLevel::debug, "{}: measured {} routes, and {} won with {}", summary_of(problem_),
           measured_.size(), winner->route.name, format_seconds(winner->seconds));
  }
  is_settled_ = !has_new_rivals;
}

std::vector<Selection> Choice::runners_up(int most, double margin) {
  const std::scoped_lock lock{mutex_};
  std::vector<Route> close = routes();
  std::erase_if(close, [&](const Route& route) {
    const std::optional<double> cost = measured_cost(route.name);
    // A library's call overlaps neither neighbour, so no place helps it against an own kernel.
    const bool is_hopeless = route.vendor && !current().vendor;
    return !cost || *cost > current().seconds + margin || route.name == current().name || is_hopeless;
  });
  std::ranges::sort(close, {}, [&](const Route& route) { return measured_cost(route.name); });
  std::vector<Selection> prepared;
  for (const Route& route : close) {
    if (std::ssize(prepared) < most) prepared.push_back(selection_of(route, route.prepare()));
  }
  return prepared;
}

void Choice::promote(Selection runner_up, double gain) {
  const std::scoped_lock lock{mutex_};
  Selection& winner = selections_.emplace_back(std::move(runner_up));
  winner.seconds = measured_[winner.name] = current().seconds;
  measured_[current().name] += gain;
  current_.store(&winner, std::memory_order_release);
  remember();
}

Explanation Choice::explain() {
  const std::scoped_lock lock{mutex_};
  if (preference_.tuning == Tuning::measure && measured_.empty()) measure();
  const DeviceState& device = Inside::state(device_);
  Explanation why{.problem = summary_of(problem_),
                  .device = device_.id(),
                  .chosen = current().name,
                  .floor_microseconds = floor_seconds(problem_, device.performance()) * 1e6};
  const Offers offers = routes_for(device.backend(), problem_);
  for (const Route& route : offers.routes) {
    if (const auto dropped = dropped_.find(route.name); dropped != dropped_.end()) {
      why.refused.push_back({route.name, dropped->second});
    } else if (!allows(preference_.policy, route)) {
      why.refused.push_back({route.name, "the policy is " + in_quotes(preference_.policy)});
    } else {
      const std::optional<double> measured = measured_cost(route.name);
      const double seconds = measured.value_or(cost_of(route.predicted_seconds, route.queueing_seconds));
      why.candidates.push_back({route.name, route.vendor, seconds * 1e6, measured.has_value()});
    }
  }
  std::ranges::stable_sort(why.candidates, {},
                           [](const Candidate& c) { return std::pair{!c.measured, c.microseconds}; });
  for (const Refusal& refusal : offers.refusals) why.refused.push_back({refusal.family, refusal.reason});
  return why;
}

}  // namespace baton

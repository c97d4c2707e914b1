#include "routing/contest.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "baton/error.hpp"
#include "core/clock.hpp"
#include "core/interrupt.hpp"
#include "core/log.hpp"
#include "core/parallel.hpp"
#include "routing/routes.hpp"
#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"

namespace baton {
namespace {

constexpr std::size_t most_entrants = 24;
/// NVRTC parses one kernel at a time however many cores there are, so the count of entrants sets a tune's length.
constexpr int most_of_an_own_family = 10;
constexpr int most_of_a_vendor_family = 4;
/// No family's predictions are expected to be off by more than this factor.
constexpr double worst_misprediction = 10;
/// A trial repeats a short launch for about this long, so that the timer's own few microseconds don't decide.
constexpr double trial_seconds = 200e-6;
constexpr int most_repeats = 32;
/// For each round, how many times slower than the leader an entrant may be and still take part.
constexpr std::array round_limits{std::numeric_limits<double>::infinity(), 3.0, 1.5, 1.2, 1.1, 1.1};

template <class Action>
void attempt(Contest::Entrant& entrant, const Action& action) {
  if (!entrant.failure.empty()) return;
  try {
    action();
  } catch (const Error& error) {
    entrant.failure = error.what();
  }
}

double median_queueing_seconds(const BoundStep& step, Queue& queue) {
  std::array<double, 15> samples{};
  for (double& sample : samples) {
    const double start = now_seconds();
    step.launcher->launch(step.arguments(), queue);
    sample = now_seconds() - start;
  }
  queue.synchronize();
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

std::vector<BoundStep> repeated(const BoundStep& step, int count) {
  std::vector<BoundStep> steps(count, step);
  serialize_steps(steps);
  return steps;
}

}  // namespace

std::vector<Route> shortlist(const std::vector<Route>& routes) {
  // Predictions compare well within a family and loosely between families, so each family's best comes first.
  constexpr double hopeless_variant = 3;
  std::multimap<bool, const Route*> by_turn;
  std::map<std::string_view, int> counts;
  std::set<std::string_view> with_a_general_route;
  for (const Route& route : routes) {
    if (route.standby && !by_turn.empty()) continue;
    const int rank = counts[family_of(route.name)]++;
    // A family's best general route is the one that could run untuned, so it leads too.
    const bool is_first_general = !route.specialised && with_a_general_route.insert(family_of(route.name)).second;
    const bool leads = rank == 0 || is_first_general;
    const double limit = routes.front().predicted_seconds * (leads ? worst_misprediction : hopeless_variant);
    const int most = route.vendor ? most_of_a_vendor_family : most_of_an_own_family;
    if ((leads || rank < most) && route.predicted_seconds <= limit) by_turn.emplace(!leads, &route);
  }
  std::vector<Route> entrants;
  for (const auto& [turn, route] : by_turn) {
    if (entrants.size() < most_entrants) entrants.push_back(*route);
  }
  return entrants;
}

double contest_cost(const std::vector<Route>& entrants) {
  constexpr double setup_seconds = 2e-3;
  double seconds = 0;
  for (const Route& route : entrants) {
    seconds += setup_seconds + (round_limits.size() * std::max(route.predicted_seconds, trial_seconds));
    if (!is_ready(route)) seconds += usual_compile_seconds;
  }
  return seconds;
}

Contest::Contest(const Device& device, const Problem& problem, std::vector<Route> routes)
    : device_(device), entrants_(routes.size()) {
  run_in_parallel(static_cast<int>(routes.size()), [&](int i) {
    Entrant& entrant = entrants_[i];
    entrant.route = std::move(routes[i]);
    attempt(entrant, [&] { entrant.prepared = entrant.route.prepare(); });
  });

  int64_t workspace_bytes = 0;
  for (const Entrant& entrant : entrants_)
    workspace_bytes = std::max(workspace_bytes, entrant.prepared.workspace_bytes);
  TrialData& data = data_.emplace(device, problem, workspace_bytes);
  const double expected_repeats = trial_seconds / entrants_.front().route.predicted_seconds;
  repeats_ = static_cast<int>(std::clamp<double>(expected_repeats, 1, most_repeats));

  std::vector<std::vector<double>> results;
  for (Entrant& entrant : entrants_) {
    results.emplace_back();
    attempt(entrant, [&] {
      const BoundStep step = data.bind(entrant.prepared);
      std::vector<double> sample = data.results_of(step);
      // Only a launch that is short can be over before the next is queued.
      if (entrant.route.predicted_seconds < worst_misprediction * entrant.route.queueing_seconds)
        entrant.queueing_seconds = median_queueing_seconds(step, data.queue());
      entrant.trial = Inside::state(device).backend().record(repeated(step, repeats_));
      results.back() = std::move(sample);
    });
  }
  put_out_dissenters(results);
}

Contest::~Contest() {
  try {
    if (!running_.empty()) running_.back().watch.stop->wait();
  } catch (const std::exception& error) {
    log_message(LogLevel::warning, "a trial failed: {}", error.what());
  }
}

void Contest::put_out_dissenters(const std::vector<std::vector<double>>& results) {
  const auto support = [&](std::size_t i) {
    const auto agrees = [&](const auto& other) { return !other.empty() && data_->agree(results[i], other); };
    // A tie goes to our own route, which the harness has checked.
    return (2 * std::ranges::count_if(results, agrees)) + (entrants_[i].route.vendor ? 0 : 1);
  };
  std::size_t leader = 0;
  int64_t best = 0;
  for (std::size_t i = 0; i < results.size() && best <= std::ssize(results) + 1; ++i) {
    if (const int64_t votes = results[i].empty() ? 0 : support(i); votes > best)
      std::tie(leader, best) = std::pair{i, votes};
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].empty() || data_->agree(results[leader], results[i])) continue;
    entrants_[i].failure = "its result disagrees with that of " + entrants_[leader].route.name;
    entrants_[i].disagrees = true;
  }
}

void Contest::start_round() {
  const double best = std::ranges::min_element(entrants_, {}, &Entrant::seconds)->seconds;
  for (Entrant& entrant : entrants_) {
    if (entrant.failure.empty() && entrant.seconds <= best * round_limits[round_]) waiting_.push_back(&entrant);
  }
  ++round_;
}

bool Contest::step(StreamState& stream) {
  for (; !running_.empty() && running_.front().watch.stop->is_done(); running_.pop_front()) {
    const auto& [entrant, watch] = running_.front();
    attempt(*entrant, [&, &timed = *entrant, &stopwatch = watch] {
      stopwatch.stop->wait();
      timed.seconds = std::min(timed.seconds, stopwatch.seconds() / repeats_);
    });
  }
  if (waiting_.empty() && running_.empty()) {
    if (round_ == round_limits.size()) return true;
    start_round();
  }
  if (waiting_.empty()) return false;

  Entrant& entrant = *waiting_.front();
  waiting_.pop_front();
  attempt(entrant, [&] {
    if (!running_.empty()) stream.queue().wait_for(*running_.back().watch.stop);  // It may be on another stream.
    auto start = stream.queue().record(Timing::on);
    entrant.trial->launch(stream.queue());
    running_.push_back({&entrant, {std::move(start), stream.queue().record(Timing::on)}});
  });
  return false;
}

void Contest::finish() {
  const Stream stream = Inside::state(device_).spare_stream();
  while (!step(Inside::state(stream))) {
    check_interrupt();
    if (waiting_.empty() && !running_.empty()) running_.back().watch.stop->wait();
  }
}

}  // namespace baton

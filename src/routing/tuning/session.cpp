#include "routing/tuning/session.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/clock.hpp"
#include "routing/verify/verify.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// No family's predictions are expected to be off by more than this factor.
constexpr double worst_misprediction = 10;

/// Predictions compare well within a family and loosely between families, so each family's best goes first.
std::vector<Route> shortlist(const std::vector<Route>& routes) {
  // NVRTC parses one kernel at a time however many cores there are, so these counts set how long tuning takes.
  constexpr std::size_t most_candidates = 24;
  constexpr int most_of_an_own_family = 10;
  constexpr int most_of_a_vendor_family = 4;
  constexpr double hopeless_variant = 3;
  std::map<std::string_view, int> counts;
  std::vector<Route> leaders;
  std::vector<Route> others;
  for (const Route& route : routes) {
    const int rank = counts[family_of(route.name)]++;
    const double slowdown = route.predicted_seconds / routes.front().predicted_seconds;
    const bool has_room = rank < (route.vendor ? most_of_a_vendor_family : most_of_an_own_family);
    if (route.standby || !has_room || slowdown > (rank == 0 ? worst_misprediction : hopeless_variant)) continue;
    (rank == 0 ? leaders : others).push_back(route);
  }
  leaders.insert(leaders.end(), others.begin(), others.end());
  leaders.resize(std::min(leaders.size(), most_candidates));
  return leaders;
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

}  // namespace

std::vector<Route> untried_routes(const Ranking& ranking, const std::vector<Route>& eligible) {
  const std::vector<Route> ranked = ranking.ranked(eligible);
  if (ranked.empty()) return {};
  const Route& incumbent = ranked.front();
  std::vector<Route> untried;
  if (!ranking.measured.seconds.contains(incumbent.name)) untried.push_back(incumbent);
  for (Route& route : shortlist(eligible)) {
    // Merely trying a vendor library costs device memory for good, so a graph waits until the library could win.
    const bool can_win = ranking.preference.is_eager || route.least_seconds <= ranking.cost(incumbent);
    const bool is_known = ranking.measured.seconds.contains(route.name) || ranking.dropped.contains(route.name);
    if (can_win && !is_known && route.name != incumbent.name) untried.push_back(std::move(route));
  }
  return untried;
}

TuningSession::TuningSession(const Autotuner& owner, Ranking ranking, InPlace in_place, int launches)
    : owner_(owner), ranking_(std::move(ranking)), in_place_(std::move(in_place)), launches_(launches) {}

TuningSession::~TuningSession() {
  trials_.reset();
  for (const auto& [name, prepared] : prepared_) {
    if (name != incumbent_) prepared.discard();
  }
}

TuningSession::Next TuningSession::work() {
  if (eligible_.empty()) eligible_ = ranking_.eligible_routes();
  if (trials_) conclude_trials();
  const std::vector<Route> ranked = ranking_.ranked(eligible_);
  if (ranked.empty()) return Next::nothing;
  if (incumbent_.empty()) incumbent_ = ranked.front().name;
  candidates_ = untried_routes(ranking_, eligible_);
  if (candidates_.empty()) return start_trials_in_place() ? Next::trials : Next::nothing;

  if (candidates_.front().name != ranked.front().name) candidates_.insert(candidates_.begin(), ranked.front());
  for (const Route& route : candidates_) {
    if (prepared_.contains(route.name)) continue;
    const bool compiles = !is_ready(route);
    if (!ranking_.attempt(route.name, [&] { prepared_[route.name] = route.prepare(); }) || compiles) return Next::work;
  }
  return start_isolated_trials() ? Next::trials : Next::work;
}

/// Verifies the candidates and starts timing each alone. Returns false, and starts nothing, if it dropped one.
bool TuningSession::start_isolated_trials() {
  // A short launch is repeated for about this long, so that the timer's own few microseconds don't decide.
  constexpr double least_seconds = 200e-6;
  constexpr double most_repeats = 32;
  constexpr int rounds = 8;
  // Alone, a route on the CPU has the caches to itself. A small gain may not survive among other steps.
  const double least_gain = Internal::state(ranking_.device).is_host() ? 0.03 : 0.005;
  repeats_ = static_cast<int>(std::clamp(least_seconds / candidates_.front().predicted_seconds, 1.0, most_repeats));
  int64_t workspace_bytes = 0;
  for (const auto& [name, prepared] : prepared_) workspace_bytes = std::max(workspace_bytes, prepared.workspace_bytes);
  TrialData& data = data_.emplace(ranking_.device, ranking_.problem, workspace_bytes);

  const std::size_t dropped = ranking_.dropped.size();
  std::vector<std::vector<double>> samples;
  std::vector<Trials::Candidate> timed;
  for (const Route& route : candidates_) {
    ranking_.attempt(route.name, [&] {
      std::vector<BoundStep> steps(repeats_, data.bind(prepared_.at(route.name)));
      samples.push_back(data.run(steps.front()));
      // A short kernel can finish before the host queues the next one, so its cost must include the launch overhead.
      double queueing = 0;
      if (ranking_.preference.is_eager && route.predicted_seconds < worst_misprediction * route.queueing_seconds)
        queueing = median_queueing_seconds(steps.front(), data.queue());
      ranking_.measured.queueing[route.name] = queueing;
      serialize_steps(steps);
      const std::shared_ptr<Replay> replay = Internal::state(ranking_.device).backend().record(std::move(steps));
      timed.push_back({[replay](StreamState& stream) { replay->launch(stream.queue()); }, queueing * repeats_});
    });
  }
  if (ranking_.dropped.size() == dropped) drop_wrong_routes(ranking_, data, candidates_, samples);
  if (ranking_.dropped.size() == dropped) trials_.emplace(std::move(timed), rounds, least_gain);
  return trials_.has_value();
}

bool TuningSession::start_trials_in_place() {
  constexpr double neighbour_effect = 1.5e-6;  // About the most that its neighbours change a kernel's time, on an H200.
  constexpr double least_share = 0.003;        // A smaller share of a run is lost in the noise.
  constexpr std::size_t most_candidates = 9;
  constexpr int rounds = 16;
  const InPlace in_place = std::exchange(in_place_, {});
  if (!in_place.record || launches_ * neighbour_effect < least_share * in_place.run_seconds) return false;

  // The route from before tuning always takes part, so that it comes back if the graph was faster with it.
  Ranking unmeasured = ranking_;
  unmeasured.measured = {};
  const std::string untuned = unmeasured.ranked(eligible_).front().name;
  const std::vector<Route> ranked = ranking_.ranked(eligible_);
  std::vector<Trials::Candidate> timed;
  for (const Route& route : ranked) {
    // A vendor's kernel overlaps neither neighbour (no PDL), so in place it can't catch up with one of our own.
    const bool is_close = ranking_.cost(route) <= ranking_.cost(ranked.front()) + neighbour_effect &&
                          (!route.vendor || ranked.front().vendor) && timed.size() < most_candidates;
    if (!ranking_.measured.seconds.contains(route.name) || (!is_close && route.name != untuned)) continue;
    if (!prepared_.contains(route.name)) prepared_[route.name] = route.prepare();
    const auto selection = std::make_shared<const Selection>(ranking_.selection_of(route, prepared_.at(route.name)));
    timed.push_back({in_place.record(owner_, selection)});
    if (!timed.back().work) return false;
    candidates_.push_back(route);
  }
  if (timed.size() > 1) trials_.emplace(std::move(timed), rounds, 0);
  return trials_.has_value();
}

void TuningSession::conclude_trials() {
  ranking_.measured.winner = candidates_[trials_->winner()].name;
  // A whole run's time is no route's own, so only isolated trials give times.
  for (std::size_t i = 0; data_ && i < candidates_.size(); ++i)
    ranking_.measured.seconds[candidates_[i].name] = trials_->seconds(i) / repeats_;
  trials_.reset();
  data_.reset();
}

std::vector<Route> TuningSession::routes() {
  std::vector<Route> routes = eligible_;
  for (Route& route : routes) {
    if (prepared_.contains(route.name))
      route.prepare = [this, name = route.name] { return std::move(prepared_.extract(name).mapped()); };
  }
  return routes;
}

}  // namespace baton

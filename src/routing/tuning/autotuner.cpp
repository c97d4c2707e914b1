#include "routing/tuning/autotuner.hpp"

#include <algorithm>
#include <cmath>

#include "baton/error.hpp"
#include "core/background.hpp"
#include "core/lazy.hpp"
#include "core/log.hpp"
#include "core/parallel.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// Under `automatic`, trials take at most this share of the time of the calls that drive them.
constexpr double trial_share = 0.02;

double seconds_to_tune(const std::vector<Route>& candidates) {
  constexpr double setup_seconds = 3e-3;
  constexpr double launches = 12;
  double seconds = 0;
  for (const Route& route : candidates)
    seconds += setup_seconds + (launches * route.predicted_seconds) + (is_ready(route) ? 0 : usual_compile_seconds);
  return seconds;
}

}  // namespace

Autotuner::Autotuner(const Device& device, Problem problem, Preference preference, Logger logger)
    : initial_{device, std::move(problem), std::move(preference), std::move(logger)}, ranking_(initial_) {
  std::vector<Route> routes = ranking_.eligible_routes();
  for (const Route& route : routes) {
    if (route.standby) standbys_.push_back(route.name);
  }
  const bool may_measure = tuning() != Tuning::off && routes.size() - standbys_.size() > 1;
  if (may_measure) ranking_.load();
  const bool is_measured = !ranking_.measured.winner.empty();
  if (may_measure && !is_measured) {
    state_ = State::predicted;
    if (tuning() == Tuning::automatic) tuning_seconds_ = seconds_to_tune(untried_routes(ranking_, routes));
  }
  select(ranking_, std::move(routes),
         tuning() != Tuning::automatic || initial_.preference.waits_for_best || is_measured);
}

Ranking Autotuner::ranking() const {
  const std::scoped_lock lock{mutex_};
  return ranking_;
}

std::shared_ptr<const Selection> Autotuner::current() const {
  const std::scoped_lock lock{mutex_};
  return selections_.back();
}

/// Prepares the best of `routes`, and publishes it with `ranking`.
void Autotuner::select(Ranking ranking, std::vector<Route> routes, bool may_wait) {
  routes = ranking.ranked(std::move(routes));
  const auto best = std::make_shared<const Selection>(ranking.prepare_first(routes, may_wait));
  std::shared_ptr<const Selection> for_capture = best;
  if (ranking.preference.is_eager && ranking.measured.seconds.contains(best->name)) {
    const auto on_device = [&](const Route& route) {
      return ranking.measured.seconds.contains(route.name) ? ranking.measured.seconds.at(route.name) : HUGE_VAL;
    };
    const Route& fastest = *std::ranges::min_element(routes, {}, on_device);
    const auto prepare = [&] {
      for_capture = std::make_shared<Selection>(ranking.selection_of(fastest, fastest.prepare()));
    };
    if (ranking.measured.queueing[fastest.name] > 0 && fastest.name != best->name &&
        !ranking.dropped.contains(fastest.name))
      ranking.attempt(fastest.name, prepare);
  }
  const std::scoped_lock lock{mutex_};
  selections_.insert(selections_.end(), {for_capture, best});
  ranking_.dropped.merge(ranking.dropped);
  ranking_.measured = std::move(ranking.measured);
  for_capture_ = for_capture.get();
  current_ = best.get();
}

void Autotuner::drop(const Selection& failed, const std::exception& error) {
  Ranking changed = ranking();
  if (!changed.dropped.contains(failed.name)) changed.drop(failed.name, error.what());
  // If no other route works this throws before the drop is published, since the fault may pass.
  select(changed, changed.eligible_routes(), true);
}

bool Autotuner::drop_if_broken(const Problem& problem, const Selection& selection) {
  TrialData data{initial_.device, problem, selection.prepared.workspace_bytes};
  try {
    data.run(data.bind(selection.prepared));
    return false;
  } catch (const DeviceError& error) {
    drop(selection, error);
    return true;
  }
}

/// At most one such job is queued. Whoever finds it so asks again at its next call.
void Autotuner::compile_in_background(std::function<void(Autotuner&)> job) {
  if (is_compiling_.exchange(true)) return;
  const bool is_queued = submit_background([weak = weak_from_this(), job = std::move(job)] {
    const std::shared_ptr<Autotuner> self = weak.lock();
    if (!self) return;
    const std::shared_ptr<void> at_end{nullptr, [&](void*) { self->is_compiling_ = false; }};
    job(*self);
  });
  if (!is_queued) is_compiling_ = false;
}

void Autotuner::on_use(StreamState& stream, int launches, const InPlace& in_place) {
  if (selection().is_provisional)
    return compile_in_background(
        [](Autotuner& self) { self.select(self.ranking(), self.initial_.eligible_routes(), true); });
  if (state_ == State::finished) return;
  if (tuning() == Tuning::measure) return tune_now(std::vector(launches, shared_from_this()), {}, in_place);

  // A lost update only delays tuning, and is cheaper than a locked instruction.
  const double seconds = launches * selection().seconds;
  const double used = used_seconds_.load(std::memory_order_relaxed) + seconds;
  used_seconds_.store(used, std::memory_order_relaxed);
  if (used < tuning_seconds_) return;
  if (const std::shared_ptr<Autotuner> owner = claim_device())
    return owner->advance_trials(stream, seconds * trial_share);
  try {
    work_in_background(std::make_shared<TuningSession>(*this, ranking(), in_place, launches));
  } catch (const std::bad_alloc& error) {
    give_up(error);
  }
}

/// The autotuner that is tuning on this device. If there is none it returns null, and this one must start to.
std::shared_ptr<Autotuner> Autotuner::claim_device() {
  static constinit Mutex mutex;
  auto& owners = once([] { return std::map<const DeviceState*, std::weak_ptr<Autotuner>>{}; });
  std::shared_ptr<Autotuner> owner;  // It is released after the lock.
  const std::scoped_lock lock{mutex};
  std::weak_ptr<Autotuner>& slot = owners[&Inside::state(initial_.device)];
  owner = slot.lock();
  if (owner && owner->state_ != State::finished) return owner;
  slot = weak_from_this();
  return change_state(State::predicted, State::working) ? nullptr : shared_from_this();
}

/// Each slow step is a job of its own, so that a fork, an exit or a more urgent compilation waits for only one.
void Autotuner::work_in_background(std::shared_ptr<TuningSession> session) {
  state_ = State::working;
  const bool is_queued = submit_background([weak = weak_from_this(), session = std::move(session)] {
    const std::shared_ptr<Autotuner> self = weak.lock();
    if (!self) return;
    try {
      const TuningSession::Next next = session->work();
      if (next == TuningSession::Next::nothing) return self->conclude(*session);
      if (next == TuningSession::Next::work) return self->work_in_background(session);
      const std::scoped_lock lock{self->session_mutex_};
      self->session_ = session;
      self->state_ = State::timing;
    } catch (const std::exception& error) {
      self->give_up(error);
    }
  });
  if (!is_queued) state_ = State::finished;
}

void Autotuner::advance_trials(StreamState& stream, double allowed_seconds) {
  if (state_ != State::timing) return;
  const std::unique_lock lock{session_mutex_, std::try_to_lock};
  if (!lock.owns_lock() || !session_) return;
  try {
    if (session_->trials().advance(stream, allowed_seconds)) work_in_background(std::move(session_));
  } catch (const std::exception& error) {
    session_.reset();
    give_up(error);
  }
}

void Autotuner::tune_now(std::span<const std::shared_ptr<Autotuner>> steps,
                         const std::function<void(int, int)>& progress, const InPlace& in_place) {
  std::vector<std::shared_ptr<Autotuner>> due;
  std::vector<Route> routes;
  for (const std::shared_ptr<Autotuner>& step : steps) {
    if (!step || step->tuning() != Tuning::measure || step->state_ != State::predicted ||
        std::ranges::count(due, step) > 0)
      continue;
    due.push_back(step);
    std::ranges::remove_copy_if(untried_routes(step->ranking(), step->initial_.eligible_routes()),
                                std::back_inserter(routes), is_ready);
  }
  const int total = static_cast<int>(due.size());
  if (progress && total > 0) progress(0, total);
  run_in_parallel(static_cast<int>(routes.size()), [&](int i) {
    try {
      if (!is_ready(routes[i])) routes[i].prepare().discard();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its session meets the same error, and reports it.
    }
  });
  for (int i = 0; i < total; ++i) {
    // Where another thread is measuring it already, this one goes on with the predicted route.
    if (due[i]->change_state(State::predicted, State::working))
      due[i]->measure(in_place, static_cast<int>(std::ranges::count(steps, due[i])));
    if (progress) progress(i + 1, total);
  }
}

void Autotuner::measure(const InPlace& in_place, int launches) {
  // After an interrupt, the next call starts again.
  const std::shared_ptr<void> at_end{nullptr, [&](void*) { change_state(State::working, State::predicted); }};
  try {
    const Stream stream = Inside::state(initial_.device).spare_stream();
    TuningSession session{*this, ranking(), in_place, launches};
    for (auto next = session.work(); next != TuningSession::Next::nothing; next = session.work()) {
      if (next == TuningSession::Next::trials) session.trials().finish(Inside::state(stream));
    }
    conclude(session);
  } catch (const Error& error) {
    give_up(error);
  }
}

void Autotuner::conclude(TuningSession& session) {
  std::unique_lock lock{mutex_};
  ranking_.dropped.insert(session.ranking().dropped.begin(), session.ranking().dropped.end());
  Ranking result = ranking_;
  lock.unlock();
  result.measured = session.ranking().measured;
  select(result, session.routes(), true);
  result.save();
  state_ = State::finished;
  log_to(initial_.logger, LogLevel::debug, "{}: measured {} routes, and {} won with {}", summary_of(problem()),
         result.measured.seconds.size(), selection().name, format_seconds(selection().seconds));
}

void Autotuner::give_up(const std::exception& error) {
  state_ = State::finished;
  log_to(initial_.logger, LogLevel::warning, "{}: not measured: {}", summary_of(problem()), error.what());
}

Explanation Autotuner::explain() {
  // This also measures a route that has no rival, to give its time.
  if (tuning() == Tuning::measure && ranking().measured.winner.empty()) measure({}, 1);
  return ranking().explain(selection().name);
}

}  // namespace baton

// Autotuner: decides when a problem is tuned, and moves it from its predicted route to the measured winner.
//
// Under `automatic` no call waits for tuning. Once a problem has used more time than tuning it would cost, the
// background thread compiles and checks its candidates. The trials must not run beside the user's work, which would
// disturb both, so calls queue them on their own streams, within a small share of their time. Trials hold a copy of the
// operands, so a device tunes one problem at a time, and calls of the problems that wait drive that one's trials.
#pragma once

#include "routing/selection/selector.hpp"
#include "routing/tuning/session.hpp"

namespace baton {

/// Any thread may call any function. Make it with std::make_shared.
class Autotuner : public RouteSelector {
 public:
  /// Prepares a route, but measures nothing. Throws Unsupported if none fits, and DeviceError if all fail.
  Autotuner(const Device& device, Problem problem, Preference preference, Logger logger)
      : Autotuner(Ranking{device, std::move(problem), std::move(preference), std::move(logger)}) {}

  /// Once this is true, `on_use` has nothing to do.
  bool is_finished() const { return state_ == State::finished && !selection().is_provisional; }

  /// Call it before a run that launches the problem `launches` times, unless `stream` is being captured. It does
  /// whatever tuning is due. Only under `measure` does it wait.
  void on_use(StreamState& stream, int launches = 1, const InPlace& in_place = {});
  /// Measures now those of `steps` that are under `measure` and not finished, compiling in parallel. It takes one entry
  /// for each step of a run, so entries may repeat or be null.
  static void tune_now(std::span<const std::shared_ptr<Autotuner>> steps,
                       const std::function<void(int, int)>& progress = {}, const InPlace& in_place = {});

  Explanation explain();

 private:
  /// predicted -> working <-> timing, and from working to finished. It starts finished if there is nothing to measure.
  enum class State : std::uint8_t {
    predicted,  ///< Calls count the time that they use.
    working,    ///< One thread, usually the background one, has the session and does its slow steps.
    timing,     ///< Calls queue the session's trials.
    finished,
  };

  explicit Autotuner(const Ranking& ranking) : Autotuner(ranking, ranking.eligible_routes()) {}
  Autotuner(const Ranking& ranking, const std::vector<Route>& routes);
  std::shared_ptr<Autotuner> shared() { return std::static_pointer_cast<Autotuner>(shared_from_this()); }
  bool change_state(State from, State to) { return state_.compare_exchange_strong(from, to); }
  std::shared_ptr<Autotuner> claim_device();
  void work_in_background(std::shared_ptr<TuningSession> session);
  void advance_trials(StreamState& stream, double allowed_seconds);
  void measure(const InPlace& in_place, int launches);
  void conclude(TuningSession& session);
  void give_up(const std::exception& error);

  double tuning_seconds_ = 0;  ///< The estimated cost, which `used_seconds_` must reach.
  std::atomic<State> state_{State::finished};
  std::atomic<double> used_seconds_{0};
  Mutex session_mutex_;                     ///< A call that finds it held leaves the trials to the holder.
  std::shared_ptr<TuningSession> session_;  ///< Only while timing.
};

}  // namespace baton

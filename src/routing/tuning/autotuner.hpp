// Autotuner: the route in use for one problem. It is predicted at first, then measured and remembered.
//
// Under `automatic` no call waits for tuning. Once a problem has used more time than tuning it would cost, the
// background thread compiles and checks its candidates. The trials must not run beside the user's work, which would
// disturb both, so calls queue them on their own streams, within a small share of their time. Trials hold a copy of the
// operands, so a device tunes one problem at a time, and calls of the problems that wait drive that one's trials.
#pragma once

#include <atomic>

#include "core/mutex.hpp"
#include "routing/tuning/session.hpp"

namespace baton {

/// Any thread may call any function. Make it with std::make_shared.
class Autotuner : public std::enable_shared_from_this<Autotuner> {
 public:
  /// Prepares a route, but measures nothing. Throws Unsupported if none fits, and DeviceError if all fail.
  Autotuner(const Device& device, Problem problem, Preference preference, Logger logger);

  const Problem& problem() const { return initial_.problem; }
  Tuning tuning() const { return initial_.preference.tuning; }

  /// The reference stays valid as long as the autotuner does, even when another route takes over.
  const Selection& selection() const { return *current_.load(std::memory_order_acquire); }
  /// The same for a launch into a capture, whose replays cost the host nothing.
  const Selection& selection_for_capture() const { return *for_capture_.load(std::memory_order_acquire); }
  std::shared_ptr<const Selection> current() const;
  /// Whether another route has taken over from `seen`, an earlier `current()`.
  bool has_changed(const Selection& seen) const { return &seen != &selection() && seen.name != selection().name; }
  /// From then on `on_use` has nothing to do.
  bool is_finished() const { return state_ == State::finished && !selection().is_provisional; }

  /// Call it before a run that launches the problem `launches` times, unless `stream` is being captured. It does
  /// whatever tuning is due. Only under `measure` does it wait.
  void on_use(StreamState& stream, int launches = 1, const InPlace& in_place = {});
  /// Measures now those of `steps` that are under `measure` and not finished, compiling in parallel. It takes one entry
  /// for each step of a run, so entries may repeat or be null.
  static void tune_now(std::span<const std::shared_ptr<Autotuner>> steps,
                       const std::function<void(int, int)>& progress = {}, const InPlace& in_place = {});

  /// The current route, prepared for a problem that differs only in its sizes. If it can't run those, the best
  /// predicted general route. Under `automatic` a route that is ready stands in for one that needs compiling: the
  /// result is then provisional, and a later `bind` gives the better one. Its `seconds` are those of `problem()`.
  std::shared_ptr<const Selection> bind(const Problem& problem);
  /// Compiles the routes that stand in at other sizes, so that `bind` need never wait.
  void prepare_standby() const;

  /// Logs that `failed` threw, and takes the next route. Throws if there is none.
  void drop(const Selection& failed, const std::exception& error);
  /// Runs `selection`, which is the current one or was bound to `problem`, on scratch data. Drops it if that fails.
  bool drop_if_broken(const Problem& problem, const Selection& selection);

  Explanation explain();

 private:
  /// predicted -> working <-> timing, and from working to finished. It starts finished if there is nothing to measure.
  enum class State : std::uint8_t {
    predicted,  ///< Calls count the time that they use.
    working,    ///< One thread, usually the background one, has the session and does its slow steps.
    timing,     ///< Calls queue the session's trials.
    finished,
  };

  Ranking ranking() const;
  bool change_state(State from, State to) { return state_.compare_exchange_strong(from, to); }
  void select(Ranking ranking, std::vector<Route> routes, bool may_wait);
  void compile_in_background(std::function<void(Autotuner&)> job);
  std::shared_ptr<Autotuner> claim_device();
  void work_in_background(std::shared_ptr<TuningSession> session);
  void advance_trials(StreamState& stream, double allowed_seconds);
  void measure(const InPlace& in_place, int launches);
  void conclude(TuningSession& session);
  void give_up(const std::exception& error);

  const Ranking initial_;              ///< For what never changes, which needs no lock.
  std::vector<std::string> standbys_;  ///< The names of the standby routes, best first.
  double tuning_seconds_ = 0;
  std::atomic<State> state_{State::finished};
  std::atomic<double> used_seconds_{0};
  std::atomic<bool> is_compiling_{false};
  std::atomic<const Selection*> current_{nullptr};
  std::atomic<const Selection*> for_capture_{nullptr};

  mutable Mutex mutex_;  ///< For the next two. It is only held to copy or swap them.
  Ranking ranking_;
  std::vector<std::shared_ptr<const Selection>> selections_;  ///< All that have been in use, with the current last.

  Mutex session_mutex_;                     ///< A call that finds it held leaves the trials to the holder.
  std::shared_ptr<TuningSession> session_;  ///< Only while timing.
};

}  // namespace baton

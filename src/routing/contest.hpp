// Times a problem's most promising routes against each other.
#pragma once

#include <deque>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "backend/route.hpp"
#include "routing/tuning/trial_data.hpp"
#include "runtime/task_state.hpp"

namespace baton {

/// About what NVRTC takes for one tensor-core kernel.
inline constexpr double usual_compile_seconds = 0.3;

/// The routes worth timing, out of `routes`, which has the best predicted first.
std::vector<Route> shortlist(const std::vector<Route>& routes);
/// About how many seconds a contest among them takes, compiling included.
double contest_cost(const std::vector<Route>& entrants);

class Contest {
 public:
  struct Entrant {
    Entrant() = default;
    Entrant(const Entrant&) = delete;
    Entrant& operator=(const Entrant&) = delete;
    ~Entrant() { prepared.discard(); }

    Route route;
    Prepared prepared;                                         ///< A winner's is moved out.
    double seconds = std::numeric_limits<double>::infinity();  ///< The best so far.
    double queueing_seconds = 0;                               ///< As in Route, but measured.
    std::string failure;                                       ///< Why it is out, if it is.
    bool disagrees = false;
    std::unique_ptr<Replay> trial;
  };

  /// The slow part: it prepares each route, runs it once, and puts out those that fail or disagree with most others.
  Contest(const Device& device, const Problem& problem, std::vector<Route> routes);
  Contest(const Contest&) = delete;
  Contest& operator=(const Contest&) = delete;

  /// Waits for the trials that are queued. It leaves their stream alone, which its owner may be capturing by now.
  ~Contest();

  /// Queues at most one short trial on `stream`, and never waits. True once every trial is done.
  bool step(StreamState& stream);
  void finish();

  std::span<Entrant> entrants() { return entrants_; }

 private:
  struct Running {
    Entrant* entrant;
    Stopwatch watch;
  };

  void put_out_dissenters(const std::vector<std::vector<double>>& results);
  void start_round();

  Device device_;
  std::vector<Entrant> entrants_;
  std::optional<TrialData> data_;
  int repeats_ = 1;
  int round_ = 0;
  std::deque<Entrant*> waiting_;
  std::deque<Running> running_;
};

}  // namespace baton

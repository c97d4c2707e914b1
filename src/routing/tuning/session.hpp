// One tuning of one problem, in stages. It compiles the candidates, checks their results, and times each by itself. In
// a graph on a GPU it then times the closest ones in place, in whole runs: a short kernel's cost depends on whether it
// overlaps its neighbours and on what they leave in the cache, which repeating it alone does not show.
#pragma once

#include "routing/selection/ranking.hpp"
#include "routing/tuning/trials.hpp"
#include "routing/verify/trial_data.hpp"

namespace baton {

class Autotuner;

/// About what NVRTC takes for one tensor-core kernel.
inline constexpr double usual_compile_seconds = 0.3;

/// How a graph lets routes be timed in its whole runs. The default is not to.
struct InPlace {
  double run_seconds = 0;
  /// Gives one run on scratch memory, in which that problem takes that selection and the others their current ones.
  /// It may be called on the background thread, and gives an empty function if the graph is gone. Neither it nor
  /// its result may own an autotuner, since the autotuner owns them.
  std::function<TimedWork(const Autotuner&, const std::shared_ptr<const Selection>&)> record;
};

/// The routes that are worth a trial and have not had one, with the incumbent first if it is among them.
std::vector<Route> untried_routes(const Ranking& ranking, const std::vector<Route>& eligible);

/// One thread uses a session at a time.
class TuningSession {
 public:
  enum class Next { work, trials, nothing };

  /// `launches` is how often a run of the graph launches the problem.
  TuningSession(const Autotuner& owner, Ranking ranking, InPlace in_place, int launches);
  ~TuningSession();

  /// Does one slow step, such as compiling one candidate. Call it again when what it asks for is done.
  Next work();
  Trials& trials() { return *trials_; }
  const Ranking& ranking() const { return ranking_; }
  /// The eligible routes. Preparing one that was timed hands over its code, which the session would otherwise unload.
  std::vector<Route> routes();

 private:
  bool start_isolated_trials();
  bool start_trials_in_place();
  void conclude_trials();

  const Autotuner& owner_;
  Ranking ranking_;
  InPlace in_place_;
  int launches_;
  std::vector<Route> eligible_;
  std::string incumbent_;  ///< Its code is in use, and is never unloaded.
  std::map<std::string, Prepared> prepared_;
  std::vector<Route> candidates_;  ///< Those of `trials_`.
  int repeats_ = 1;
  std::optional<TrialData> data_;  ///< Only for isolated trials.
  std::optional<Trials> trials_;
};

}  // namespace baton

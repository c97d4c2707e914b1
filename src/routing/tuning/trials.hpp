// The one timing harness: it finds which of several candidates is faster than an incumbent by more than the noise.
//
// Clocks and caches drift, so times from different moments don't compare. Each trial therefore times one challenger
// and the incumbent back to back, and only the ratio within such a pair decides.
#pragma once

#include <deque>
#include <limits>

#include "runtime/task_state.hpp"

namespace baton {

/// Queues the work that is timed.
using TimedWork = std::function<void(StreamState&)>;

class Trials {
 public:
  struct Candidate {
    TimedWork work;
    double queueing_seconds = 0;  ///< What the host would spend on the same work in real use.
    double seconds = std::numeric_limits<double>::infinity();  ///< Its least time on the device so far.
    std::vector<double> ratios;                                ///< Its cost over the incumbent's, for each trial.
  };

  /// The first candidate is the incumbent. To win, a challenger must be faster by the share `least_gain` in three
  /// quarters of its `rounds` trials.
  Trials(std::vector<Candidate> candidates, int rounds, double least_gain);
  Trials(const Trials&) = delete;
  Trials& operator=(const Trials&) = delete;
  /// Waits for the trial in flight, but not for its stream, which its owner may be capturing by now.
  ~Trials();

  /// Adds to the time that trials may take, and queues one trial if any is left. It never waits. True once all are
  /// done.
  bool advance(StreamState& stream, double allowed_seconds);
  void finish(StreamState& stream);

  std::size_t winner() const;
  double seconds(std::size_t candidate) const { return candidates_[candidate].seconds; }

 private:
  bool can_win(const Candidate& challenger) const;
  void launch_trial(StreamState& stream);
  void record_trial();

  std::vector<Candidate> candidates_;
  int rounds_;
  double least_gain_;
  double budget_seconds_ = 0;
  std::deque<std::size_t> challengers_;              ///< Round robin. A trial in flight is that of the first.
  std::vector<std::shared_ptr<const Event>> marks_;  ///< Of that trial: its start, and the ends of its three parts.
};

}  // namespace baton

#include "routing/tuning/trials.hpp"

#include <algorithm>
#include <utility>

#include "core/interrupt.hpp"
#include "core/log.hpp"
#include "routing/selection/ranking.hpp"
#include "runtime/stream_state.hpp"

namespace baton {

Trials::Trials(std::vector<Candidate> candidates, int rounds, double least_gain)
    : candidates_(std::move(candidates)), rounds_(rounds), least_gain_(least_gain) {
  // An incumbent that is alone is paired with itself, which gives its time.
  for (std::size_t i = candidates_.size() > 1 ? 1 : 0; i < candidates_.size(); ++i) challengers_.push_back(i);
}

Trials::~Trials() {
  try {
    if (!marks_.empty()) marks_.back()->wait();
  } catch (const std::exception& error) {
    log_message(LogLevel::warning, "a trial failed: {}", error.what());
  }
}

bool Trials::can_win(const Candidate& challenger) const {
  // After each number of trials, how many times the leader's cost a challenger may have and still go on.
  constexpr std::array limits{std::numeric_limits<double>::infinity(), 3.0, 1.5, 1.2, 1.1};
  const auto cost = [](const Candidate& one) { return launch_cost(one.seconds, one.queueing_seconds); };
  const double least = cost(*std::ranges::min_element(candidates_, {}, cost));
  const auto losses = std::ranges::count_if(challenger.ratios, [&](double ratio) { return ratio >= 1 - least_gain_; });
  return 4 * losses <= rounds_ &&
         cost(challenger) <= least * limits[std::min(challenger.ratios.size(), limits.size() - 1)];
}

void Trials::launch_trial(StreamState& stream) {
  constexpr double longest_with_warm_up = 5e-3;
  const Candidate& challenger = candidates_[challengers_.front()];
  const bool leads = challenger.ratios.size() % 2 == 1;
  const Candidate& first = leads ? challenger : candidates_.front();
  const Candidate& second = leads ? candidates_.front() : challenger;
  marks_ = {stream.queue().record(Timing::on)};
  // Without a warm-up, the first of the two would find cold caches and an idle device.
  const bool is_long = !challenger.ratios.empty() && challenger.seconds > longest_with_warm_up;
  for (const Candidate* candidate : {is_long ? nullptr : &second, &first, &second}) {
    if (candidate != nullptr) candidate->work(stream);
    marks_.push_back(stream.queue().record(Timing::on));
  }
}

void Trials::record_trial() {
  const auto marks = std::exchange(marks_, {});
  marks.back()->wait();  // It is done, but only this reports a failure.
  budget_seconds_ -= marks.back()->seconds_since(*marks.front());
  const auto cost = [&](Candidate& candidate, bool was_first) {
    const double seconds = std::max(marks[was_first ? 2 : 3]->seconds_since(*marks[was_first ? 1 : 2]), 1e-9);
    candidate.seconds = std::min(candidate.seconds, seconds);
    return launch_cost(seconds, candidate.queueing_seconds);
  };
  Candidate& challenger = candidates_[challengers_.front()];
  const bool leads = challenger.ratios.size() % 2 == 1;
  challenger.ratios.push_back(cost(challenger, leads) / cost(candidates_.front(), !leads));
  if (std::ssize(challenger.ratios) < rounds_) challengers_.push_back(challengers_.front());
  challengers_.pop_front();
}

bool Trials::advance(StreamState& stream, double allowed_seconds) {
  budget_seconds_ += allowed_seconds;
  if (!marks_.empty() && !marks_.back()->is_done()) return false;
  if (!marks_.empty()) record_trial();
  while (!challengers_.empty() && !can_win(candidates_[challengers_.front()])) challengers_.pop_front();
  if (!challengers_.empty() && budget_seconds_ >= 0) launch_trial(stream);
  return challengers_.empty();
}

void Trials::finish(StreamState& stream) {
  while (!advance(stream, std::numeric_limits<double>::infinity())) {
    check_interrupt();
    marks_.back()->wait();
  }
}

std::size_t Trials::winner() const {
  std::pair<double, std::size_t> best{1, 0};
  for (std::size_t i = 1; i < candidates_.size(); ++i) {
    std::vector<double> ratios = candidates_[i].ratios;
    std::ranges::sort(ratios);
    if (std::ssize(ratios) == rounds_ && can_win(candidates_[i])) best = std::min(best, {ratios[rounds_ / 2], i});
  }
  return best.second;
}

}  // namespace baton

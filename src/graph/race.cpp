#include "graph/race.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "runtime/task_state.hpp"

namespace baton {
namespace {

/// A graph that runs only once or twice is not recorded a second time.
constexpr int launches_before_racing = 2;
constexpr int laps = 10;
/// Single file is the steadier of the two, so it wins a near tie.
constexpr double least_gain = 1.02;

bool has_branches(const std::vector<BoundStep>& steps) {
  for (int i = 1; i < std::ssize(steps); ++i) {
    if (std::ranges::count(steps[i].after, i - 1) == 0) return true;
  }
  return false;
}

class Race final : public Replay {
 public:
  Race(Backend& backend, std::vector<BoundStep> steps)
      : backend_(backend), leader_(backend.record(steps)), in_single_file_(std::move(steps)) {
    serialize_steps(in_single_file_);
  }

  void rebind(int step, const Arguments& arguments) override {
    leader_->rebind(step, arguments);
    if (rival_) rival_->rebind(step, arguments);
    if (!in_single_file_.empty()) in_single_file_[step].bind(arguments);
  }

  void launch(Queue& queue) override {
    if (!in_single_file_.empty() && !queue.is_capturing() && ++launches_ > launches_before_racing)
      rival_ = backend_.record(std::exchange(in_single_file_, {}));
    if (!rival_ || queue.is_capturing()) return leader_->launch(queue);
    if (std::ssize(laps_) < laps) return run_lap(queue);
    if (std::ranges::all_of(laps_, [](const Stopwatch& lap) { return lap.stop->is_done(); })) keep_the_winner();
    leader_->launch(queue);
  }

 private:
  void run_lap(Queue& queue) {
    Stopwatch lap{.start = queue.record(Timing::on)};
    (laps_.size() % 2 == 0 ? leader_ : rival_)->launch(queue);
    lap.stop = queue.record(Timing::on);
    laps_.push_back(std::move(lap));
  }

  void keep_the_winner() {
    std::unique_ptr<Replay> rival = std::move(rival_);
    const std::vector<Stopwatch> run = std::exchange(laps_, {});
    std::array<double, 2> best{std::numeric_limits<double>::infinity(), std::numeric_limits<double>::infinity()};
    for (std::size_t i = 0; i < run.size(); ++i) best[i % 2] = std::min(best[i % 2], run[i].seconds());
    if (best[1] < best[0] * least_gain) leader_ = std::move(rival);
  }

  Backend& backend_;
  std::unique_ptr<Replay> leader_;
  std::vector<BoundStep> in_single_file_;  ///< Until the rival is recorded from them.
  std::unique_ptr<Replay> rival_;
  int launches_ = 0;
  std::vector<Stopwatch> laps_;
};

}  // namespace

std::unique_ptr<Replay> record_in_faster_order(Backend& backend, std::vector<BoundStep> steps) {
  if (!has_branches(steps)) return backend.record(std::move(steps));
  return std::make_unique<Race>(backend, std::move(steps));
}

}  // namespace baton

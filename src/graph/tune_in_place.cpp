#include "graph/tune_in_place.hpp"

#include <algorithm>

#include "core/interrupt.hpp"
#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"

namespace baton {
namespace {

/// About the most that its place changes a kernel's time by, in a model on an H200.
constexpr double sway_seconds = 1.5e-6;
/// Less than this share of a run is lost in its noise.
constexpr double least_share = 0.003;
constexpr int most_runners_up = 8;
/// Enough for a replay with branches to have settled on its order.
constexpr int warming_runs = 14;
constexpr int paired_laps = 16;

class Track {
 public:
  Track(const Device& device, std::span<const Operand> ends) : stream_(Inside::state(device).spare_stream()) {
    tensors_.reserve(ends.size());
    for (const Operand& end : ends) {
      const auto [first, last] = reach_of(end);
      const int64_t before = round_up(-first, full_alignment);
      const int64_t count = before + last + 1;
      const Tensor room{allocate_unpooled(device, count * size_of(end.dtype)), end.dtype, {count}};
      Submission submission{Inside::state(stream_)};
      submission.use(room.buffer(), Access::write);
      Inside::state(stream_).queue().fill(Inside::address(room), 0, room.buffer().size());
      ends_.push_back(&tensors_.emplace_back(room.slice(0, before, before + 1)));
    }
  }

  void warm(Plan& plan) {
    for (int run = 0; run < warming_runs; ++run) launch(plan, nullptr);
    stream_.synchronize();
  }

  /// The seconds by which `rival` is faster in three laps out of four.
  double sure_gain(Plan& leader, Plan& rival) {
    std::array<std::array<Stopwatch, 2>, paired_laps> watches;
    const std::array plans{&leader, &rival};
    for (int lap = 0; lap < paired_laps; ++lap) {
      for (const int side : {lap % 2, 1 - (lap % 2)}) launch(*plans[side], &watches[lap][side]);
    }
    stream_.synchronize();
    std::array<double, paired_laps> gains{};
    std::ranges::transform(watches, gains.begin(), [](const auto& lap) { return lap[0].seconds() - lap[1].seconds(); });
    std::ranges::sort(gains);
    return gains[paired_laps / 4];
  }

 private:
  void launch(Plan& plan, Stopwatch* watch) { plan.launch({ends_, {}}, Inside::state(stream_), watch); }

  Stream stream_;
  std::vector<Tensor> tensors_;
  std::vector<const Tensor*> ends_;
};

}  // namespace

void tune_in_place(const Device& device, std::span<const std::shared_ptr<Choice>> choices,
                   std::span<Choice* const> measured, std::span<const Operand> ends, const Planner& planner) {
  double run_seconds = 0;
  for (const auto& choice : choices) run_seconds += choice ? choice->current().seconds : 0;
  Track track{device, ends};
  std::shared_ptr<Plan> leader = planner(selections_of(choices));
  track.warm(*leader);
  for (Choice* choice : measured) {
    const auto uses = static_cast<double>(std::ranges::count(choices, choice, &std::shared_ptr<Choice>::get));
    if (uses * sway_seconds < least_share * run_seconds) continue;
    for (const Selection& runner_up : choice->runners_up(most_runners_up, sway_seconds)) {
      check_interrupt();
      std::vector<const Selection*> selections = selections_of(choices);
      std::ranges::replace(selections, &choice->current(), &runner_up);
      const std::shared_ptr<Plan> rival = planner(selections);
      track.warm(*rival);
      const double gain = track.sure_gain(*leader, *rival);
      if (gain > 0) {
        choice->promote(runner_up, gain / uses);
        leader = planner(selections_of(choices));
        track.warm(*leader);
      } else {
        runner_up.prepared.discard();
      }
    }
  }
}

}  // namespace baton

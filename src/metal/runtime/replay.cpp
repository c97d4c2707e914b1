#include "metal/runtime/replay.hpp"

#include "metal/runtime/queue.hpp"

namespace baton::metal {
namespace {

/// Each step joins the first wave that follows all that it waits for.
std::vector<std::vector<int>> waves_of(const std::vector<BoundStep>& steps) {
  std::vector<std::vector<int>> waves;
  std::vector<std::size_t> wave_of(steps.size());
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const int earlier : steps[step].after) wave_of[step] = std::max(wave_of[step], wave_of[earlier] + 1);
    if (wave_of[step] == waves.size()) waves.emplace_back();
    waves[wave_of[step]].push_back(step);
  }
  return waves;
}

class MetalReplay final : public Replay {
 public:
  explicit MetalReplay(std::vector<BoundStep> steps) : steps_(std::move(steps)), waves_(waves_of(steps_)) {}

  void rebind(int step, const Arguments& arguments) override {
    steps_[step].operands.assign(arguments.operands.begin(), arguments.operands.end());
    steps_[step].scalars.assign(arguments.scalars.begin(), arguments.scalars.end());
    steps_[step].workspace = arguments.workspace;
  }

  void launch(Queue& queue) override {
    MetalQueue::of(queue).encode([&](Encoder& encoder) {
      for (const std::vector<int>& wave : waves_) {
        encoder.barrier();
        for (const int step : wave) {
          encoder.allow_overlap();
          steps_[step].launcher->launch(steps_[step].arguments(), queue);
        }
      }
      encoder.allow_overlap(false);
      encoder.commit();
    });
  }

 private:
  std::vector<BoundStep> steps_;
  std::vector<std::vector<int>> waves_;
};

}  // namespace

std::unique_ptr<Replay> record(std::vector<BoundStep> steps) { return std::make_unique<MetalReplay>(std::move(steps)); }

}  // namespace baton::metal

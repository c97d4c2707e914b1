#include "graph/engine/scratch_run.hpp"

#include "graph/engine/plan_replay.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

class ScratchRun {
 public:
  ScratchRun(std::shared_ptr<const Plan> plan, const GraphOptions& options, const Device& device)
      : plan_(std::move(plan)), memory_(allocate_unpooled(device, place_ports())) {
    for (Address& port : ports_) port = Internal::address(memory_) + port.offset;
    replay_.emplace(*plan_, bindings(), options, Internal::state(device).backend());
  }

  void launch(StreamState& stream) {
    Submission submission{stream};
    submission.use(memory_, Access::write);
    if (!std::exchange(is_cleared_, true)) stream.queue().fill(Internal::address(memory_), 0, memory_.size());
    replay_->launch(*plan_, bindings(), stream.queue());
  }

 private:
  /// Puts the inputs and outputs after the arena, and returns the size of it all.
  int64_t place_ports() {
    std::vector<Operand> operands;
    for (const SymOperand& input : plan_->variant().inputs)
      operands.push_back(evaluate(input, std::cref(plan_->sizes())));
    operands.insert(operands.end(), plan_->outputs().begin(), plan_->outputs().end());
    int64_t end = plan_->arena_bytes();
    for (const Operand& operand : operands) {
      const auto [first, last] = reach_of(operand);
      const int64_t origin = round_up(end - (first * size_of(operand.dtype)), allocation_alignment);
      ports_.push_back({.offset = origin});
      end = origin + (last * size_of(operand.dtype));
    }
    return end + 1;
  }

  Bindings bindings() const { return {Internal::address(memory_), ports_, no_parameters_}; }

  std::shared_ptr<const Plan> plan_;
  std::vector<Address> ports_;
  decltype(RunOptions::parameters) no_parameters_;
  std::optional<PlanReplay> replay_;
  bool is_cleared_ = false;
  Buffer memory_;  ///< It is destroyed first, which waits for the work that uses the rest.
};

}  // namespace

TimedWork scratch_run(std::shared_ptr<const Plan> plan, const GraphOptions& options, const Device& device) {
  return std::bind_front(&ScratchRun::launch, std::make_shared<ScratchRun>(std::move(plan), options, device));
}

}  // namespace baton

#include "graph/engine/rolling_replay.hpp"

#include <utility>

namespace baton {

bool RollingReplay::launch(const std::shared_ptr<const Plan>& plan, const Bindings& bindings, Queue& queue) {
  was_expected_ = expected_.lock() == plan;
  repeats_ = std::exchange(last_, plan).lock() == plan;
  if (!replay_ || recorded_ != plan) return false;
  std::unique_ptr<PlanReplay> replay = std::move(replay_);  // It is dropped if it throws, since it may be half patched.
  replay->launch(*plan, bindings, queue);
  replay_ = std::move(replay);
  return true;
}

std::optional<InputLayouts> RollingReplay::extrapolate(InputLayouts inputs) {
  const std::vector<std::optional<Operand>> before = std::exchange(last_inputs_, inputs.operands);
  bool has_grown = false;
  for (std::size_t i = 0; i < std::min(before.size(), inputs.operands.size()); ++i) {
    std::optional<Operand>& operand = inputs.operands[i];
    if (!operand || !before[i] || operand->shape == before[i]->shape) continue;
    Dims shape = operand->shape;
    if (shape.size() != before[i]->rank()) return std::nullopt;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < before[i]->shape[axis]) return std::nullopt;
      shape[axis] += shape[axis] - before[i]->shape[axis];
    }
    operand = viewed(*operand, row_major(shape));
    has_grown = true;
  }
  return has_grown ? std::optional{std::move(inputs)} : std::nullopt;
}

void RollingReplay::prepare(std::shared_ptr<const Plan> next, const Bindings& bindings, const GraphOptions& options,
                            Backend& backend) {
  expected_ = next;
  if (!was_expected_ || (replay_ && recorded_ == next)) return;
  std::unique_ptr<PlanReplay> replay = std::move(replay_);
  if (replay && &recorded_->variant() == &next->variant()) {
    replay->retarget(*recorded_, *next, bindings.arena);
  } else {
    replay = std::make_unique<PlanReplay>(*next, bindings, options, backend, PlanReplay::Order::serial);
  }
  recorded_ = std::move(next);
  replay_ = std::move(replay);
}

}  // namespace baton

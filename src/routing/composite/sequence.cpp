#include "routing/composite/sequence.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "problem/slots.hpp"
#include "runtime/internal.hpp"

namespace baton {
namespace {

class SequenceLauncher final : public Launcher {
 public:
  struct PreparedStep {
    std::shared_ptr<const Launcher> launcher;
    std::vector<Location> operands;
    int first_scalar;
  };

  SequenceLauncher(std::vector<PreparedStep> steps, int64_t temporary_bytes)
      : steps_(std::move(steps)), temporary_bytes_(temporary_bytes) {}

  void launch(const Arguments& arguments, Queue& queue) const override {
    std::array<Address, max_operands> addresses;
    for (const PreparedStep& step : steps_) {
      std::ranges::transform(step.operands, addresses.begin(),
                             [&](const Location& location) { return location.address_in(arguments); });
      step.launcher->launch({std::span{addresses}.first(step.operands.size()),
                             arguments.scalars.subspan(step.first_scalar), arguments.workspace + temporary_bytes_},
                            queue);
    }
  }

  void discard() const override {
    for (const PreparedStep& step : steps_) step.launcher->discard();
  }

 private:
  std::vector<PreparedStep> steps_;
  int64_t temporary_bytes_;
};

Prepared prepare_sequence(const std::vector<SequenceStep>& steps, int64_t temporary_bytes) {
  Prepared whole{.workspace_bytes = temporary_bytes};
  std::vector<SequenceLauncher::PreparedStep> launched;
  for (const SequenceStep& step : steps) {
    Prepared prepared = step.route.prepare();
    if (!step.packed_format.empty()) {
      whole.packings.push_back(
          {step.operands.front().operand, step.packed_format, step.packed_bytes, prepared.launcher});
      continue;
    }
    for (Packing& packing : prepared.packings) {
      packing.input = step.operands[packing.input].operand;
      whole.packings.push_back(std::move(packing));
    }
    whole.workspace_bytes = std::max(whole.workspace_bytes, temporary_bytes + prepared.workspace_bytes);
    launched.push_back({std::move(prepared.launcher), step.operands, step.first_scalar});
  }
  whole.launcher = std::make_shared<SequenceLauncher>(std::move(launched), temporary_bytes);
  return whole;
}

}  // namespace

Subproblem Subproblem::whole(Problem problem) {
  Subproblem whole{std::move(problem)};
  const int inputs = static_cast<int>(whole.problem.inputs.size());
  for (int slot = 0; slot < inputs + whole.problem.outputs.size(); ++slot)
    (slot < inputs ? whole.inputs : whole.outputs).push_back({slot});
  return whole;
}

Expr Subproblem::add(const Operand& operand, Location location) {
  inputs.push_back(location);
  return add_input(problem, operand);
}

void Subproblem::compact() { inputs = picked(inputs, compact_inputs(problem)); }

SequenceStep Subproblem::run_by(Route route) const {
  SequenceStep step{std::move(route), inputs, first_scalar};
  step.operands.insert(step.operands.end(), outputs.begin(), outputs.end());
  return step;
}

Location reserve_array(WorkspaceLayout& workspace, const Operand& operand) {
  return workspace.reserve(bytes_of(operand, operand.dtype));
}

Route in_sequence(const Route& core, std::vector<SequenceStep> steps, WorkspaceLayout temporaries) {
  Route route = core;
  route.predicted_seconds = 0;
  route.queueing_seconds = 0;
  for (const SequenceStep& step : steps) {
    if (!step.packed_format.empty()) continue;
    route.predicted_seconds += step.route.predicted_seconds;
    route.queueing_seconds += step.route.queueing_seconds;
  }
  if (core.least_seconds > 0) route.least_seconds += route.predicted_seconds - core.predicted_seconds;

  const auto shared = std::make_shared<const std::vector<SequenceStep>>(std::move(steps));
  route.is_ready = [shared] { return std::ranges::all_of(*shared, is_ready, &SequenceStep::route); };
  route.prepare = [shared, temporaries] { return prepare_sequence(*shared, temporaries.bytes); };
  return route;
}

}  // namespace baton

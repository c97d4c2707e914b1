#include "routing/composite/sequence.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "problem/slots.hpp"
#include "runtime/inside.hpp"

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
      std::ranges::transform(step.operands, addresses.begin(), [&](const Location& location) {
        return location.operand == Location::workspace ? arguments.workspace + location.offset
                                                       : arguments.operands[location.operand];
      });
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

Prepared prepare_sequence(const std::vector<SequenceStep>& pieces, int64_t temporary_bytes) {
  Prepared whole{.workspace_bytes = temporary_bytes};
  std::vector<SequenceLauncher::PreparedStep> steps;
  for (const SequenceStep& piece : pieces) {
    Prepared prepared = piece.route.prepare();
    if (!piece.packed_format.empty()) {
      whole.packings.push_back(
          {piece.operands.front().operand, piece.packed_format, piece.packed_bytes, prepared.launcher});
      continue;
    }
    for (Packing& packing : prepared.packings) {
      packing.input = piece.operands[packing.input].operand;
      whole.packings.push_back(std::move(packing));
    }
    whole.workspace_bytes = std::max(whole.workspace_bytes, temporary_bytes + prepared.workspace_bytes);
    steps.push_back({std::move(prepared.launcher), piece.operands, piece.first_scalar});
  }
  whole.launcher = std::make_shared<SequenceLauncher>(std::move(steps), temporary_bytes);
  return whole;
}

}  // namespace

Subproblem Subproblem::whole(const Problem& problem) {
  Subproblem part{problem};
  const int inputs = static_cast<int>(problem.inputs.size());
  for (int slot = 0; slot < inputs + problem.outputs.size(); ++slot)
    (slot < inputs ? part.inputs : part.outputs).push_back({slot});
  return part;
}

Expr Subproblem::add(const Operand& operand, Location location) {
  inputs.push_back(location);
  return add_input(problem, operand);
}

void Subproblem::compact() { inputs = picked(inputs, compact_inputs(problem)); }

SequenceStep Subproblem::run_by(Route route) const {
  SequenceStep piece{std::move(route), inputs, first_scalar};
  piece.operands.insert(piece.operands.end(), outputs.begin(), outputs.end());
  return piece;
}

Location Temporaries::reserve(const Operand& operand) {
  const int64_t room = round_up(bytes_of(operand, operand.dtype), allocation_alignment);
  return {.offset = std::exchange(bytes, checked_add(bytes, room))};
}

Route in_sequence(const Route& core, std::vector<SequenceStep> pieces, int64_t temporary_bytes) {
  Route route = core;
  route.predicted_seconds = route.queueing_seconds = 0;
  for (const SequenceStep& piece : pieces) {
    if (!piece.packed_format.empty()) continue;
    route.predicted_seconds += piece.route.predicted_seconds;
    route.queueing_seconds += piece.route.queueing_seconds;
  }

  if (core.least_seconds > 0) route.least_seconds += route.predicted_seconds - core.predicted_seconds;

  const auto shared = std::make_shared<const std::vector<SequenceStep>>(std::move(pieces));
  route.is_ready = [shared] { return std::ranges::all_of(*shared, is_ready, &SequenceStep::route); };
  route.prepare = [shared, temporary_bytes] { return prepare_sequence(*shared, temporary_bytes); };
  return route;
}

}  // namespace baton

// RollingReplay: one replay for all the steps of a decoder, though each step has a new length and so a new plan.
//
// Launching a step's kernels one by one can take the host longer than they take the GPU. But the next shape is easy to
// predict, and the host is idle while the GPU runs. So it binds the next plan then, and patches the few nodes that
// differ.
//
// Patching may have to rebuild the whole replay, so it starts only once a prediction has come true. A run that was not
// predicted is launched step by step.
#pragma once

#include "graph/engine/input_signature.hpp"
#include "graph/engine/plan_replay.hpp"

namespace baton {

/// It belongs to one arena, and one thread uses it at a time.
class RollingReplay {
 public:
  /// Returns false, and queues nothing, unless it was prepared for `plan`.
  bool launch(const std::shared_ptr<const Plan>& plan, const Bindings& bindings, Queue& queue);
  /// Whether the last two launches had one plan, so that the next probably has it too.
  bool repeats() const { return repeats_; }
  /// The next run's inputs, if they grow as they did since the last call. Nothing unless they grew. A mask does that
  /// beside a preallocated cache.
  std::optional<InputLayouts> extrapolate(InputLayouts inputs);
  /// Says which plan the next launch will probably have. `bindings` are those of the last.
  void prepare(std::shared_ptr<const Plan> next, const Bindings& bindings, const GraphOptions& options,
               Backend& backend);

 private:
  std::vector<std::optional<Operand>> last_inputs_;
  std::weak_ptr<const Plan> last_;
  std::weak_ptr<const Plan> expected_;
  bool was_expected_ = false;
  bool repeats_ = false;
  std::shared_ptr<const Plan> recorded_;  ///< The plan that `replay_` runs.
  std::unique_ptr<PlanReplay> replay_;
};

}  // namespace baton

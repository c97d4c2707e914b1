#include "graph/engine/plan_replay.hpp"

#include <algorithm>
#include <limits>

namespace baton {
namespace {

std::vector<int> ports_touched_by(const GraphVariant& variant, const Step& step) {
  std::vector<int> ports;
  for (int slot = 0; slot < step.operand_count(); ++slot) {
    const Array& array = variant.program.array_of(step.ref_at(slot));
    if (array.role == Role::input) ports.push_back(array.number);
    if (array.role == Role::output) ports.push_back(static_cast<int>(variant.inputs.size()) + array.number);
  }
  return ports;
}

}  // namespace

PlanReplay::PlanReplay(const Plan& plan, const Bindings& bindings, const GraphOptions& options, Backend& backend,
                       Order order)
    : steps_per_batch_(options.steps_per_batch.value_or(std::numeric_limits<int>::max())),
      ports_(bindings.ports.begin(), bindings.ports.end()),
      had_parameters_(!bindings.parameters.empty()) {
  const GraphVariant& variant = plan.variant();
  const Edges dependencies =
      order == Order::serial ? Edges(plan.step_count()) : dependencies_of(plan, options.concurrency);
  std::vector<BoundStep> batch;
  for (int number = 0; number < plan.step_count(); ++number) {
    const int first = number - static_cast<int>(batch.size());
    BoundStep& bound = batch.emplace_back(BoundStep{plan.selection_of(number).prepared.launcher});
    plan.bind_step(number, bindings, bound);
    for (const int earlier : dependencies[number]) {
      if (earlier >= first) bound.after.push_back(earlier - first);
    }

    const Step& step = variant.program.steps[number];
    PatchableStep patchable{number, ports_touched_by(variant, step), step.command && !step.command->parameters.empty()};
    bound.rebinds = variant.does_work[number] && (!patchable.ports.empty() || patchable.takes_parameters);
    if (bound.rebinds) patchable_.push_back(std::move(patchable));
    if (std::ssize(batch) == steps_per_batch_ || number + 1 == plan.step_count()) {
      if (order == Order::serial) serialize_steps(batch);
      batches_.push_back(backend.record(std::exchange(batch, {})));
    }
  }
}

void PlanReplay::patch(const Plan& plan, const Bindings& bindings) {
  const bool has_new_parameters = had_parameters_ || !bindings.parameters.empty();
  if (!has_new_parameters && std::ranges::equal(bindings.ports, ports_)) return;
  const auto has_moved = [&](int port) { return ports_[port] != bindings.ports[port]; };
  for (const auto& [step, ports, takes_parameters] : patchable_) {
    if (std::ranges::none_of(ports, has_moved) && !(has_new_parameters && takes_parameters)) continue;
    plan.bind_step(step, bindings, patched_);
    batches_[step / steps_per_batch_]->rebind(step % steps_per_batch_, patched_.arguments());
  }
  std::ranges::copy(bindings.ports, ports_.begin());
  had_parameters_ = !bindings.parameters.empty();
}

void PlanReplay::retarget(const Plan& from, const Plan& to, Address arena) {
  const decltype(RunOptions::parameters) none;
  const Bindings bindings{arena, ports_, none};
  const auto is_same = [](const Scalar& one, const Scalar& other) {
    return SymScalar::word_of(one) == SymScalar::word_of(other);
  };
  BoundStep before;
  for (int step = 0; step < to.step_count(); ++step) {
    const Prepared& prepared = to.selection_of(step).prepared;
    from.bind_step(step, bindings, before);
    to.bind_step(step, bindings, patched_);
    if (prepared.launcher == from.selection_of(step).prepared.launcher && patched_.operands == before.operands &&
        std::ranges::equal(patched_.scalars, before.scalars, is_same) &&
        (prepared.workspace_bytes == 0 || patched_.workspace == before.workspace)) {
      continue;
    }
    Replay& batch = *batches_[step / steps_per_batch_];
    batch.set_launcher(step % steps_per_batch_, prepared.launcher);
    batch.rebind(step % steps_per_batch_, patched_.arguments());
  }
  for (const auto& batch : batches_) batch->prepare_launch();
}

void PlanReplay::launch(const Plan& plan, const Bindings& bindings, Queue& queue) {
  patch(plan, bindings);
  for (const auto& batch : batches_) batch->launch(queue);
}

}  // namespace baton

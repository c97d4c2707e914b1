// What a CompiledGraph can say about itself: its steps and routes, their times, and its memory.
#include <algorithm>

#include "core/interrupt.hpp"
#include "core/text.hpp"
#include "graph/engine/compiled_graph.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/profiler_range.hpp"

namespace baton {
namespace {

const LaunchGroup& group_of(const Plan& plan, int step) {
  return plan.variant().groups[plan.variant().group_of_step[step]];
}

double floor_of(const Plan& plan, int step, const Device& device) {
  const Performance& performance = Internal::state(device).performance();
  if (!group_of(plan, step).command) return floor_seconds(plan.variant().problem_at(step, plan.sizes()), performance);
  return static_cast<double>(plan.sizes()(group_of(plan, step).bytes_moved)) / performance.bandwidth;
}

/// Launches the steps one by one, and returns an event before the first and one after each.
std::vector<std::shared_ptr<const Event>> launch_between_events(const Plan& plan, const Bindings& bindings,
                                                                Queue& queue, DeviceState& device) {
  std::vector events{queue.record(Timing::on)};
  BoundStep bound;
  for (int step = 0; step < plan.step_count(); ++step) {
    if (device.is_host()) check_interrupt();
    const ProfilerRange range{device.backend(), plan.variant().program.steps[step].name};
    plan.bind_step(step, bindings, bound);
    plan.selection_of(step).prepared.launcher->launch(bound.arguments(), queue);
    events.push_back(queue.record(Timing::on));
  }
  return events;
}

}  // namespace

GraphExplanation CompiledGraph::explain(const Tensors& inputs, const StateLinks& state) {
  Tensors complete = inputs;
  for (const Port& port : graph_->inputs) {
    const std::optional<Operand> operand = fixed_operand(port);
    if (!port.is_optional && operand)
      complete.try_emplace(port.name, Internal::tensor_over(Buffer{device(), 0}, port.dtype, *operand));
  }
  const RunOptions options;
  Run run = start_run(complete, options, state);
  const std::vector<const Tensor*> given = run.ports;
  run.layouts.operands.resize(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i] != nullptr)
      run.layouts.operands[i] = given[i]->device() == device() ? operand_of(*given[i]) : moved_operand(*given[i]);
  }
  plan_with_capacity(run, given);
  const std::shared_ptr<Planner::Entry>& entry = run.entry;
  const std::vector<Explanation> routes = planner_->explain(*entry);
  const std::shared_ptr<const Plan> plan = Planner::plan_of(*entry);
  const GraphVariant& variant = plan->variant();

  GraphExplanation explanation{.passes = variant.pass_counts,
                               .arena_bytes = plan->arena_bytes(),
                               .largest_live_bytes = largest_live_set(plan->arena_contents()),
                               .constant_bytes = plan->weight_bytes()};
  const Edges dependencies = dependencies_of(*plan, planner_->options().concurrency);
  for (int number = 0; number < plan->step_count(); ++number) {
    const Step& step = variant.program.steps[number];
    Explanation route = routes[variant.group_of_step[number]];
    if (const LaunchGroup& group = group_of(*plan, number); group.command) {
      route = {.problem = formatted("{} of {}", step.ops.front(), format_bytes(plan->sizes()(group.bytes_moved))),
               .device = device().id(),
               .floor_microseconds = floor_of(*plan, number, device()) * 1e6};
    }
    explanation.steps.push_back({step.name, {step.ops.begin(), step.ops.end()}, route, dependencies[number]});
  }
  return explanation;
}

GraphProfile CompiledGraph::profile(const Tensors& inputs, const StateLinks& state) {
  const RunOptions options;
  Run run = start_run(inputs, options, state);
  ContextPool::Lease context = contexts_->lease(&stream_of(run).queue());
  stage_inputs(run);
  stage_outputs(run);
  const Plan& plan = *run.plan;

  // The least of several passes leaves out the first one's page faults and cold caches.
  const int passes = plan.variant().effects.any() ? 1 : 7;
  std::vector<double> least(plan.step_count(), std::numeric_limits<double>::infinity());
  for (int pass = 0; pass < passes; ++pass) {
    std::vector<std::shared_ptr<const Event>> events;
    try {
      submit(run, context, [&](const Bindings& bindings, Queue& queue) {
        events = launch_between_events(plan, bindings, queue, Internal::state(device()));
      });
    } catch (...) {
      undo(run);
      throw;
    }
    stream_of(run).synchronize();
    undo(run);
    for (std::size_t i = 0; i < least.size(); ++i)
      least[i] = std::min(least[i], events[i + 1]->seconds_since(*events[i]));
  }

  GraphProfile profile;
  for (int number = 0; number < plan.step_count(); ++number) {
    if (!plan.variant().does_work[number]) continue;
    const Step& step = plan.variant().program.steps[number];
    profile.steps.push_back({step.name,
                             {step.ops.begin(), step.ops.end()},
                             plan.selection_of(number).name,
                             least[number] * 1e6,
                             floor_of(plan, number, device()) * 1e6});
  }
  return profile;
}

std::optional<int64_t> CompiledGraph::memory_footprint() {
  const std::shared_ptr<const Plan> plan = planner_->latest_plan();
  if (!plan) return std::nullopt;
  const GraphVariant& variant = plan->variant();
  int64_t bytes = planner_->weight_bytes() + std::max(contexts_->arena_bytes(), plan->arena_bytes());
  for (const SymOperand& input : variant.inputs) bytes += moved_bytes(evaluate(input, std::cref(plan->sizes())));
  for (const Operand& output : plan->outputs()) bytes += moved_bytes(output);
  for (const auto& [array, access] : variant.effects.externals) bytes += variant.program.arrays[array].buffer->size();
  return bytes;
}

}  // namespace baton

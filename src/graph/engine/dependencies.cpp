// The DAG of a plan's steps, which lets a replay run independent ones side by side.
#include <algorithm>

#include "graph/engine/plan.hpp"
#include "graph/ir/hazards.hpp"

namespace baton {
namespace {

// The address spaces of hazards, beside the outputs, which are known by their numbers.
constexpr int arena_space = -1;
constexpr int external_space = -2;

Edges edges_by_memory(const Plan& plan) {
  const Program& program = plan.variant().program;
  Edges edges(plan.step_count());
  std::map<int, Hazards> spaces;
  for (int number = 0; number < plan.step_count(); ++number) {
    const Step& step = program.steps[number];
    for (int slot = 0; slot < step.operand_count(); ++slot) {
      const Array& array = program.array_of(step.ref_at(slot));
      if (array.role == Role::constant || array.role == Role::input) continue;
      const int space = array.is_in_arena() ? arena_space : (array.buffer ? external_space : array.number);
      const int64_t origin = plan.offset_of(step.ref_at(slot)) + (array.buffer ? Internal::position(*array.buffer) : 0);
      const Operand operand = evaluate(step.operand_at(slot), std::cref(plan.sizes()));
      spaces[space].touch_sparingly(number, range_of(origin, operand.shape, operand.strides, operand.dtype),
                                    step.access_at(slot), edges[number]);
    }
    const LiveRange& workspace = plan.workspace_of(number);
    spaces[arena_space].touch(number, {workspace.offset, workspace.offset + workspace.bytes}, Access::write,
                              edges[number]);
  }
  return edges;
}

}  // namespace

Edges dependencies_of(const Plan& plan, std::optional<int> concurrency) {
  Edges edges = edges_by_memory(plan);
  std::map<int, std::vector<int>> signallers;
  int barrier = -1;
  for (int number = 0; number < plan.step_count(); ++number) {
    std::vector<int>& after = edges[number];
    const Step& step = plan.variant().program.steps[number];
    for (const int signal : step.waits) after.insert(after.end(), signallers[signal].begin(), signallers[signal].end());
    for (const int signal : step.signals) signallers[signal].push_back(number);
    if (concurrency && number >= *concurrency) after.push_back(number - *concurrency);
    std::erase(after, number);
    if (barrier >= 0 && (after.empty() || std::ranges::max(after) < barrier)) after.push_back(barrier);
    if (step.is(Command::Kind::barrier)) barrier = number;
    std::ranges::sort(after);
    after.erase(std::ranges::unique(after).begin(), after.end());
  }
  return edges;
}

}  // namespace baton

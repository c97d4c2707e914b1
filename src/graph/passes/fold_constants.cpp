#include <algorithm>

#include "graph/passes/passes.hpp"

namespace baton {

int fold_constants(Program& program) {
  std::vector<bool> is_folded(program.steps.size());
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    is_folded[i] = !step.is_ordered() && program.writes_one_temporary(step) && step.policy.empty() &&
                   std::ranges::all_of(step.inputs, [&](const Ref& input) { return program.is_constant(input); }) &&
                   step.is_fixed();
    if (is_folded[i])
      program.arrays[step.outputs.front().array] = {.role = Role::constant, .constant = program.recipe_for(step)};
  }
  return program.erase_steps(is_folded);
}

}  // namespace baton

#include <algorithm>

#include "graph/passes/passes.hpp"

namespace baton {

int remove_dead_steps(Program& program) {
  std::vector<bool> is_read(program.arrays.size());
  std::vector<bool> is_dead(program.steps.size());
  for (std::size_t i = program.steps.size(); i-- > 0;) {
    const Step& step = program.steps[i];
    is_dead[i] = !step.command && step.signals.empty() && std::ranges::all_of(step.outputs, [&](const Ref& ref) {
      return program.is_temporary(ref) && !is_read[ref.array];
    });
    if (is_dead[i]) continue;
    for (const Ref& input : step.inputs) is_read[input.array] = true;
  }
  return program.erase_steps(is_dead);
}

}  // namespace baton

// Fusion keeps a 16-bit intermediate in f32, which is closer to the exact value. In front of a discontinuous function
// it also changes the answer: in f16, 10 * 0.1 rounds to 1, but unrounded it is 0.99976, whose floor is 0. An explicit
// cast survives fusion.
#include <algorithm>
#include <ranges>

#include "core/numbers.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/sensitivity.hpp"
#include "problem/slots.hpp"

namespace baton {

int keep_roundings(Program& program) {
  std::vector<bool> must_round(program.arrays.size());
  for (const Step& step : std::views::reverse(program.steps)) {
    if (step.command || std::ranges::none_of(step.problem.inputs, is_16_bit, &SymOperand::dtype)) continue;
    // A Map passes the rounding errors of its inputs on.
    const bool passes_on = step.is<Map>() && must_round[step.outputs.front().array];
    for (const int slot :
         inputs_used_by(passes_on ? output_values(step.problem) : discontinuous_arguments(program, step)))
      must_round[step.inputs[slot].array] = is_16_bit(step.problem.inputs[slot].dtype);
  }
  int count = 0;
  for (Step& step : program.steps) {
    if (step.command || !program.writes_one_temporary(step) || !must_round[step.outputs.front().array]) continue;
    SymOutput& output = step.problem.outputs.front();
    output.value = cast(output.value, output.operand.dtype);
    ++count;
  }
  return count;
}

}  // namespace baton

#include <algorithm>

#include "graph/passes/passes.hpp"

namespace baton {

int write_outputs_directly(Program& program) {
  std::vector<bool> is_needless(program.steps.size());
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const Step& copy = program.steps[i];
    if (copy.ops.front() != "output" || copy.is_ordered() || !program.is_temporary(copy.inputs.front())) continue;
    Array& source = program.arrays[copy.inputs.front().array];
    Array& output = program.arrays[copy.outputs.front().array];
    const SymOperand& seen = copy.problem.inputs.front();
    is_needless[i] = is_zero(copy.inputs.front().offset) && known_equal(source.bytes, output.bytes) &&
                     is_row_major(seen) && seen.dtype == copy.problem.outputs.front().operand.dtype;
    if (is_needless[i]) std::swap(source, output);
  }
  return program.erase_steps(is_needless);
}

}  // namespace baton

#include <algorithm>

#include "graph/passes/passes.hpp"

namespace baton {

int remove_overwritten(Program& program) {
  // Going backward: the bytes that will be written before they are next read.
  std::map<int, ByteRanges> doomed;
  std::vector<bool> is_gone(program.steps.size());
  int count = 0;
  for (std::size_t i = program.steps.size(); i-- > 0;) {
    Step& step = program.steps[i];
    const auto is_mutable = [&](int slot) {
      const Role role = program.array_of(step.ref_at(slot)).role;
      return role == Role::external || role == Role::scratch;
    };
    const int input_count = static_cast<int>(step.inputs.size());
    const bool only_writes = !step.is(Command::Kind::kernel) && step.outputs.size() == 1 && is_mutable(input_count);
    if (only_writes) {
      const auto [space, range] = program.region_of(step, input_count);
      if (doomed[space].contains(range)) {
        ++count;
        is_gone[i] = !step.is_ordered();
        step = {.name = step.name,
                .ops = {"join"},
                .command = Command{},
                .nodes = step.nodes,
                .waits = step.waits,
                .signals = step.signals};
        continue;
      }
      if (step.is_fixed() && is_dense(step.operand_at(input_count))) doomed[space].add(range);
    }
    for (int slot = 0; slot < (only_writes ? input_count : step.operand_count()); ++slot) {
      if (!is_mutable(slot)) continue;
      const auto [space, range] = program.region_of(step, slot);
      doomed[space].remove(range);
    }
  }
  program.erase_steps(is_gone);
  return count;
}

}  // namespace baton

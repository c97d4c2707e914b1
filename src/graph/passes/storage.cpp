#include "graph/passes/storage.hpp"

#include "graph/passes/fusing.hpp"
#include "problem/slots.hpp"

namespace baton {

void change_storage(Program& program, const std::vector<bool>& is_changed, DType dtype) {
  const auto change = [&](Ref& ref, SymOperand& operand) {
    ref.offset = ref.offset / size_of(operand.dtype) * size_of(dtype);
    operand.dtype = dtype;
  };
  for (Step& step : program.steps) {
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      if (!is_changed[step.outputs[i].array]) continue;
      SymOperand& stored = step.problem.outputs[i].operand;
      Array& array = program.arrays[step.outputs[i].array];
      array.bytes = array.bytes / size_of(stored.dtype) * size_of(dtype);
      change(step.outputs[i], stored);
    }
    bool reads_changed_array = false;
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (!is_changed[step.inputs[i].array]) continue;
      change(step.inputs[i], step.problem.inputs[i]);
      reads_changed_array = true;
    }
    if (!reads_changed_array) continue;
    rewrite_values(step.problem, [&](const Expr& node) -> std::optional<Expr> {
      if (!uses_input(node.op()) || !is_changed[step.inputs[node.slot()].array]) return without_noop_cast(node);
      return Expr{{.op = node.op(), .dtype = dtype, .slot = node.slot()}, node.arguments()};
    });
  }
}

}  // namespace baton

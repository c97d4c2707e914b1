#include "problem/slots.hpp"

#include <algorithm>

namespace baton {
namespace {

bool is_scalar(Op op) { return op == Op::scalar; }

int position_in(const std::vector<int>& slots, int slot) {
  return static_cast<int>(std::ranges::find(slots, slot) - slots.begin());
}

std::vector<int> slots_used_by(std::span<const Expr> values, bool (*has_slot)(Op)) {
  std::vector<int> slots;
  for (const Expr& value : values) {
    for_each_node(value, [&](const Expr& node) {
      if (has_slot(node.op()) && position_in(slots, node.slot()) == slots.size()) slots.push_back(node.slot());
    });
  }
  return slots;
}

std::vector<int> renumber(Problem& problem, bool (*has_slot)(Op)) {
  std::vector<int> slots = slots_used_by(all_values(problem), has_slot);
  rewrite_values(problem, [&](const Expr& node) {
    const int slot = has_slot(node.op()) ? position_in(slots, node.slot()) : node.slot();
    return slot != node.slot() ? std::optional{with_slot(node, slot)} : std::nullopt;
  });
  return slots;
}

}  // namespace

std::vector<int> compact_inputs(Problem& problem) {
  std::vector<int> slots = renumber(problem, uses_input);
  problem.inputs = picked(problem.inputs, slots);
  for (Output& output : problem.outputs) {
    const int position = position_in(slots, output.overwrites);
    output.overwrites = position < slots.size() ? position : -1;
  }
  return slots;
}

std::vector<int> compact_scalars(Problem& problem) { return renumber(problem, is_scalar); }

Expr with_slot(const Expr& node, int slot) {
  Term term = node.term();
  term.slot = slot;
  return Expr{term, node.arguments()};
}

std::vector<int> inputs_used_by(std::span<const Expr> values) { return slots_used_by(values, uses_input); }

bool is_loaded(const Problem& problem, int input) {
  return std::ranges::count(slots_used_by(all_values(problem), [](Op op) { return op == Op::load; }), input) > 0;
}

Expr add_input(Problem& problem, const Operand& operand) {
  problem.inputs.push_back(operand);
  return Expr::read(static_cast<int>(problem.inputs.size()) - 1, operand.dtype);
}

}  // namespace baton

#include "problem/slots.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace baton {
namespace {

bool is_scalar(Op op) { return op == Op::scalar; }

int position_in(const std::vector<int>& slots, int slot) {
  return static_cast<int>(std::ranges::find(slots, slot) - slots.begin());
}

std::vector<int> slots_used_by(std::span<const Expr> values, bool (*has_slot)(Op)) {
  std::vector<int> slots;
  for (const Instruction& instruction : flatten(values).instructions) {
    if (has_slot(instruction.op) && position_in(slots, instruction.slot) == slots.size()) {
      slots.push_back(instruction.slot);
    }
  }
  return slots;
}

std::vector<int> renumber(Problem& problem, bool (*has_slot)(Op)) {
  std::vector<int> slots = slots_used_by(all_values(problem), has_slot);
  rewrite_values(problem, [&](const Expr& node) {
    return has_slot(node.op()) ? std::optional{with_slot(node, position_in(slots, node.slot()))} : std::nullopt;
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

NarrowScalars::NarrowScalars(const Problem& problem) {
  if (std::ranges::all_of(problem.inputs, is_floating, &Operand::dtype) &&
      is_floating(problem.outputs.front().operand.dtype))
    return;
  for (const Expr& value : all_values(problem)) {
    for_each_node(value, [&](const Expr& node) {
      const Expr& number = node.op() == Op::cast ? node.arguments().front() : node;
      if (number.op() == Op::scalar && is_integer(node.dtype()) && node.dtype() != DType::i64)
        slots_.emplace_back(number.slot(), node.dtype());
    });
  }
}

void NarrowScalars::require_fit(std::string_view op, const Scalar& number, DType dtype) {
  if (is_integer(dtype) && wrap_to(dtype, number.integer()) != number.integer())
    fail("{}: the number {} does not fit {}", op, number.integer(), dtype);
}

Expr add_input(Problem& problem, const Operand& operand) {
  problem.inputs.push_back(operand);
  return Expr::read(static_cast<int>(problem.inputs.size()) - 1, operand.dtype);
}

Expr promoted(const Expr& value, DType dtype) {
  return compute_type(value.dtype()) == compute_type(dtype) ? value : cast(value, compute_type(dtype));
}

Expr storable(const Expr& value, DType dtype) {
  return compute_type(value.dtype()) == compute_type(dtype) ? value : cast(value, dtype);
}

}  // namespace baton

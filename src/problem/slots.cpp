#include "problem/slots.hpp"

#include <algorithm>

#include "core/symbolic/sym_int.hpp"

namespace baton {
namespace {

bool is_scalar(Op op) { return op == Op::scalar; }

int position_in(const std::vector<int>& slots, int slot) {
  return static_cast<int>(std::ranges::find(slots, slot) - slots.begin());
}

std::vector<int> slots_used_by(std::span<const Expr> values, bool (*has_slot)(Op)) {
  std::vector<int> slots;
  for_each_node(values, [&](const Expr& node) {
    if (has_slot(node.op()) && position_in(slots, node.slot()) == slots.size()) slots.push_back(node.slot());
  });
  return slots;
}

template <class Int>
std::vector<int> renumber(BasicProblem<Int>& problem, bool (*has_slot)(Op)) {
  std::vector<int> slots = slots_used_by(all_values(problem), has_slot);
  rewrite_values(problem, [&](const Expr& node) {
    const int slot = has_slot(node.op()) ? position_in(slots, node.slot()) : node.slot();
    return slot != node.slot() ? std::optional{with_slot(node, slot)} : std::nullopt;
  });
  return slots;
}

}  // namespace

template <class Int>
std::vector<int> compact_inputs(BasicProblem<Int>& problem) {
  std::vector<int> slots = renumber(problem, uses_input);
  problem.inputs = picked(problem.inputs, slots);
  for (BasicOutput<Int>& output : problem.outputs) {
    const int position = position_in(slots, output.overwrites);
    output.overwrites = position < slots.size() ? position : -1;
  }
  return slots;
}

template <class Int>
std::vector<int> compact_scalars(BasicProblem<Int>& problem) {
  return renumber(problem, is_scalar);
}

Expr with_slot(const Expr& node, int slot) {
  Term term = node.term();
  term.slot = slot;
  return Expr{term, node.arguments()};
}

std::vector<int> inputs_used_by(std::span<const Expr> values) { return slots_used_by(values, uses_input); }

template <class Int>
bool is_loaded(const BasicProblem<Int>& problem, int input) {
  return std::ranges::count(slots_used_by(all_values(problem), [](Op op) { return op == Op::load; }), input) > 0;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define BATON_INSTANTIATE(Int)                                   \
  template std::vector<int> compact_inputs(BasicProblem<Int>&);  \
  template std::vector<int> compact_scalars(BasicProblem<Int>&); \
  template bool is_loaded(const BasicProblem<Int>&, int);
// NOLINTEND(bugprone-macro-parentheses)
BATON_INSTANTIATE(int64_t)
BATON_INSTANTIATE(SymInt)
#undef BATON_INSTANTIATE

}  // namespace baton

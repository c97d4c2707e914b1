// The numbers of a Problem's inputs and scalars, which change when its Exprs are edited.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// Drops the inputs that no Expr uses, and numbers the rest in order of first use, so that equal computations become
/// equal problems. Returns the old slot of each input that is left.
template <class Int>
std::vector<int> compact_inputs(BasicProblem<Int>& problem);

/// As `compact_inputs`, for scalars.
template <class Int>
std::vector<int> compact_scalars(BasicProblem<Int>& problem);

/// `items[slot]` for each of `slots`.
template <class T>
std::vector<T> picked(const std::vector<T>& items, std::span<const int> slots) {
  std::vector<T> result;
  result.reserve(slots.size());
  for (const int slot : slots) result.push_back(items[slot]);
  return result;
}

/// `node` with another slot.
Expr with_slot(const Expr& node, int slot);

inline bool uses_input(Op op) { return op == Op::read || op == Op::load; }

/// The inputs that `values` use, in order of first use.
std::vector<int> inputs_used_by(std::span<const Expr> values);

template <class Int>
bool is_loaded(const BasicProblem<Int>& problem, int input);

/// Appends an input, and returns a read of it.
template <class Int>
Expr add_input(BasicProblem<Int>& problem, const BasicOperand<Int>& operand) {
  problem.inputs.push_back(operand);  // That may move `operand`, if it is one of the inputs.
  return Expr::read(static_cast<int>(problem.inputs.size()) - 1, problem.inputs.back().dtype);
}

}  // namespace baton

// Renumbering a Problem's inputs and scalars after its Exprs were edited.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// Drops the inputs that no Expr uses, and numbers the rest in order of first use, so that equal computations become
/// equal problems. Returns the old slot of each input that is left.
std::vector<int> compact_inputs(Problem& problem);

/// The same for scalars.
std::vector<int> compact_scalars(Problem& problem);

/// `items[slot]` for each of `slots`.
template <class T>
std::vector<T> picked(const std::vector<T>& items, const std::vector<int>& slots) {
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

/// The scalars that a problem takes as integers narrower than i64.
class NarrowScalars {
 public:
  NarrowScalars() = default;
  explicit NarrowScalars(const Problem& problem);

  /// Throws InvalidArgument for a number that would wrap.
  void check(std::string_view op, std::span<const Scalar> scalars) const {
    for (const auto& [slot, dtype] : slots_) {
      if (slot < std::ssize(scalars)) require_fit(op, scalars[slot], dtype);
    }
  }
  static void require_fit(std::string_view op, const Scalar& number, DType dtype);

 private:
  std::vector<std::pair<int, DType>> slots_;
};

/// Appends an input, and returns a read of it.
Expr add_input(Problem& problem, const Operand& operand);

/// `value` in the compute type of `dtype`, without the rounding that a cast to `dtype` would add.
Expr promoted(const Expr& value, DType dtype);

/// What must be stored to `dtype` to have `value` converted to it.
Expr storable(const Expr& value, DType dtype);

}  // namespace baton

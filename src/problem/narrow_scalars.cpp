#include "problem/narrow_scalars.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/symbolic.hpp"

namespace baton {

template <class Int>
NarrowScalars::NarrowScalars(const BasicProblem<Int>& problem) {
  if (std::ranges::all_of(problem.inputs, is_floating, &BasicOperand<Int>::dtype) &&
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

template NarrowScalars::NarrowScalars(const Problem&);
template NarrowScalars::NarrowScalars(const SymProblem&);

void NarrowScalars::require_fit(std::string_view op, const Scalar& number, DType dtype) {
  if (is_integer(dtype) && wrap_to(dtype, number.integer()) != number.integer())
    fail("{}: the number {} does not fit {}", op, number.integer(), dtype);
}

}  // namespace baton

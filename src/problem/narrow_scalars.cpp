#include "problem/narrow_scalars.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace baton {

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

}  // namespace baton

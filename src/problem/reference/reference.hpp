// The one reference: every Problem, in float64, with plain loops.
#pragma once

#include "problem/problem.hpp"
#include "problem/reference/number.hpp"

namespace baton::reference {

/// An array's elements in row-major order.
using Numbers = std::vector<Number>;

/// Each output's values before they are stored. `data` points to element 0 of each input, in host memory.
std::vector<Numbers> evaluate(const Problem& problem, std::span<const std::byte* const> data,
                              std::span<const Scalar> scalars);

/// Stores `values` to the view whose element 0 is at `data`.
void store(const Numbers& values, const Operand& operand, std::byte* data);

/// How far a stored element may be from `expected`: its own error, and twice the output's unit roundoff.
double tolerance(const Number& expected, DType dtype);

/// Whether the stored `element` is a right answer. NaN must be NaN, and an infinity that infinity.
bool agrees(const Number& expected, DType dtype, const std::byte* element);

}  // namespace baton::reference

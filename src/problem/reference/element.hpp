// One element of a problem's output, for checking a result that is too large for the reference to compute whole.
#pragma once

#include "problem/reference/reference.hpp"

namespace baton::reference {

/// As `evaluate`, but only for `index` of output number `output`. Nothing if even that depends on millions of values,
/// as the sum of a huge row does, or if the problem is a large Chain.
std::optional<Number> evaluate_element(const Problem& problem, std::span<const std::byte* const> data,
                                       std::span<const Scalar> scalars, int output, const Dims& index);

}  // namespace baton::reference

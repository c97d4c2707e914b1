// Computes small tensors of sizes while a graph is traced.
//
// An ONNX model finds its shapes by running Shape, Gather, Concat and arithmetic on tiny tensors. Those ops all lower
// to a Map or a Reduce, so one interpreter of Exprs over symbolic scalars serves them, and no operator needs a second
// implementation. Integer arithmetic stays a polynomial, a comparison becomes a guard, and anything else becomes an
// opaque expression that is computed when sizes are bound.
#pragma once

#include "problem/symbolic.hpp"

namespace baton {

/// Gives the element of an input that lies `offset` elements from its element 0.
using ElementReader = std::function<SymScalar(int input, int64_t offset)>;

/// Whether `interpret` takes this problem: a Map or a Reduce of at most `most_elements`, whose own sizes are fixed.
bool can_interpret(const SymProblem& problem, int64_t most_elements);

/// The elements of the problem's one output, which is dense, in the order in which they lie in memory.
std::vector<SymScalar> interpret(const Problem& problem, const ElementReader& read, std::span<const SymScalar> scalars);

/// `value` as a cast to `dtype` converts it.
SymScalar converted(const SymScalar& value, DType dtype);

}  // namespace baton

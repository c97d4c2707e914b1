// Evaluates a whole graph with the float64 reference: node by node as it was recorded, with no pass and no route.
#pragma once

#include "baton/graph.hpp"

namespace baton {

/// The outputs of a built graph, on the host. Each node is computed in float64 and then stored in its own dtype. The
/// real tensors that the graph writes are left alone.
Tensors reference_outputs(const Graph& graph, const Tensors& inputs);

/// The norm of the difference over the norm of `expected`. It is infinite if their NaNs and infinities don't match.
double relative_error(const Tensor& actual, const Tensor& expected);

/// Random values that depend on `seed` alone: uniform from `low` up to `high`, and rounded down for an integer dtype.
Tensor seeded_tensor(const Dims& shape, DType dtype, std::uint64_t seed, double low = -1, double high = 1);

}  // namespace baton

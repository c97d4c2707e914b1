// The trace of each kind of recorded node: what it adds to a Builder when the graph is compiled.
#pragma once

#include "graph/recording/shape_inference.hpp"
#include "runtime/recorder.hpp"

namespace baton {

/// Its values are the op's inputs, and then its `out` if it has one.
Trace trace_of_op(const RecordedOp& op);

/// Its values are the base, and then the tensors that `list_tensors` gives for each size.
Trace trace_of_view(std::span<const Size> sizes, ViewFromSizes view);

/// Gives the size as an i64 scalar. Its values are the tensors that `list_tensors` gives.
Trace trace_of_size(const Size& size);

/// Gives the elements that `real` has now.
Trace trace_of_constant(const Tensor& real);

/// Real tensors are no nodes. So the result takes values only for the recorded ones among `tensors`. It keeps the
/// others, and hands them to `inner` in their places.
Trace with_real_tensors(Trace inner, std::vector<Tensor> tensors);

}  // namespace baton

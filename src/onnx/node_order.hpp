// ONNX requires nodes in topological order, but some tools, such as ONNX Runtime's f16 converter, append their nodes
// at the end.
#pragma once

#include "onnx/model.hpp"

namespace baton::onnx {

/// A topological sort that leaves a valid order as it is. Throws InvalidArgument for a cycle.
void put_in_order(std::vector<Node>& nodes);

}  // namespace baton::onnx

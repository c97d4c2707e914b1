// ONNX asks for nodes in the order of their use, but some converters, ONNX Runtime's for f16 among them, append theirs.
#pragma once

#include "onnx/model.hpp"

namespace baton::onnx {

/// Moves each node behind those that make its inputs, and changes nothing else. Throws InvalidArgument for a cycle.
void put_in_order(std::vector<Node>& nodes);

}  // namespace baton::onnx

// Finds out what tracing can know of each value, and so which operations the host must run.
#pragma once

#include "onnx/cutting/dataflow.hpp"

namespace baton::onnx {

/// Sets each value's origin, and marks the operations that are interpreted. Returns whether the model needs any cut.
bool find_origins(Dataflow& flow, bool is_for_cpu);

/// Whether tracing the node needs the elements of that input, as it does for the shape of a Reshape.
bool needs_elements(const Node& node, std::size_t input);

}  // namespace baton::onnx

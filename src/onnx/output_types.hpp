// Graph editors often add an output by its name alone. Its dtype follows from the nodes.
#pragma once

#include "onnx/model.hpp"

namespace baton::onnx {

/// Sets the dtype of each of the main graph's `untyped_outputs`.
void infer_output_types(Model& model);

}  // namespace baton::onnx

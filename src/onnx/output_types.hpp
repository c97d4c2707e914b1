// Graph editors often add an output by its name alone. Its dtype follows from the nodes.
#pragma once

#include "onnx/model.hpp"

namespace baton::onnx {

/// Sets the dtype of each of `model.untyped_outputs`. The nodes are in order.
void infer_output_types(Model& model);

}  // namespace baton::onnx

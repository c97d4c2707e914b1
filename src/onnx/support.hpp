// The check at load that Baton has everything that a model uses.
#pragma once

#include "onnx/model.hpp"

namespace baton::onnx {

/// Every operator, attribute, dtype and opset that the model needs and Baton lacks, in subgraphs and called functions
/// too. Throws InvalidArgument for a function that calls itself.
std::vector<std::string> missing_features(const Model& model);

/// For a model with cuts. A 4-bit tensor is held as bytes, and would lose its width at a cut. So this throws
/// Unsupported unless each goes straight to an operator that reads it as a number.
void check_four_bit_uses(const Body& graph);

}  // namespace baton::onnx

// The check at load that Baton has everything that a model uses.
#pragma once

#include "onnx/model.hpp"

namespace baton::onnx {

/// Throws one Unsupported that lists every missing operator, attribute, dtype and opset, in subgraphs and called
/// functions too. Throws InvalidArgument for a function that calls itself.
void check_support(const Model& model, const std::filesystem::path& path);

}  // namespace baton::onnx

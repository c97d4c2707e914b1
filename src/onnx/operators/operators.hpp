// The operators that Baton imports. Each file of this folder has one table.
#pragma once

#include "onnx/call.hpp"

namespace baton::onnx {

struct Operator {
  std::string_view op_type;
  /// All that it obeys, or that can't change a result, between spaces. A node with any other is refused.
  std::string_view attributes;
  /// It may give fewer values than the node has outputs, if nothing uses the rest.
  Values (*import)(const Call&);
};

std::span<const Operator> attention_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> quantisation_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> shape_operators();

}  // namespace baton::onnx

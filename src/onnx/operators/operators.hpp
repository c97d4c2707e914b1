// The operators that Baton imports. Each other file of this folder has the table for one topic.
#pragma once

#include "onnx/call.hpp"
#include "onnx/flow_call.hpp"

namespace baton::onnx {

struct Operator {
  std::string_view name;  ///< With its domain, unless that is the standard one: "Add", "com.microsoft.Gelu".
  /// The attributes that it implements, or that can't change a result, separated by spaces. A node with any other
  /// attribute is refused at load. So is any other value of one that lists its values, as in "mode=avg|max".
  std::string_view attributes;
  /// Returns the node's outputs. It may omit optional ones: only a use of such an output is an error.
  Values (*import)(const Call&) = nullptr;
  /// Replaces `import` for an operator that handles sequences, optionals or subgraphs.
  Items (*import_flow)(const FlowCall&) = nullptr;
};

/// Null if Baton lacks it.
const Operator* find_operator(std::string_view name);

/// The first output of the operator `name` on `inputs`, with the attributes of the node that `call` imports.
Value import_as(std::string_view name, const Call& call, Values inputs);

std::span<const Operator> attention_operators();
std::span<const Operator> bitwise_operators();
std::span<const Operator> block_quantisation_operators();
std::span<const Operator> contrib_attention_operators();
std::span<const Operator> contrib_fused_operators();
std::span<const Operator> control_flow_operators();
std::span<const Operator> cumulative_operators();
std::span<const Operator> decoder_operators();
std::span<const Operator> einsum_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> grid_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> math_function_operators();
std::span<const Operator> matrix_operators();
std::span<const Operator> ml_operators();
std::span<const Operator> normalisation_operators();
std::span<const Operator> packing_operators();
std::span<const Operator> qlinear_operators();
std::span<const Operator> quantisation_operators();
std::span<const Operator> random_operators();
std::span<const Operator> rearrangement_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> region_operators();
std::span<const Operator> resampling_operators();
std::span<const Operator> scatter_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> sorting_operators();
std::span<const Operator> window_operators();

}  // namespace baton::onnx

// The operators that the interpreter runs on the host, on real tensors. Each other file of this folder has one topic.
#pragma once

#include "graph/interpreter/frame.hpp"
#include "onnx/call.hpp"

namespace baton::onnx {

struct HostOperator {
  std::string_view name;
  /// Reads the node's attributes, when the model is loaded. The Call has no inputs. The kernel may refer to the node.
  HostFunction (*prepare)(const Call&);
};

/// Throws InvalidArgument or Unsupported, which name the node.
HostFunction host_kernel_for(const Node& node, int64_t opset);

std::span<const HostOperator> host_control_flow_operators();
std::span<const HostOperator> host_selection_operators();
std::span<const HostOperator> host_sequence_operators();
HostFunction prepare_linear_attention(const Call& call);
HostFunction prepare_non_max_suppression(const Call& call);
HostFunction prepare_adaptive_regions(const Call& call);
/// Whether the node is a form of RoiAlign that runs on the host.
bool pools_regions_on_host(const Node& node, bool is_for_cpu);

/// For an operator without attributes.
template <Data (*kernel)(HostCall&)>
HostFunction plain(const Call& /*call*/) {
  return kernel;
}

/// The only element of a tensor, which the host may have to wait for. `subject` starts an error's message.
Scalar only_element(Frame& frame, const Datum& datum, std::string_view subject);
/// The same for an integer or a boolean.
int64_t only_integer(Frame& frame, const Datum& datum, std::string_view subject);
/// A host tensor without axes.
Tensor scalar_tensor(int64_t value, DType dtype);
/// Joins one or more parts along a new axis.
Tensor stack(const Frame& frame, std::vector<Tensor> parts, int64_t axis);

}  // namespace baton::onnx

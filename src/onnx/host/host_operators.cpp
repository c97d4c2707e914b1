#include "onnx/host/host_operators.hpp"

#include <algorithm>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/importer.hpp"

namespace baton::onnx {
namespace {

constexpr auto host_layer_table = std::to_array<HostOperator>(
    {{"LinearAttention", prepare_linear_attention}, {"RoiAlign", prepare_adaptive_regions}});

}  // namespace

HostFunction host_kernel_for(const Node& node, int64_t opset) {
  HostFunction kernel;
  naming_errors_after(node, [&] {
    Builder unused;
    for (const auto group : {host_control_flow_operators(), host_selection_operators(), host_sequence_operators(),
                             std::span<const HostOperator>{host_layer_table}}) {
      const auto found = std::ranges::find(group, node.qualified_type(), &HostOperator::name);
      if (found != group.end()) kernel = found->prepare(Call{unused, node, opset, {}});
    }
    if (!kernel) fail<Unsupported>("a subgraph that needs the host, outside If, Loop, Scan and SequenceMap");
  });
  return kernel;
}

Scalar only_element(Frame& frame, const Datum& datum, std::string_view subject) {
  const Tensor& tensor = tensor_in(datum, subject);
  if (tensor.size() != 1) fail("{} is {}, but must have one element", subject, tensor.shape());
  const Tensor host = frame.on_host(tensor);
  const std::byte* const element = Internal::address(host).pointer();
  if (is_floating(host.dtype())) return load_real(host.dtype(), element);
  return load_integer(host.dtype(), element);
}

int64_t only_integer(Frame& frame, const Datum& datum, std::string_view subject) {
  const DType dtype = tensor_in(datum, subject).dtype();
  if (is_floating(dtype)) fail<InvalidType>("{} is {}, but must be an integer", subject, dtype);
  return only_element(frame, datum, subject).integer();
}

Tensor scalar_tensor(int64_t value, DType dtype) {
  Tensor tensor = Tensor::empty({}, dtype);
  store_scalar(dtype, Internal::address(tensor).pointer(), value);
  return tensor;
}

Tensor stack(const Frame& frame, std::vector<Tensor> parts, int64_t axis) {
  for (Tensor& part : parts) part = part.unsqueeze(axis);
  return frame.concat(parts, axis);
}

}  // namespace baton::onnx

#include "routing/op_call.hpp"

#include "core/text.hpp"
#include "runtime/inside.hpp"

namespace baton {

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing the bytes would cost more than the whole lookup.
CallKey::CallKey(const OpCall& call, int64_t extra) {
  if (call.policy.size() > longest_policy) fail<Unsupported>("{}: no route {}", call.name, in_quotes(call.policy));
  if (call.inputs.size() > max_op_inputs || call.attributes.size() > longest_attributes) {
    fail<Unsupported>("{}: takes at most {} tensors, but got {}", call.name, max_op_inputs, call.inputs.size());
  }
  add(reinterpret_cast<std::intptr_t>(call.lower_with));
  add(reinterpret_cast<std::intptr_t>(call.name.data()));
  add(extra);
  add((std::ssize(call.inputs) << 8) | static_cast<int64_t>(call.tuning) | (call.out == nullptr ? 0 : 0x80));
  add(call.attributes.data(), call.attributes.size());
  for (const Tensor* input : call.inputs) add(*input);
  if (call.out != nullptr) add(*call.out);
  if (!call.policy.empty()) add(call.policy.data(), call.policy.size());
}

void CallKey::add(const Tensor& tensor) {
  add((tensor.rank() << 16) | (alignment_of(Inside::address(tensor)) << 8) | static_cast<int>(tensor.dtype()));
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    add(tensor.shape()[axis]);
    add(tensor.strides()[axis]);
  }
}

}  // namespace baton

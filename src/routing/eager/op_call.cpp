#include "routing/eager/op_call.hpp"

#include <algorithm>
#include <cstring>

#include "core/text.hpp"
#include "runtime/internal.hpp"

namespace baton {

Lowered OpCall::lower_on(Operand (*describe)(const Tensor&)) const {
  std::vector<Operand> operands;
  for (const Tensor* input : inputs) operands.push_back(describe(*input));
  Lowered lowered = lower(operands);
  if (out != nullptr) lowered.write_into(name, describe(*out));
  return lowered;
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing the bytes would cost more than the whole lookup.
CallKey::CallKey(const OpCall& call, int64_t extra) {
  if (call.policy.size() > longest_policy) fail<Unsupported>("{}: no route {}", call.name, in_quotes(call.policy));
  if (call.inputs.size() > max_op_inputs)
    fail<Unsupported>("{}: takes at most {} tensors, but got {}", call.name, max_op_inputs, call.inputs.size());
  // `end` is a local because a store through char* may alias a member, which would then be reloaded each time.
  char* end = bytes_.data();
  const auto add = [&](int64_t word) { end = static_cast<char*>(std::memcpy(end, &word, sizeof word)) + sizeof word; };
  const auto add_tensor = [&](const Tensor& tensor) {
    const int rank = tensor.rank();
    add((rank << 16) | (alignment_of(Internal::address(tensor)) << 8) | static_cast<int>(tensor.dtype()));
    for (int axis = 0; axis < rank; ++axis) {
      add(tensor.shape()[axis]);
      add(tensor.strides()[axis]);
    }
  };
  add(reinterpret_cast<std::intptr_t>(call.lower_with));
  add(reinterpret_cast<std::intptr_t>(call.name.data()));
  add((extra << 16) | (std::ssize(call.inputs) << 8) | static_cast<int64_t>(call.tuning) |
      (call.out == nullptr ? 0 : 0x80));
  end = std::copy_n(reinterpret_cast<const char*>(call.attributes.data()), call.attributes.size(), end);
  for (const Tensor* input : call.inputs) add_tensor(*input);
  if (call.out != nullptr) add_tensor(*call.out);
  size_ = std::ranges::copy(call.policy, end).out - bytes_.data();
}

}  // namespace baton

// One call of an op on real tensors. It borrows everything, so that a warm call allocates nothing.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <type_traits>

#include "baton/routing.hpp"
#include "problem/lower/lowered.hpp"
#include "runtime/task_state.hpp"

namespace baton {

/// The most tensors that one op takes.
inline constexpr int max_op_inputs = max_operands - 1;

inline constexpr std::size_t longest_attributes = 512;

/// The bytes that identify an op's attributes: its member `key`, a digest, if it has one, and otherwise the whole
/// struct.
template <class Attributes>
std::span<const std::byte> key_bytes(const Attributes& op) {
  if constexpr (requires { op.key; }) {
    return std::as_bytes(std::span{op.key});
  } else {
    static_assert(std::has_unique_object_representations_v<Attributes>, "its bytes are a key, so it has no padding");
    static_assert(sizeof op <= longest_attributes);
    return std::as_bytes(std::span{&op, 1});
  }
}

/// Filled in by a launch, if `OpCall::record` points to one.
struct LaunchRecord {
  std::string route;
  bool tensor_cores = false;
  Stopwatch watch;
};

struct OpCall {
  /// `op` is one of the structs in problem/lower/. `name` has static storage.
  template <class Attributes>
  OpCall(std::string_view name, const Attributes& op, std::span<const Tensor* const> inputs,
         std::span<const Scalar> scalars = {})
      : name(name),
        attributes(key_bytes(op)),
        op(&op),
        lower_with([](const void* bytes, std::span<const Operand> operands) {
          return lower_fixed(*static_cast<const Attributes*>(bytes), operands);
        }),
        inputs(inputs),
        scalars(scalars) {}

  Lowered lower(std::span<const Operand> operands) const { return lower_with(op, operands); }
  /// Lowers the op for its inputs and `out`, with the layouts that `describe` gives them.
  Lowered lower_on(Operand (*describe)(const Tensor&)) const;

  std::string_view name;
  std::span<const std::byte> attributes;
  const void* op;
  Lowered (*lower_with)(const void*, std::span<const Operand>);
  std::span<const Tensor* const> inputs;
  std::span<const Scalar> scalars;
  const Tensor* out = nullptr;
  std::string_view policy;
  Tuning tuning = Tuning::automatic;
  const Stream* stream = nullptr;
  Explanation* explanation = nullptr;
  LaunchRecord* record = nullptr;
};

/// Everything about a call that decides its Problem and its route, as bytes.
class CallKey {
 public:
  /// `extra` is whatever else the caller's cache depends on.
  CallKey(const OpCall& call, int64_t extra);
  std::string_view text() const { return {bytes_.data(), size_}; }

 private:
  static constexpr std::size_t longest_policy = 256;
  static constexpr std::size_t tensor_bytes = (1 + (2 * max_rank)) * sizeof(int64_t);
  std::array<char, 64 + longest_policy + longest_attributes + (max_operands * tensor_bytes)> bytes_;
  std::size_t size_ = 0;
};

}  // namespace baton

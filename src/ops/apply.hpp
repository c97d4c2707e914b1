// The entry point of every op: it records a node if a tensor belongs to a graph, and otherwise runs the op eagerly.
#pragma once

#include <array>
#include <optional>

#include "routing/eager/placement.hpp"

namespace baton {

/// An op's tensors, borrowed. Those that are absent are left out.
class Inputs {
 public:
  template <class... Tensors>
  explicit Inputs(const Tensors&... tensors) {
    (add(tensors), ...);
  }
  void add(const Tensor& tensor) { tensors_.at(size_++) = &tensor; }
  void add(const std::optional<Tensor>& tensor) {
    if (tensor) add(*tensor);
  }
  std::span<const Tensor* const> list() const { return {tensors_.data(), size_}; }

 private:
  std::array<const Tensor*, max_op_inputs> tensors_;  ///< Uninitialised: zeroing would cost 5% of a warm call.
  std::size_t size_ = 0;
};

/// A tensor's shape, with a Size for each named axis.
std::vector<Size> extents_of(const Tensor& tensor);

/// Throws InvalidArgument for the options that only an eager call takes.
void check_recordable(std::string_view op, const CallOptions& options);

/// `precision` is the one that the caller named, if any.
Tensor record(const OpCall& call, Lowering lower, const CallOptions& options, std::optional<Precision> precision);

/// `op` is one of the structs in problem/lower/.
template <class Attributes>
Tensor apply(std::string_view name, const Attributes& op, const Inputs& inputs, const CallOptions& options,
             std::span<const Scalar> scalars = {}, std::optional<Precision> precision = std::nullopt) {
  OpCall call{name, op, inputs.list(), scalars};
  bool is_recorded = options.out && options.out->is_recorded();
  for (const Tensor* input : call.inputs) is_recorded |= input->is_recorded();
  if (!is_recorded) return place_and_run(call, options);
  return record(call, [op](SymOperands operands) { return op.lower(operands); }, options, precision);
}

}  // namespace baton

// Moves tensors between the host and devices.
#pragma once

#include "baton/tensor.hpp"
#include "problem/problem.hpp"

namespace baton {

/// How a tensor lies after a move: as it did, unless that would carry gaps along.
Operand moved_operand(const Tensor& tensor);
int64_t moved_bytes(const Operand& moved);
/// Uninitialised.
Tensor allocate_like(const Operand& operand, const Device& device);

/// A copy on another device. `stream`, if given, belongs to the side that is not the host. It returns finished.
Tensor moved_to(const Tensor& tensor, const Device& device, const Stream* stream = nullptr);

/// Host data as a tensor of `device`, where it lies, if the advisor would have it so. Letting go of the result waits
/// for the work on it.
std::optional<Tensor> shared_with(const Tensor& tensor, const Device& device);

/// Copies between tensors of one shape on any devices. Between two devices it returns finished.
void copy_anywhere(const Tensor& source, const Tensor& destination, const Stream* stream = nullptr);

}  // namespace baton

// The library's own view of the public handles.
#pragma once

#include "backend/queue.hpp"
#include "baton/kernel.hpp"
#include "baton/orchestrator.hpp"
#include "problem/problem.hpp"

namespace baton {

struct Internal {
  static DeviceState& state(const Device& device) { return *device.state_; }
  static Device handle(DeviceState& state) { return Device{&state}; }

  static StreamState& state(const Stream& stream) { return *stream.state_; }
  static Stream handle(std::shared_ptr<StreamState> state) { return Stream{std::move(state)}; }

  static Routers& routers(const Orchestrator& orchestrator) { return *orchestrator.routers_; }
  static const CompiledKernel& compiled(const Kernel& kernel) { return *kernel.compiled_; }
  /// A template, because Graph belongs to a higher layer and is not defined here.
  template <class Handle>
  static auto& editor(const Handle& graph) {
    return *graph.editor_;
  }

  /// Null for the caller's memory, unless it came with an owner.
  static Block* block(const Buffer& buffer) { return buffer.block_.get(); }
  static Buffer buffer_over(const Device& device, std::shared_ptr<Block> block, int64_t bytes);

  static Address address(const Buffer& buffer) { return {buffer.native_, buffer.native_offset_}; }
  /// See `Backend::position_of`.
  static int64_t position(const Buffer& buffer) { return buffer.position_; }
  static Address address(const Tensor& tensor) { return address(tensor.buffer_) + tensor.byte_offset_; }

  /// Without the public constructor's checks.
  static Tensor tensor_over(Buffer buffer, DType dtype, const Layout& layout, int64_t byte_offset = 0) {
    return {dtype, layout.shape, layout.strides, std::move(buffer), byte_offset};
  }

  /// Another view of the same buffer, whose element 0 is `offset` elements on.
  static Tensor viewed(Tensor tensor, const Layout& layout, int64_t offset) {
    tensor.shape_ = layout.shape;
    tensor.strides_ = layout.strides;
    tensor.byte_offset_ += offset * size_of(tensor.dtype_);
    return tensor;
  }

  static const GraphValue* value(const Tensor& tensor) { return tensor.value_.get(); }

  static Tensor recorded(const Device& device, DType dtype, const Layout& layout,
                         std::shared_ptr<const GraphValue> value) {
    Tensor tensor = tensor_over(Buffer{device}, dtype, layout);
    tensor.value_ = std::move(value);
    return tensor;
  }
};

inline Layout layout_of(const Tensor& tensor) { return {tensor.shape(), tensor.strides()}; }

inline int alignment_of(std::uintptr_t address) {
  address |= full_alignment;
  return static_cast<int>(address & -address);
}

inline int alignment_of(const Address& address) {
  return alignment_of(reinterpret_cast<std::uintptr_t>(address.base) + address.offset);
}

inline Operand operand_of(const Tensor& tensor) {
  return {layout_of(tensor), tensor.dtype(), alignment_of(Internal::address(tensor))};
}

/// The bytes of a layout that has no negative stride.
template <class Int>
Int bytes_of(const BasicLayout<Int>& layout, DType dtype) {
  return checked_multiply(reach_of(layout).last, size_of(dtype));
}

}  // namespace baton

// A tensor's own members. Those that may copy are in ops/tensor_ops.cpp.
#include "core/limits.hpp"
#include "core/text.hpp"
#include "runtime/block.hpp"
#include "runtime/internal.hpp"
#include "runtime/recorder.hpp"

namespace baton {

std::shared_ptr<Recorder> GraphValue::recorder() const {
  std::shared_ptr<Recorder> alive = graph.lock();
  if (!alive) fail("this tensor belongs to a graph that no longer exists");
  return alive;
}

Tensor::Tensor(Buffer buffer, DType dtype, const Dims& shape, const std::optional<Dims>& strides, int64_t byte_offset)
    : buffer_(std::move(buffer)),
      byte_offset_(byte_offset),
      shape_(shape),
      strides_(strides ? *strides : row_major(shape).strides),
      dtype_(dtype) {
  if (strides_.size() != shape.size()) fail("a tensor of shape {} can't have strides {}", shape, strides_);
  for (const int64_t stride : strides_) {
    if (stride < -limits::stride || stride > limits::stride)
      fail("strides {} are too long: the limit is {}", strides_, limits::stride);
  }
  if (element_count(shape) == 0) return;
  const Reach reach = reach_of({shape_, strides_});
  const int64_t first = checked_add(byte_offset, checked_multiply(reach.first, size_of(dtype)));
  const int64_t last = checked_add(byte_offset, checked_multiply(reach.last, size_of(dtype)));
  if (first < 0 || last > buffer_.size()) {
    fail("a {} tensor of shape {} and strides {} needs bytes {} to {}, but its memory has {} bytes ({} elements)",
         dtype, shape, strides_, first, last, buffer_.size(), buffer_.size() / size_of(dtype));
  }
  if (alignment_of(Internal::address(*this)) < size_of(dtype)) {
    fail("the address of a {} tensor must be a multiple of {}", dtype, size_of(dtype));
  }
}

Tensor Tensor::empty(const Dims& shape, DType dtype, const Device& device) {
  const Layout layout = row_major(shape);
  return Internal::tensor_over(Buffer{device, bytes_of(layout, dtype)}, dtype, layout);
}

int64_t Tensor::size() const { return element_count(shape_); }

bool Tensor::is_contiguous() const { return is_row_major(layout_of(*this)); }

Tensor Tensor::read_only() const {
  Tensor tensor = *this;
  tensor.is_read_only_ = true;
  return tensor;
}

void* Tensor::host_data(DType dtype, bool writes) const {
  if (is_recorded()) fail("data: a graph's tensor has no data. Make it an output, and run the graph");
  if (dtype != dtype_) fail<InvalidType>("data: the tensor is {}, not {}", dtype_, dtype);
  if (writes && is_read_only_) fail("data: the tensor is read-only. Ask for const elements");
  if (buffer_.host() == nullptr && buffer_.size() > 0) {
    fail("data: the tensor is on {}, where the host can't see it. Move it with to()", device());
  }
  if (Block* block = Internal::block(buffer_)) block->wait_until_idle();
  return buffer_.host() + byte_offset_;
}

}  // namespace baton

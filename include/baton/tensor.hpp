// Tensors: strided views of buffers.
#pragma once

#include <optional>
#include <ranges>
#include <vector>

#include "baton/buffer.hpp"
#include "baton/dims.hpp"
#include "baton/scalar.hpp"
#include "baton/size.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// A dtype, a shape and strides over a buffer. Copies and views share the buffer. Strides count elements, and may be
/// zero or negative. A graph's tensors have no data: ops and views on them are recorded in that graph.
class Tensor {
 public:
  /// A view of `buffer`, with element 0 at `byte_offset`. Without strides it is row-major. Throws InvalidArgument if it
  /// reaches outside the buffer, or is not aligned to its elements.
  Tensor(Buffer buffer, DType dtype, const Dims& shape, const std::optional<Dims>& strides = std::nullopt,
         std::int64_t byte_offset = 0);

  /// New row-major tensors.
  static Tensor empty(const Dims& shape, DType dtype, const Device& device = Device::cpu());
  static Tensor full(const Dims& shape, Scalar value, DType dtype, const Device& device = Device::cpu());

  DType dtype() const { return dtype_; }
  /// In a graph's tensor, an extent that depends on a named axis shows as -1. `extent` gives a Size that stands for it.
  const Dims& shape() const { return shape_; }
  Size extent(std::int64_t axis) const;
  const Dims& strides() const { return strides_; }
  int rank() const { return shape_.size(); }
  std::int64_t size() const;
  const Device& device() const { return buffer_.device(); }
  const Buffer& buffer() const { return buffer_; }
  std::int64_t byte_offset() const { return byte_offset_; }
  bool is_contiguous() const;  ///< Row-major, without gaps.
  bool is_read_only() const { return is_read_only_; }
  bool is_recorded() const { return value_ != nullptr; }  ///< It belongs to a graph.

  /// Views. Negative axes count from the end, and one extent of `reshape` may be -1. `reshape` copies where the strides
  /// allow no view. `slice` follows Python: the ends are clamped, and the step may be negative.
  Tensor reshape(const Dims& shape) const;
  Tensor reshape(std::span<const Size> shape) const;
  Tensor reshape(std::initializer_list<Size> shape) const { return reshape(std::span{shape.begin(), shape.size()}); }
  Tensor permute(const Dims& axes) const;
  Tensor transpose(std::int64_t first = -2, std::int64_t second = -1) const;
  Tensor slice(std::int64_t axis, const std::optional<Size>& start, const std::optional<Size>& stop,
               std::int64_t step = 1) const;
  Tensor select(std::int64_t axis, const Size& index) const;  ///< The result lacks that axis.
  Tensor unsqueeze(std::int64_t axis) const;                  ///< With a new axis of extent 1.
  Tensor broadcast_to(const Dims& shape) const;
  Tensor broadcast_to(std::span<const Size> shape) const;
  Tensor broadcast_to(std::initializer_list<Size> shape) const {
    return broadcast_to(std::span{shape.begin(), shape.size()});
  }
  Tensor read_only() const;

  /// Each gives this tensor itself if it already fits, and else a copy. A copy to the host has completed when the call
  /// returns.
  Tensor contiguous() const;
  Tensor to(DType dtype) const;
  Tensor to(const Device& device) const;

  /// Element 0 in host memory. It waits for Baton's queued work on the buffer. Throws InvalidType if `T` is not the
  /// dtype's, and InvalidArgument if the host can't see the data, or `T` is not const and the tensor is read-only.
  template <class T>
  T* data() const {
    return static_cast<T*>(host_data(dtype_of<T>(), !std::is_const_v<T>));
  }

  /// The elements in row-major order, cast to `T`, from any device.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor host = to(Device::cpu()).to(dtype_of<T>()).contiguous();
    const T* first = host.data<const T>();
    return {first, first + host.size()};
  }

 private:
  friend Internal;
  Tensor(DType dtype, const Dims& shape, const Dims& strides, Buffer&& buffer, std::int64_t byte_offset)
      : buffer_(std::move(buffer)), byte_offset_(byte_offset), shape_(shape), strides_(strides), dtype_(dtype) {}
  void* host_data(DType dtype, bool writes) const;

  Buffer buffer_;
  std::int64_t byte_offset_ = 0;
  Dims shape_;
  Dims strides_;
  DType dtype_ = DType::f32;
  bool is_read_only_ = false;
  std::shared_ptr<const GraphValue> value_;
};

/// An i64 tensor without axes that holds `size` in each run of its graph. Throws InvalidArgument if `size` is fixed.
Tensor to_tensor(const Size& size);

/// A row-major tensor over the caller's host memory, such as a vector or a span, which must outlive it. It is read-only
/// if the elements are const. Throws InvalidArgument if there are too few.
template <std::ranges::contiguous_range Elements>
  requires std::ranges::borrowed_range<Elements>
Tensor view(Elements&& elements, const Dims& shape) {
  using Element = std::remove_reference_t<std::ranges::range_reference_t<Elements>>;
  auto* first = const_cast<std::remove_const_t<Element>*>(std::ranges::data(elements));
  const auto bytes = static_cast<std::int64_t>(std::ranges::size(elements) * sizeof(Element));
  Tensor tensor{Buffer::wrap(Device::cpu(), first, bytes), dtype_of<Element>(), shape};
  if constexpr (std::is_const_v<Element>) return tensor.read_only();
  return tensor;
}

}  // namespace baton
#pragma GCC visibility pop

// The members of Tensor that may record a node or run an op.
#include "baton/ops.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "ops/apply.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/narrow_scalars.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/internal.hpp"
#include "runtime/recorder.hpp"
#include "runtime/size_formula.hpp"

namespace baton {
namespace {

Tensor view_now(const Tensor& base, const View& view) {
  if (const std::optional<Viewed> viewed = view({base.shape(), base.strides()}))
    return Internal::viewed(base, {pinned(viewed->layout.shape), pinned(viewed->layout.strides)},
                            viewed->offset.pinned());
  const lower::Convert to_row_major{.dtype = base.dtype(), .to_row_major = true};
  return view_now(apply("copy", to_row_major, Inputs{base}, {}), view);
}

/// The graph that `size` belongs to, or null if it is fixed.
std::shared_ptr<Recorder> recorder_of(const Size& size) {
  std::vector<Tensor> tensors;
  list_tensors(size, tensors);
  return tensors.empty() ? nullptr : Internal::value(tensors.front())->recorder();
}

/// The view is recorded if the tensor or one of the sizes belongs to a graph.
Tensor take_view(std::string_view name, const Tensor& base, std::span<const Size> sizes, const ViewFromSizes& view) {
  if (base.is_recorded()) return Internal::value(base)->recorder()->record_view(name, base, sizes, view);
  SymDims numbers;
  for (const Size& size : sizes) {
    if (!size.fixed()) return recorder_of(size)->record_view(name, base, sizes, view);
    numbers.push_back(*size.fixed());
  }
  return view_now(base, view(numbers));
}

Tensor take_view(std::string_view name, const Tensor& base, const View& view) {
  if (!base.is_recorded()) return view_now(base, view);
  return take_view(name, base, {}, [view](const SymDims& /*sizes*/) { return view; });
}

}  // namespace

Tensor Tensor::full(const Dims& shape, Scalar value, DType dtype, const Device& device) {
  NarrowScalars::require_fit("full", value, dtype);
  const Tensor element = empty({}, dtype);
  store_scalar(dtype, element.buffer().host(), value);
  Tensor tensor = empty(shape, dtype, device);
  copy(element.to(device), tensor);
  return tensor;
}

Tensor Tensor::reshape(const Dims& shape) const { return take_view("reshape", *this, views::reshape(shape)); }

Tensor Tensor::reshape(std::span<const Size> shape) const { return take_view("reshape", *this, shape, views::reshape); }

Tensor Tensor::permute(const Dims& axes) const { return take_view("permute", *this, views::permute(axes)); }

Tensor Tensor::transpose(int64_t first, int64_t second) const {
  return take_view("transpose", *this, views::transpose(first, second));
}

Tensor Tensor::slice(int64_t axis, const std::optional<Size>& start, const std::optional<Size>& stop,
                     int64_t step) const {
  const auto view = [=, has_start = start.has_value(), has_stop = stop.has_value()](const SymDims& ends) {
    return views::slice(axis, has_start ? std::optional{ends[0]} : std::nullopt,
                        has_stop ? std::optional{ends[1]} : std::nullopt, step);
  };
  return take_view("slice", *this, std::array{start.value_or(0), stop.value_or(0)}, view);
}

Tensor Tensor::select(int64_t axis, const Size& index) const {
  return take_view("select", *this, {&index, 1}, [axis](const SymDims& at) { return views::select(axis, at[0]); });
}

Tensor Tensor::unsqueeze(int64_t axis) const { return take_view("unsqueeze", *this, views::unsqueeze(axis)); }

Tensor Tensor::broadcast_to(const Dims& shape) const {
  return take_view("broadcast_to", *this, views::broadcast_to(shape));
}

Tensor Tensor::broadcast_to(std::span<const Size> shape) const {
  return take_view("broadcast_to", *this, shape, views::broadcast_to);
}

Tensor to_tensor(const Size& size) {
  if (size.fixed()) fail("to_tensor: the size is the number {}, which belongs to no graph", *size.fixed());
  return recorder_of(size)->record_size(size);
}

Tensor Tensor::contiguous() const { return take_view("contiguous", *this, views::contiguous()); }

Tensor Tensor::to(DType dtype) const { return dtype == dtype_ ? *this : cast(*this, dtype); }

Tensor Tensor::to(const Device& device) const {
  if (is_recorded()) fail("to: a graph's tensor has no data to move. Make it an output, and run the graph");
  return device == this->device() ? *this : moved_to(*this, device);
}

}  // namespace baton

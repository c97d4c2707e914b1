// The members of Tensor that may record a node or run an op.
#include "baton/ops.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "ops/apply.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/narrow_scalars.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/inside.hpp"
#include "runtime/recorder.hpp"

namespace baton {
namespace {

Tensor take_view(std::string_view name, const Tensor& base, const View& view) {
  if (base.is_recorded()) return Inside::value(base)->recorder()->record_view(name, base, view);
  if (const std::optional<Viewed> viewed = view(layout_of(base))) {
    return Inside::viewed(base, viewed->layout, viewed->offset);
  }
  const lower::Convert to_row_major{.dtype = base.dtype(), .to_row_major = true};
  return take_view(name, apply("copy", to_row_major, Inputs{base}, {}), view);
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

Tensor Tensor::permute(const Dims& axes) const { return take_view("permute", *this, views::permute(axes)); }

Tensor Tensor::transpose(int64_t first, int64_t second) const {
  return take_view("transpose", *this, views::transpose(first, second));
}

Tensor Tensor::slice(int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop, int64_t step) const {
  return take_view("slice", *this, views::slice(axis, start, stop, step));
}

Tensor Tensor::select(int64_t axis, int64_t index) const {
  return take_view("select", *this, views::select(axis, index));
}

Tensor Tensor::unsqueeze(int64_t axis) const { return take_view("unsqueeze", *this, views::unsqueeze(axis)); }

Tensor Tensor::broadcast_to(const Dims& shape) const {
  return take_view("broadcast_to", *this, views::broadcast_to(shape));
}

Tensor Tensor::contiguous() const { return take_view("contiguous", *this, views::contiguous()); }

Tensor Tensor::to(DType dtype) const { return dtype == dtype_ ? *this : cast(*this, dtype); }

Tensor Tensor::to(const Device& device) const {
  if (is_recorded()) fail("to: a graph's tensor has no data to move. Make it an output, and run the graph");
  return device == this->device() ? *this : moved_to(*this, device);
}

}  // namespace baton

#include "runtime/views.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "problem/lower/lowered.hpp"

namespace baton::views {
namespace {

SymDims resolved(const SymDims& shape, const SymDims& from) {
  SymDims full = shape;
  auto* const unknown = std::ranges::find(full, SymInt{-1});
  if (unknown != full.end()) *unknown = 1;
  const SymInt count = element_count(from);
  const bool is_valid = std::ranges::all_of(full, [](SymInt extent) { return extent >= 0; });
  if (is_valid && unknown != full.end()) {
    if (element_count(full) == 0) fail("reshape: the -1 in {} could be any size", shape);
    *unknown = count / element_count(full);
  }
  if (!is_valid || element_count(full) != count)
    fail("reshape: {} has {} elements, which don't fit {}", from, count, shape);
  return full;
}

}  // namespace

View reshape(const SymDims& shape) {
  return [shape](const SymLayout& layout) -> std::optional<Viewed> {
    if (const std::optional<SymLayout> result = reshaped(layout, resolved(shape, layout.shape))) return Viewed{*result};
    return std::nullopt;
  };
}

View permute(const Dims& axes) {
  return [axes](const SymLayout& layout) {
    Dims order = axes;
    for (int64_t& axis : order) axis = checked_axis("permute", axis, layout.shape);
    if (!std::ranges::is_permutation(order, identity_axes(layout.rank()))) {
      fail("permute: {} must name each axis of {} once", axes, layout.shape);
    }
    return Viewed{permuted(layout, order)};
  };
}

View transpose(int64_t first, int64_t second) {
  return [=](const SymLayout& layout) {
    Dims order = identity_axes(layout.rank());
    std::swap(order[checked_axis("transpose", first, layout.shape)],
              order[checked_axis("transpose", second, layout.shape)]);
    return Viewed{permuted(layout, order)};
  };
}

View slice(int64_t axis, std::optional<SymInt> start, std::optional<SymInt> stop, int64_t step) {
  if (step == 0) fail("slice: the step can't be 0");
  return [=](SymLayout layout) {
    const int along = checked_axis("slice", axis, layout.shape);
    const SymInt extent = layout.shape[along];
    const SymInt lowest = step > 0 ? 0 : -1;
    const SymInt highest = lowest + extent;
    const auto clamped = [&](SymInt at) {
      if (at < -limits::elements) return lowest;
      return at < 0 ? std::max(at + extent, lowest) : std::min(at, highest);
    };
    const SymInt first = start ? clamped(*start) : (step > 0 ? lowest : highest);
    const SymInt last = stop ? clamped(*stop) : (step > 0 ? highest : lowest);

    // A step beyond the extent picks the same one element, and could overflow a stride.
    const int64_t longest = extent.fixed().value_or(limits::elements) + 1;
    const int64_t stride = std::clamp(step, -longest, longest);
    const SymInt count = ceil_div(std::max<SymInt>(step > 0 ? last - first : first - last, 0), std::abs(stride));
    layout.shape[along] = count;
    const SymInt offset = is_zero(element_count(layout.shape)) ? 0 : first * layout.strides[along];
    const bool is_single = std::abs(stride) == longest || is_one(count) || is_zero(count);
    if (!is_single) layout.strides[along] *= stride;
    return Viewed{layout, offset};
  };
}

View select(int64_t axis, SymInt index) {
  return [=](SymLayout layout) {
    const int along = checked_axis("select", axis, layout.shape);
    const SymInt extent = layout.shape[along];
    if (index < -extent || index >= extent)
      fail("select: index {} is out of range for axis {} of {}", index, axis, layout.shape);
    const SymInt offset =
        is_zero(element_count(layout.shape)) ? 0 : (index < 0 ? index + extent : index) * layout.strides[along];
    layout.shape.erase(along);
    layout.strides.erase(along);
    return Viewed{layout, offset};
  };
}

View unsqueeze(int64_t axis) {
  return [=](SymLayout layout) {
    if (axis < -layout.rank() - 1 || axis > layout.rank())
      fail("unsqueeze: axis {} is out of range for shape {}", axis, layout.shape);
    const auto along = static_cast<int>(axis < 0 ? axis + layout.rank() + 1 : axis);
    layout.shape.insert(along, 1);
    layout.strides.insert(along, 0);
    return Viewed{layout};
  };
}

View broadcast_to(const SymDims& shape) {
  element_count(shape);
  return [shape](const SymLayout& layout) {
    const std::optional<SymLayout> result = baton::broadcast_to(layout, shape);
    if (!result) fail("broadcast_to: {} does not broadcast to {}", layout.shape, shape);
    return Viewed{*result};
  };
}

View contiguous() {
  return [](const SymLayout& layout) {
    return is_row_major(layout) ? std::optional{Viewed{row_major(layout.shape)}} : std::nullopt;
  };
}

}  // namespace baton::views

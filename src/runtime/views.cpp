#include "runtime/views.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/lower/lowered.hpp"

namespace baton::views {
namespace {

Dims resolved(const Dims& shape, const Dims& from) {
  Dims full = shape;
  auto* const unknown = std::ranges::find(full, -1);
  if (unknown != full.end()) *unknown = 1;
  const int64_t count = element_count(from);
  const bool is_valid = std::ranges::all_of(full, [](int64_t extent) { return extent >= 0; });
  if (is_valid && unknown != full.end()) {
    if (element_count(full) == 0) fail("reshape: the -1 in {} could be any size", shape);
    *unknown = count / element_count(full);
  }
  if (!is_valid || element_count(full) != count)
    fail("reshape: {} has {} elements, which don't fit {}", from, count, shape);
  return full;
}

}  // namespace

View reshape(const Dims& shape) {
  return [shape](const Layout& layout) -> std::optional<Viewed> {
    if (const std::optional<Layout> result = reshaped(layout, resolved(shape, layout.shape))) return Viewed{*result};
    return std::nullopt;
  };
}

View permute(const Dims& axes) {
  return [axes](const Layout& layout) {
    Dims order = axes;
    for (int64_t& axis : order) axis = checked_axis("permute", axis, layout.shape);
    if (!std::ranges::is_permutation(order, identity_axes(layout.rank()))) {
      fail("permute: {} must name each axis of {} once", axes, layout.shape);
    }
    return Viewed{permuted(layout, order)};
  };
}

View transpose(int64_t first, int64_t second) {
  return [=](const Layout& layout) {
    Dims order = identity_axes(layout.rank());
    std::swap(order[checked_axis("transpose", first, layout.shape)],
              order[checked_axis("transpose", second, layout.shape)]);
    return Viewed{permuted(layout, order)};
  };
}

View slice(int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop, int64_t step) {
  if (step == 0) fail("slice: the step can't be 0");
  return [=](Layout layout) {
    const int along = checked_axis("slice", axis, layout.shape);
    const int64_t extent = layout.shape[along];
    const int64_t lowest = step > 0 ? 0 : -1;
    const int64_t highest = lowest + extent;
    const auto clamped = [&](int64_t at) { return std::clamp(at < 0 ? at + extent : at, lowest, highest); };
    const int64_t first = start ? clamped(*start) : (step > 0 ? lowest : highest);
    const int64_t last = stop ? clamped(*stop) : (step > 0 ? highest : lowest);

    // A longer step picks the same one element, and could overflow a stride.
    const int64_t stride = std::clamp(step, -extent - 1, extent + 1);
    const int64_t count = ceil_div(std::max<int64_t>(step > 0 ? last - first : first - last, 0), std::abs(stride));
    layout.shape[along] = count;
    const int64_t offset = element_count(layout.shape) == 0 ? 0 : first * layout.strides[along];
    if (count > 1) layout.strides[along] *= stride;
    return Viewed{layout, offset};
  };
}

View select(int64_t axis, int64_t index) {
  return [=](Layout layout) {
    const int along = checked_axis("select", axis, layout.shape);
    const int64_t extent = layout.shape[along];
    if (index < -extent || index >= extent)
      fail("select: index {} is out of range for axis {} of {}", index, axis, layout.shape);
    const int64_t offset =
        element_count(layout.shape) == 0 ? 0 : (index < 0 ? index + extent : index) * layout.strides[along];
    layout.shape.erase(along);
    layout.strides.erase(along);
    return Viewed{layout, offset};
  };
}

View unsqueeze(int64_t axis) {
  return [=](Layout layout) {
    if (axis < -layout.rank() - 1 || axis > layout.rank())
      fail("unsqueeze: axis {} is out of range for shape {}", axis, layout.shape);
    const auto along = static_cast<int>(axis < 0 ? axis + layout.rank() + 1 : axis);
    layout.shape.insert(along, 1);
    layout.strides.insert(along, 0);
    return Viewed{layout};
  };
}

View broadcast_to(const Dims& shape) {
  element_count(shape);
  return [shape](const Layout& layout) {
    const std::optional<Layout> result = baton::broadcast_to(layout, shape);
    if (!result) fail("broadcast_to: {} does not broadcast to {}", layout.shape, shape);
    return Viewed{*result};
  };
}

View contiguous() {
  return [](const Layout& layout) {
    return is_row_major(layout) ? std::optional{Viewed{row_major(layout.shape)}} : std::nullopt;
  };
}

}  // namespace baton::views

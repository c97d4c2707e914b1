#include "core/layout.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace baton {

int64_t element_count(const Dims& shape) {
  // Zeros are passed over, so that a shape is valid whatever the order of its axes.
  int64_t count = 1;
  bool is_empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("shape {} has a negative extent", shape);
    is_empty |= extent == 0;
    if (extent != 0 && (__builtin_mul_overflow(count, extent, &count) || count > limits::elements))
      fail("shape {} has too many elements: the limit is {}", shape, limits::elements);
  }
  return is_empty ? 0 : count;
}

Dims identity_axes(int rank) {
  Dims axes = Dims::filled(rank, 0);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims permuted(const Dims& values, const Dims& axes) {
  Dims result = axes;
  for (int64_t& axis : result) axis = values[static_cast<int>(axis)];
  return result;
}

Layout permuted(const Layout& layout, const Dims& axes) {
  return {permuted(layout.shape, axes), permuted(layout.strides, axes)};
}

Dims inverted(const Dims& axes) {
  Dims inverse = axes;
  for (int axis = 0; axis < axes.size(); ++axis) inverse[static_cast<int>(axes[axis])] = axis;
  return inverse;
}

Layout row_major(const Dims& shape) {
  element_count(shape);
  Layout layout{shape, shape};
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return layout;
}

Layout dense_in_order(const Dims& shape, const Dims& order) {
  return permuted(row_major(permuted(shape, order)), inverted(order));
}

Dims memory_order(const Layout& layout) {
  Dims order = identity_axes(layout.rank());
  Dims places;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] != 1 && layout.strides[axis] != 0) places.push_back(axis);
  }
  Dims sorted = places;
  std::ranges::sort(sorted, {}, [&](int64_t axis) { return std::pair{-std::abs(layout.strides[axis]), axis}; });
  for (int place = 0; place < places.size(); ++place) order[places[place]] = sorted[place];
  return order;
}

bool same_elements(const Layout& left, const Layout& right) {
  if (left.shape != right.shape) return false;
  for (int axis = 0; axis < left.rank(); ++axis) {
    if (left.shape[axis] != 1 && left.strides[axis] != right.strides[axis]) return element_count(left.shape) == 0;
  }
  return true;
}

bool is_row_major(const Layout& layout) { return same_elements(layout, row_major(layout.shape)); }

bool is_dense(const Layout& layout) { return is_row_major(permuted(layout, memory_order(layout))); }

bool may_overlap_itself(const Layout& layout) {
  if (element_count(layout.shape) == 0) return false;
  const Layout sorted = permuted(layout, memory_order(layout));
  int64_t covered = 1;
  for (int axis = sorted.rank() - 1; axis >= 0; --axis) {
    if (sorted.shape[axis] == 1) continue;
    if (std::abs(sorted.strides[axis]) < covered) return true;
    covered += (sorted.shape[axis] - 1) * std::abs(sorted.strides[axis]);
  }
  return false;
}

Reach reach_of(const Layout& layout) {
  Reach reach{0, 1};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 0) return {};
    int64_t& end = layout.strides[axis] < 0 ? reach.first : reach.last;
    end = checked_add(end, checked_multiply(layout.shape[axis] - 1, layout.strides[axis]));
  }
  return reach;
}

std::optional<Dims> broadcast_shapes(const Dims& left, const Dims& right) {
  if (left.size() < right.size()) return broadcast_shapes(right, left);
  Dims shape = left;
  for (int axis = 0; axis < right.size(); ++axis) {
    int64_t& extent = shape[left.size() - right.size() + axis];
    if (extent == 1) extent = right[axis];
    if (right[axis] != 1 && right[axis] != extent) return std::nullopt;
  }
  return shape;
}

std::optional<Layout> broadcast_to(const Layout& layout, const Dims& shape) {
  const int added = shape.size() - layout.rank();
  if (added < 0) return std::nullopt;
  Layout result{shape, Dims::filled(shape.size(), 0)};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == shape[added + axis]) {
      result.strides[added + axis] = layout.strides[axis];
    } else if (layout.shape[axis] != 1) {
      return std::nullopt;
    }
  }
  return result;
}

std::optional<Layout> reshaped(const Layout& layout, const Dims& shape) {
  Layout result = row_major(shape);
  if (element_count(shape) == 0) return result;

  // From the innermost axis out, each new axis takes its extent from a run of old axes that step evenly.
  int old_axis = layout.rank();
  int64_t run_extent = 1;
  int64_t run_stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    while (run_extent % shape[axis] != 0) {
      if (layout.shape[--old_axis] == 1) continue;
      if (run_extent == 1) run_stride = layout.strides[old_axis];
      if (layout.strides[old_axis] != run_stride * run_extent) return std::nullopt;
      run_extent *= layout.shape[old_axis];
    }
    result.strides[axis] = run_stride;
    run_stride *= shape[axis];
    run_extent /= shape[axis];
  }
  return result;
}

}  // namespace baton

#include "core/layout.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/limits.hpp"
#include "core/symbolic/sym_int.hpp"
#include "core/text.hpp"

namespace baton {
namespace {

/// Multiplies `count` by `extent`, and returns whether it stays within the limit.
bool grows_within_limit(int64_t& count, int64_t extent) {
  return !__builtin_mul_overflow(count, extent, &count) && count <= limits::elements;
}

/// A count that depends on free axes is checked again when they are bound, so it needs no guard.
bool grows_within_limit(SymInt& count, SymInt extent) {
  if (!count.fixed() || !extent.fixed()) {
    count *= extent;
    return true;
  }
  int64_t number = count.pinned();
  const bool fits = grows_within_limit(number, extent.pinned());
  count = number;
  return fits;
}

/// The extent that two extents broadcast to. The cases that hold at every size are tested first, since they record no
/// guard.
template <class Int>
std::optional<Int> broadcast_extent(Int left, Int right) {
  if (is_one(left)) return right;
  if (is_one(right)) return left;
  if (left == right) return SymInt{right}.fixed() ? right : left;
  if (right == 1) return left;
  return left == 1 ? std::optional{right} : std::nullopt;
}

}  // namespace

Dims identity_axes(int rank) {
  Dims axes = Dims::filled(rank, 0);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims inverted(const Dims& axes) {
  Dims inverse = axes;
  for (int axis = 0; axis < axes.size(); ++axis) inverse[static_cast<int>(axes[axis])] = axis;
  return inverse;
}

template <class Int>
Int element_count(const BasicDims<Int>& shape) {
  // Zero extents are skipped, so that whether the count overflows does not depend on the order of the axes.
  Int count = 1;
  bool is_empty = false;
  for (const Int extent : shape) {
    if (extent < 0) fail("shape {} has a negative extent", shape);
    if (extent == 0) {
      is_empty = true;
    } else if (!grows_within_limit(count, extent)) {
      fail("shape {} has too many elements: the limit is {}", shape, limits::elements);
    }
  }
  return is_empty ? 0 : count;
}

template <class Int>
BasicDims<Int> permuted(const BasicDims<Int>& values, const Dims& axes) {
  BasicDims<Int> result;
  for (const int64_t axis : axes) result.push_back(values[static_cast<int>(axis)]);
  return result;
}

template <class Int>
BasicLayout<Int> permuted(const BasicLayout<Int>& layout, const Dims& axes) {
  return {permuted(layout.shape, axes), permuted(layout.strides, axes)};
}

template <class Int>
BasicLayout<Int> row_major(const BasicDims<Int>& shape) {
  element_count(shape);
  BasicLayout<Int> layout{shape, shape};
  Int stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    if (shape[axis] != 0) stride *= shape[axis];
  }
  return layout;
}

template <class Int>
BasicLayout<Int> dense_in_order(const BasicDims<Int>& shape, const Dims& order) {
  return permuted(row_major(permuted(shape, order)), inverted(order));
}

template <class Int>
Dims memory_order(const BasicLayout<Int>& layout) {
  Dims order = identity_axes(layout.rank());
  Dims places;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (!is_one(layout.shape[axis]) && !is_zero(layout.strides[axis])) places.push_back(axis);
  }
  Dims sorted = places;
  std::ranges::sort(sorted, {},
                    [&](int64_t axis) { return std::pair{-std::abs(typical(layout.strides[axis])), axis}; });
  for (int place = 0; place < places.size(); ++place) order[places[place]] = sorted[place];
  return order;
}

template <class Int>
bool same_elements(const BasicLayout<Int>& left, const BasicLayout<Int>& right) {
  if (!known_equal(left.shape, right.shape)) return false;
  for (int axis = 0; axis < left.rank(); ++axis) {
    if (!is_one(left.shape[axis]) && !known_equal(left.strides[axis], right.strides[axis]))
      return is_zero(element_count(left.shape));
  }
  return true;
}

template <class Int>
bool is_row_major(const BasicLayout<Int>& layout) {
  return same_elements(layout, row_major(layout.shape));
}

template <class Int>
bool is_dense(const BasicLayout<Int>& layout) {
  return is_row_major(permuted(layout, memory_order(layout)));
}

template <class Int>
bool may_overlap_itself(const BasicLayout<Int>& layout) {
  if (is_zero(element_count(layout.shape))) return false;
  const BasicLayout<Int> sorted = permuted(layout, memory_order(layout));
  Int covered = 1;
  for (int axis = sorted.rank() - 1; axis >= 0; --axis) {
    if (is_one(sorted.shape[axis])) continue;
    const Int stride = sorted.strides[axis] < 0 ? -sorted.strides[axis] : sorted.strides[axis];
    if (stride < covered && sorted.shape[axis] != 1) return true;
    covered += (sorted.shape[axis] - 1) * stride;
  }
  return false;
}

template <class Int>
BasicReach<Int> reach_of(const BasicLayout<Int>& layout) {
  BasicReach<Int> reach{0, 1};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 0) return {};
    Int& end = layout.strides[axis] < 0 ? reach.first : reach.last;
    end = checked_add(end, checked_multiply(layout.shape[axis] - 1, layout.strides[axis]));
  }
  return reach;
}

template <class Int>
std::optional<BasicDims<Int>> broadcast_shapes(const BasicDims<Int>& left, const BasicDims<Int>& right) {
  if (left.size() < right.size()) return broadcast_shapes(right, left);
  BasicDims<Int> shape = left;
  for (int axis = 0; axis < right.size(); ++axis) {
    Int& extent = shape[left.size() - right.size() + axis];
    const std::optional<Int> both = broadcast_extent(extent, right[axis]);
    if (!both) return std::nullopt;
    extent = *both;
  }
  return shape;
}

template <class Int>
std::optional<BasicLayout<Int>> broadcast_to(const BasicLayout<Int>& layout, const BasicDims<Int>& shape) {
  const int added = shape.size() - layout.rank();
  if (added < 0) return std::nullopt;
  BasicLayout<Int> result{shape, BasicDims<Int>::filled(shape.size(), 0)};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const Int from = layout.shape[axis];
    const Int to = shape[added + axis];
    if (is_one(from) ? is_one(to) : from == to) {
      result.strides[added + axis] = layout.strides[axis];
    } else if (from != 1) {
      return std::nullopt;
    }
  }
  return result;
}

template <class Int>
std::optional<BasicLayout<Int>> reshaped(const BasicLayout<Int>& layout, const BasicDims<Int>& shape) {
  BasicLayout<Int> result = row_major(shape);
  if (is_zero(element_count(shape)) || is_row_major(layout)) return result;

  // From the innermost axis out, each new axis takes its extent from a run of old axes that one stride can traverse.
  int old_axis = layout.rank();
  Int run_extent = 1;
  Int run_stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    while (!exact_quotient(run_extent, shape[axis])) {
      if (--old_axis < 0) return std::nullopt;  // Only symbolic extents can fail to divide.
      if (is_one(layout.shape[old_axis])) continue;
      if (is_one(run_extent)) run_stride = layout.strides[old_axis];
      if (!known_equal(layout.strides[old_axis], run_stride * run_extent)) return std::nullopt;
      run_extent *= layout.shape[old_axis];
    }
    result.strides[axis] = run_stride;
    run_stride *= shape[axis];
    run_extent /= shape[axis];
  }
  return result;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define BATON_INSTANTIATE(Int)                                                                           \
  template Int element_count(const BasicDims<Int>&);                                                     \
  template BasicDims<Int> permuted(const BasicDims<Int>&, const Dims&);                                  \
  template BasicLayout<Int> permuted(const BasicLayout<Int>&, const Dims&);                              \
  template BasicLayout<Int> row_major(const BasicDims<Int>&);                                            \
  template BasicLayout<Int> dense_in_order(const BasicDims<Int>&, const Dims&);                          \
  template Dims memory_order(const BasicLayout<Int>&);                                                   \
  template bool same_elements(const BasicLayout<Int>&, const BasicLayout<Int>&);                         \
  template bool is_row_major(const BasicLayout<Int>&);                                                   \
  template bool is_dense(const BasicLayout<Int>&);                                                       \
  template bool may_overlap_itself(const BasicLayout<Int>&);                                             \
  template BasicReach<Int> reach_of(const BasicLayout<Int>&);                                            \
  template std::optional<BasicDims<Int>> broadcast_shapes(const BasicDims<Int>&, const BasicDims<Int>&); \
  template std::optional<BasicLayout<Int>> broadcast_to(const BasicLayout<Int>&, const BasicDims<Int>&); \
  template std::optional<BasicLayout<Int>> reshaped(const BasicLayout<Int>&, const BasicDims<Int>&);
// NOLINTEND(bugprone-macro-parentheses)
BATON_INSTANTIATE(int64_t)
BATON_INSTANTIATE(SymInt)
#undef BATON_INSTANTIATE

}  // namespace baton

// Strided layouts, and the views that one layout gives of the same memory. `Int` is int64_t or SymInt.
#pragma once

#include <optional>

#include "baton/dims.hpp"
#include "core/arithmetic.hpp"

namespace baton {

/// Element `i` lies `sum(i[axis] * strides[axis])` elements from element 0. Strides may be zero or negative.
template <class Int>
struct BasicLayout {
  BasicDims<Int> shape;
  BasicDims<Int> strides;

  int rank() const { return shape.size(); }
  friend bool operator==(const BasicLayout&, const BasicLayout&) = default;
};
using Layout = BasicLayout<int64_t>;

/// The half-open range [first, last) of element offsets that a layout spans, relative to element 0.
template <class Int>
struct BasicReach {
  Int first = 0;
  Int last = 0;
};
using Reach = BasicReach<int64_t>;

/// 0, 1, ... `rank` - 1.
Dims identity_axes(int rank);

/// The permutation that undoes `axes`.
Dims inverted(const Dims& axes);

/// Throws InvalidArgument for a negative extent or a count that overflows.
template <class Int = int64_t>
Int element_count(const BasicDims<Int>& shape);

/// `result[i] = values[axes[i]]`.
template <class Int>
BasicDims<Int> permuted(const BasicDims<Int>& values, const Dims& axes);
template <class Int>
BasicLayout<Int> permuted(const BasicLayout<Int>& layout, const Dims& axes);

template <class Int = int64_t>
BasicLayout<Int> row_major(const BasicDims<Int>& shape);

/// A layout without gaps whose axes lie in memory in `order`, outermost first.
template <class Int = int64_t>
BasicLayout<Int> dense_in_order(const BasicDims<Int>& shape, const Dims& order);

/// The axes from the longest stride to the shortest. An axis of extent 1 or stride 0 keeps its place.
template <class Int = int64_t>
Dims memory_order(const BasicLayout<Int>& layout);

/// These three ignore the strides of axes of extent 1. For symbolic sizes, true means at every size.
template <class Int = int64_t>
bool is_row_major(const BasicLayout<Int>& layout);
template <class Int = int64_t>
bool is_dense(const BasicLayout<Int>& layout);  ///< Row-major after some permutation.
template <class Int = int64_t>
bool same_elements(const BasicLayout<Int>& left, const BasicLayout<Int>& right);

/// Whether two indices may address the same element. Conservative: interleaved axes may give true without overlapping.
template <class Int = int64_t>
bool may_overlap_itself(const BasicLayout<Int>& layout);

template <class Int = int64_t>
BasicReach<Int> reach_of(const BasicLayout<Int>& layout);

/// The shape that NumPy's broadcasting gives, or nothing if they don't match.
template <class Int>
std::optional<BasicDims<Int>> broadcast_shapes(const BasicDims<Int>& left, const BasicDims<Int>& right);
template <class Int>
std::optional<BasicLayout<Int>> broadcast_to(const BasicLayout<Int>& layout, const BasicDims<Int>& shape);

/// The same elements in row-major order under another shape of equal count, or nothing if that needs a copy.
template <class Int>
std::optional<BasicLayout<Int>> reshaped(const BasicLayout<Int>& layout, const BasicDims<Int>& shape);

/// Steps `index` to the next in row-major order. After the last it wraps to zeros and returns false.
inline bool next_index(Dims& index, const Dims& shape) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

/// The index of element number `position` in row-major order, as NumPy's `unravel_index`.
inline Dims index_at(int64_t position, const Dims& shape) {
  Dims index = shape;
  for (int axis = shape.size() - 1; axis >= 0; position /= shape[axis--]) index[axis] = position % shape[axis];
  return index;
}

inline int64_t offset_of(const Dims& index, const Dims& strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < strides.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

}  // namespace baton

// Strided layouts, and the views that one layout gives of the same memory.
#pragma once

#include <optional>

#include "baton/dims.hpp"
#include "core/arithmetic.hpp"

namespace baton {

/// Element `i` lies `sum(i[axis] * strides[axis])` elements from element 0. Strides may be zero or negative.
struct Layout {
  Dims shape;
  Dims strides;

  int rank() const { return shape.size(); }
  friend bool operator==(const Layout&, const Layout&) = default;
};

/// The elements from `first` up to, and without, `last`, counted from element 0.
struct Reach {
  int64_t first = 0;
  int64_t last = 0;
};

/// Throws InvalidArgument for a negative extent or a count that overflows.
int64_t element_count(const Dims& shape);

/// 0, 1, ... `rank` - 1.
Dims identity_axes(int rank);

/// `result[i] = values[axes[i]]`.
Dims permuted(const Dims& values, const Dims& axes);
Layout permuted(const Layout& layout, const Dims& axes);

/// The permutation that undoes `axes`.
Dims inverted(const Dims& axes);

Layout row_major(const Dims& shape);

/// A layout without gaps whose axes lie in memory in `order`, outermost first.
Layout dense_in_order(const Dims& shape, const Dims& order);

/// The axes from the longest stride to the shortest. An axis of extent 1 or stride 0 keeps its place.
Dims memory_order(const Layout& layout);

/// These ignore the strides of axes of extent 1.
bool is_row_major(const Layout& layout);
bool is_dense(const Layout& layout);  ///< Row-major after some permutation.
bool same_elements(const Layout& left, const Layout& right);

/// False if no two indices share an element. It errs toward true for interleaved axes.
bool may_overlap_itself(const Layout& layout);

Reach reach_of(const Layout& layout);

/// The shape that NumPy's broadcasting gives, or nothing if they don't match.
std::optional<Dims> broadcast_shapes(const Dims& left, const Dims& right);
std::optional<Layout> broadcast_to(const Layout& layout, const Dims& shape);

/// The same elements in row-major order under another shape of equal count, or nothing if that needs a copy.
std::optional<Layout> reshaped(const Layout& layout, const Dims& shape);

/// Steps `index` to the next in row-major order. After the last it wraps to zeros and returns false.
inline bool next_index(Dims& index, const Dims& shape) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

/// The index that is number `position` in row-major order.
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

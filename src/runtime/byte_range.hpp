// The bytes that a tensor or a buffer may touch, for finding overlap on one device.
#pragma once

#include <algorithm>
#include <map>

#include "runtime/internal.hpp"

namespace baton {

/// Half-open: `last` is one past the final byte.
struct ByteRange {
  int64_t first = 0;
  int64_t last = 0;

  bool overlaps(const ByteRange& other) const { return std::max(first, other.first) < std::min(last, other.last); }
  friend bool operator==(const ByteRange&, const ByteRange&) = default;
};

inline ByteRange range_of(int64_t origin, const Dims& shape, const Dims& strides, DType dtype) {
  const int64_t size = size_of(dtype);
  ByteRange range{origin, origin + size};
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return {};
    const int64_t length = (shape[axis] - 1) * strides[axis] * size;
    (length < 0 ? range.first : range.last) += length;
  }
  return range;
}

inline ByteRange range_of(const Tensor& tensor) {
  return range_of(Internal::position(tensor.buffer()) + tensor.byte_offset(), tensor.shape(), tensor.strides(),
                  tensor.dtype());
}

inline ByteRange range_of(const Buffer& buffer) {
  const int64_t first = Internal::position(buffer);
  return {first, first + buffer.size()};
}

/// An interval set. Ranges that touch are merged.
class ByteRanges {
 public:
  void add(ByteRange range) {
    auto next = first_by_last_.lower_bound(range.first);
    for (; next != first_by_last_.end() && next->second <= range.last; next = first_by_last_.erase(next)) {
      range = {std::min(range.first, next->second), std::max(range.last, next->first)};
    }
    if (range.first < range.last) first_by_last_.emplace(range.last, range.first);
  }

  void remove(const ByteRange& range) {
    for (auto next = first_by_last_.upper_bound(range.first);
         next != first_by_last_.end() && next->second < range.last;) {
      const ByteRange old{next->second, next->first};
      next = first_by_last_.erase(next);
      if (old.first < range.first) first_by_last_.emplace(range.first, old.first);
      if (range.last < old.last) first_by_last_.emplace(old.last, range.last);
    }
  }

  bool contains(const ByteRange& range) const {
    const auto next = first_by_last_.lower_bound(range.last);
    return next != first_by_last_.end() && next->second <= range.first;
  }

  bool overlaps(const ByteRange& range) const {
    const auto next = first_by_last_.upper_bound(range.first);
    return next != first_by_last_.end() && range.overlaps({next->second, next->first});
  }

 private:
  std::map<int64_t, int64_t> first_by_last_;
};

}  // namespace baton

// Links: inputs that a State supplies, and the outputs that replace them after a run.
//
// A decoder's output is its cache input with the new tokens appended. To append in place, the input must lie in a
// buffer with spare capacity along that axis, as in a std::vector. Only tracing finds out which outputs are appends, so
// a plan may first ask for capacity, and is made again once the run's inputs have it.
#pragma once

#include <algorithm>

#include "baton/error.hpp"
#include "baton/tensor.hpp"
#include "core/layout.hpp"

namespace baton {

/// The layout of a tensor that can grow: row-major, as if its extent along `axis` were `extent`.
struct Capacity {
  int axis = 0;
  int64_t extent = 0;
};

struct Link {
  int input = 0;
  int output = -1;  ///< -1 for an input that the state only holds.
  std::optional<Capacity> capacity;
};

/// A state's part in one run.
struct StateLinks {
  std::vector<Link> links;
  /// The run may assume that all rows of the batch are equally long, and check that afterwards. Only then can it append
  /// to a cache whose rows' lengths are data.
  bool speculates = false;

  bool takes_output(int number) const { return std::ranges::find(links, number, &Link::output) != links.end(); }
};

/// Thrown by a run that speculated and was wrong. Its results are void.
class WrongAssumption : public std::exception {};

/// Thrown by planning, with the least capacity that each of these links needs.
class NeedsCapacity : public Error {
 public:
  explicit NeedsCapacity(std::vector<Link> links) : Error("a state needs more capacity"), links(std::move(links)) {}

  std::vector<Link> links;
};

template <class Int>
BasicLayout<Int> layout_with_capacity(const BasicDims<Int>& shape, int axis, Int capacity) {
  BasicDims<Int> whole = shape;
  whole[axis] = capacity;
  return {shape, row_major(whole).strides};
}

/// Nothing unless `tensor` starts a buffer that it would fill if it grew along `axis`.
std::optional<Capacity> capacity_of(const Tensor& tensor, int axis);
/// An uninitialised tensor that has at least that capacity.
Tensor allocate_with_capacity(const Dims& shape, DType dtype, Capacity least, const Device& device);

}  // namespace baton

// Ops that make, join, split, order and index tensors. They follow PyTorch, and see ops.hpp for what all ops share.
// Wherever one takes a Size, that may be a number or depend on a graph's named axes.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "baton/elementwise.hpp"
#include "baton/ops.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// A shape, or other sizes, as `{batch, 4}` or a Dims.
class SizeList {
 public:
  SizeList(std::initializer_list<Size> sizes) : list_(sizes) {}
  SizeList(std::vector<Size> sizes) : list_(std::move(sizes)) {}
  SizeList(const Dims& sizes) : list_(sizes.begin(), sizes.end()) {}

  const std::vector<Size>& list() const { return list_; }

 private:
  std::vector<Size> list_;
};

/// A new row-major tensor of one number. If a size depends on a named axis, the tensor belongs to that graph, and
/// `device` is ignored.
Tensor full(const SizeList& shape, Scalar value, DType dtype = DType::f32, const Device& device = Device::cpu(),
            const CallOptions& call = {});
inline Tensor zeros(const SizeList& shape, DType dtype = DType::f32, const Device& device = Device::cpu()) {
  return full(shape, 0, dtype, device);
}
inline Tensor ones(const SizeList& shape, DType dtype = DType::f32, const Device& device = Device::cpu()) {
  return full(shape, 1, dtype, device);
}
/// The same with the shape of `like`, on its device or in its graph, and by default with its dtype.
Tensor full_like(const Tensor& like, Scalar value, std::optional<DType> dtype = std::nullopt,
                 const CallOptions& call = {});

/// One end of a range.
using Bound = std::variant<Size, double>;

/// `start`, `start + step` and so on, up to but without `stop`. The default dtype is i64, or f32 if one of the three is
/// a real number. A size that depends on a named axis makes it a tensor of that graph, as for `full`.
Tensor arange(const Bound& start, const Bound& stop, Scalar step = 1, std::optional<DType> dtype = std::nullopt,
              const Device& device = Device::cpu(), const CallOptions& call = {});
inline Tensor arange(const Bound& stop, std::optional<DType> dtype = std::nullopt,
                     const Device& device = Device::cpu()) {
  return arange(Size{0}, stop, 1, dtype, device);
}

/// Joins one or more tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& parts, std::int64_t axis = 0, const CallOptions& call = {});

/// Views of consecutive parts of the axis, with these sizes, which must add up to its extent.
std::vector<Tensor> split(const Tensor& input, const SizeList& sizes, std::int64_t axis = 0);
/// Views of `size` elements each, of which the last may be shorter. The axis must have a fixed extent.
std::vector<Tensor> split(const Tensor& input, std::int64_t size, std::int64_t axis = 0);
/// `split` into parts of `ceil(extent / count)`. That can give fewer than `count`, except on a named axis, where the
/// last ones are then empty.
std::vector<Tensor> chunk(const Tensor& input, std::int64_t count, std::int64_t axis = 0);

/// A reshape that merges the axes from `first` to `last`, inclusive.
Tensor flatten(const Tensor& input, std::int64_t first = 0, std::int64_t last = -1);
/// A view without those of `axes` whose extent is 1. Each must have a fixed extent.
Tensor squeeze(const Tensor& input, const Axes& axes = {});

enum class PadMode : std::uint8_t {
  constant,
  replicate,  ///< Repeats the edge.
  reflect,    ///< Mirrors about the edge, without repeating it.
  circular,
};

struct PadOptions {
  PadMode mode = PadMode::constant;
  Scalar value = 0;
};

/// `amounts` holds pairs of (before, after), starting with the last axis. A negative amount crops.
Tensor pad(const Tensor& input, const SizeList& amounts, const PadOptions& options = {}, const CallOptions& call = {});

/// Each matrix with zeros above the diagonal, and below it. A positive `diagonal` lies above the main one.
Tensor tril(const Tensor& input, const Size& diagonal = 0, const CallOptions& call = {});
Tensor triu(const Tensor& input, const Size& diagonal = 0, const CallOptions& call = {});

/// Running sums along the axis. Integers sum to i64.
Tensor cumsum(const Tensor& input, std::int64_t axis, const CallOptions& call = {});

struct Sorted {
  Tensor values;
  Tensor indices;  ///< Where each value was along the axis, as i64.
};

struct SortOptions {
  std::int64_t axis = -1;
  bool descending = false;
};

struct TopkOptions {
  std::int64_t axis = -1;
  bool largest = true;
};

/// These three are stable, and treat NaN as the greatest value. `topk` gives its elements in order. The two that give a
/// pair take no `out`.
Sorted sort(const Tensor& input, const SortOptions& options = {}, const CallOptions& call = {});
Sorted topk(const Tensor& input, const Size& k, const TopkOptions& options = {}, const CallOptions& call = {});
Tensor argsort(const Tensor& input, const SortOptions& options = {}, const CallOptions& call = {});

// The ops from here to `scatter` treat their indices as `gather` does: a negative one counts from the end, and one that
// is out of range throws InvalidArgument.

/// The rows of the matrix `weight` that the indices name.
Tensor embedding(const Tensor& indices, const Tensor& weight, const CallOptions& call = {});

/// For each index, the element at that place along the axis. The two have one rank, and their other axes broadcast.
Tensor take_along_axis(const Tensor& input, const Tensor& indices, std::int64_t axis, const CallOptions& call = {});

/// NumPy's `input[indices[0], indices[1], ...]`. The index tensors broadcast to one shape, which replaces as many
/// leading axes as there are of them.
Tensor index(const Tensor& input, const std::vector<Tensor>& indices, const CallOptions& call = {});
/// A copy of `input` with `values`, broadcast and cast, at those places. Where a place repeats, the last value wins.
Tensor index_put(const Tensor& input, const std::vector<Tensor>& indices, const Argument& values,
                 const CallOptions& call = {});

/// How `scatter` combines the values that go to one place. The input's own element is always one of them.
enum class ScatterReduce : std::uint8_t { replace, sum, prod, max, min, mean };

/// A copy of `input` in which, for axis 0, `result[indices[i][j]][j]` takes `source[i][j]`. The three have one rank,
/// and `source` may be larger than `indices`, or a number. Values apply in row-major order, so results are repeatable.
Tensor scatter(const Tensor& input, std::int64_t axis, const Tensor& indices, const Argument& source,
               ScatterReduce reduce = ScatterReduce::replace, const CallOptions& call = {});

/// A copy of `input` with `source`, broadcast and cast, in place of `input.slice(axis, start, stop, step)`. This is how
/// a graph assigns to part of a value. To change a real tensor in place, `copy` into a view of it.
Tensor slice_scatter(const Tensor& input, const Argument& source, std::int64_t axis, const std::optional<Size>& start,
                     const std::optional<Size>& stop, std::int64_t step = 1, const CallOptions& call = {});
/// The same in place of `input.select(axis, index)`.
Tensor select_scatter(const Tensor& input, const Argument& source, std::int64_t axis, const Size& index,
                      const CallOptions& call = {});

struct EinsumOptions {
  std::optional<Precision> precision;
};

/// Sums of products in Einstein's notation, such as "bhqd,bhkd->bhqk". It takes an ellipsis, repeated labels and an
/// implicit output, as NumPy does. The operands are contracted in pairs, from the left.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, const EinsumOptions& options = {},
              const CallOptions& call = {});

}  // namespace baton
#pragma GCC visibility pop

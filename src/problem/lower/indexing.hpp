// Ops that lower to a Map which computes where it reads.
#pragma once

#include "problem/lower/lowered.hpp"

namespace baton::lower {

/// No operands. Scalars: the first value and the step.
struct Arange {
  SymInt count = 0;
  DType dtype = DType::i64;
  std::array<char, 7> unused{};

  SymLowered lower(SymOperands operands) const;
};

/// A vector of one number. No operands. Scalar: that number.
struct Fill {
  SymInt count = 0;
  DType dtype = DType::f32;
  std::array<char, 7> unused{};

  SymLowered lower(SymOperands operands) const;
};

/// The first operand, with the second in place of its elements `first`, `first + step` and so on along the axis.
struct SliceScatter {
  int64_t axis = 0;
  SymInt first = 0;
  int64_t step = 1;

  SymLowered lower(SymOperands operands) const;
};

/// The result is laid out as the operand that is longest along the axis.
struct Concat {
  int64_t axis = 0;

  SymLowered lower(SymOperands operands) const;
};

/// NumPy's `take`. Operands: the data and the indices. In all three gathers, a negative index counts from the end.
struct Gather {
  int64_t axis = 0;

  SymLowered lower(SymOperands operands) const;
};

/// NumPy's `take_along_axis`, without broadcasting. Operands: the data and the indices.
struct GatherElements {
  int64_t axis = 0;

  SymLowered lower(SymOperands operands) const;
};

/// ONNX's GatherND. Operands: the data, and then one index tensor for each indexed axis. Those axes follow the batch
/// axes. The index tensors have one shape, which starts with the batch axes.
struct GatherSlices {
  int64_t batch_axes = 0;

  SymLowered lower(SymOperands operands) const;
};

/// Drops from a gather the test by which a negative index in its input `slot` counts from the end.
void assume_indices_are_natural(SymProblem& gather, int slot);

/// Reduces an index tensor to one i64 that is out of range if any index is, so that `check_index` needs only that
/// value.
struct WorstIndex {
  SymInt extent = 0;

  SymLowered lower(SymOperands operands) const;
};

/// Throws InvalidArgument unless `index` is in [-extent, extent).
void check_index(std::string_view op, SymInt index, SymInt extent);

/// Operands: the data, and for `constant` one element to pad with.
struct Pad {
  enum class Mode : std::int64_t { constant, edge, reflect, wrap };

  std::array<SymInt, max_rank> before{};
  std::array<SymInt, max_rank> after{};
  Mode mode = Mode::constant;

  SymLowered lower(SymOperands operands) const;
};

/// The position along each axis of the index space.
std::vector<Expr> own_indices(int rank);

/// Passes a size as a scalar argument, so that a new size needs no new kernel. Only for ops with no scalars of their
/// own, since the slots start at 0.
Expr add_extent(SymLowered& lowered, SymInt extent);
/// As `add_extent`, but a fixed size becomes a constant, which routes can see.
Expr add_size(SymLowered& lowered, SymInt size);

}  // namespace baton::lower

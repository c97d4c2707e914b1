// What a public Size stands for: arithmetic on the extents of a graph's tensors.
//
// A formula names tensors and not symbols, so it stays right in every compilation, and in a graph that is added to
// another. A node that takes sizes gets the tensors that they name as extra inputs, and reads only their shapes.
#pragma once

#include "baton/tensor.hpp"
#include "core/symbolic/sym_int.hpp"

namespace baton {

struct SizeFormula {
  /// An extent of `tensor` if there is one, and else `operation` of the two sizes.
  std::optional<Tensor> tensor;
  int axis = 0;
  char operation = 0;
  Size left = 0;
  Size right = 0;
  int64_t length = 1;  ///< Its operations and extents, counted once for each use.

  static Size size_of(SizeFormula formula);
  /// Null for a number.
  static const SizeFormula* of(const Size& size) { return size.formula_.get(); }
};

/// Appends the tensor of each extent in `size`, from left to right.
void list_tensors(const Size& size, std::vector<Tensor>& tensors);

/// The number that `size` is in every run, if the names of the axes decide that. So `n - n` gives 0.
std::optional<int64_t> fixed_value(const Size& size);

/// `next_shape` gives the shapes of those tensors, one at each call and in that order.
SymInt evaluate(const Size& size, const std::function<const SymDims&()>& next_shape);

}  // namespace baton

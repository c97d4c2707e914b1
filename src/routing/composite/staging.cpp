#include "routing/composite/staging.hpp"

#include <algorithm>
#include <cstdlib>

#include "problem/lower/lowered.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

Operand padded_matrices(const Dims& shape, DType dtype, bool is_column_major) {
  const int last = shape.size() - 1;
  Dims order = identity_axes(shape.size());
  if (is_column_major) std::swap(order[last - 1], order[last]);
  Dims padded = shape;
  // Rows that straddle cache lines cost a product 35% on an H200. Short rows would grow too much to be worth it.
  constexpr int64_t cache_line = 128;
  int64_t& row = padded[order[last]];
  row = round_up(row, (row * size_of(dtype) > 4 * cache_line ? cache_line : full_alignment) / size_of(dtype));
  return {{shape, dense_in_order(padded, order).strides}, dtype};
}

bool has_aligned_lines(const Operand& operand, bool is_column_major) {
  const int last = operand.rank() - 1;
  const int inner = is_column_major ? last - 1 : last;
  for (int axis = 0; axis <= last; ++axis) {
    const int64_t stride = operand.strides[axis];
    if (operand.shape[axis] == 1) continue;
    const int64_t least = axis < last - 1 ? 0 : operand.shape[inner];
    if (axis == inner ? stride != 1 : stride < least || stride * size_of(operand.dtype) % full_alignment != 0)
      return false;
  }
  return operand.alignment >= full_alignment;
}

/// In an Attention's sources the head dimension is contiguous, which makes the keys column-major.
bool is_key(const Problem& problem, const Source& source) { return &source == &problem.as<Attention>()->key; }

}  // namespace

bool is_contiguous_and_aligned(const Problem& problem, const Operand& operand) {
  if (problem.as<Matmul>() == nullptr) return operand.alignment >= full_alignment && is_row_major(operand);
  const int last = operand.rank() - 1;
  return has_aligned_lines(operand, operand.strides[last - 1] == 1 && operand.strides[last] != 1);
}

bool is_contiguous_and_aligned(const Problem& problem, const Source& source) {
  const std::optional<int> input = plain_input(source);
  if (!input) return false;
  if (element_count(source.shape) == 0) return true;
  const Operand& operand = problem.inputs[*input];
  return problem.as<Attention>() != nullptr ? has_aligned_lines(operand, is_key(problem, source))
                                            : is_contiguous_and_aligned(problem, operand);
}

Operand staged_source(const Problem& problem, const Source& source) {
  const bool is_attention = problem.as<Attention>() != nullptr;
  if (!is_attention && problem.as<Matmul>() == nullptr) return {row_major(source.shape), source.dtype()};
  const std::vector<Operand> inputs = picked(problem.inputs, inputs_used_by({&source.value, 1}));
  Dims shape = source.shape;
  bool is_column_major = false;
  if (!inputs.empty() && is_pointwise(source.value)) {
    // What all batches share, as grouped heads do their keys, is copied once.
    const int last = shape.size() - 1;
    for (int axis = 0; axis < last - 1; ++axis) {
      if (std::ranges::all_of(inputs, [&](const Operand& input) { return input.strides[axis] == 0; })) shape[axis] = 1;
    }
    const Dims& strides = inputs.front().strides;
    is_column_major = strides[last - 1] != 0 && std::abs(strides[last - 1]) < std::abs(strides[last]);
  }
  return padded_matrices(shape, source.dtype(), is_attention ? is_key(problem, source) : is_column_major);
}

Operand staged_result(const Problem& problem) {
  if (problem.as<Matmul>() != nullptr) return padded_matrices(problem.shape, result_type(problem), false);
  return {row_major(problem.shape), result_type(problem)};
}

}  // namespace baton

// The small ops of several steps, which the public functions and the ONNX importer share.
#pragma once

#include "compose/composer.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/ordering.hpp"

namespace baton::compose {

/// The count of the numbers that `arange` gives.
SymInt range_length(const SymScalar& start, const SymScalar& stop, const Scalar& step);

/// Python's `range`, also for real numbers. The three are all integers or all real.
Value arange(const Composer& steps, const SymScalar& start, const SymScalar& stop, const Scalar& step, DType dtype);

/// Whether the elements that a negative amount crops are gone before the other end is padded, or can still show up
/// there, as in PyTorch's reflection.
enum class Cropping : bool { first, last };

/// `filling` is the one element that the constant mode pads with. If nothing is added or cropped, the result is `data`
/// itself.
Value pad(const Composer& steps, Value data, lower::Pad op, const Value& filling, Cropping cropping = Cropping::first);

/// Zeros the elements of each matrix below the diagonal number `diagonal`, or if not `is_upper` those above it.
/// `diagonal` is an integer of rank 0.
Value triangle(const Composer& steps, const Value& input, const Value& diagonal, bool is_upper);

/// The elements that `order` picks, and their positions.
Values top_k(const Composer& steps, const Value& input, const lower::Argsort& order);

/// Scatters with `add`, and divides by the count of each element's terms, of which the data's own is one. `operands`
/// are those of `lower::ScatterElements` or `lower::ScatterSlices`, and `add` applies that op.
Value scatter_mean(const Composer& steps, Values operands, const std::function<Value(const Values&)>& add);

/// Normalises each group of channels of each item of [n, c, ...]. The weight and the bias need not be present, and
/// have one value for each channel, or one for each group.
Value group_norm(const Composer& steps, std::string_view name, const Value& input, SymInt groups, const Value& weight,
                 const Value& bias, double epsilon);

/// For grouped-query attention. `operands` are those of `lower::DotProductAttention`, whose third axis from the end
/// counts the heads. That axis becomes [groups, heads per group], and the keys and values broadcast along the second.
Values in_groups(const Composer& steps, Values operands);

}  // namespace baton::compose

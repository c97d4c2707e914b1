// Turns part of a step's Exprs into a constant.
#pragma once

#include "graph/ir/program.hpp"

namespace baton {

struct Precomputed {
  Ref ref;
  SymOperand operand;  ///< Over the whole shape, with stride 0 along the axes on which the value does not depend.
};

/// `value` is an Expr of `step` over `shape` that reads only fixed constants and fixed scalars. The new constant has
/// `dtype`, and its axes lie in memory as those of the largest input.
Precomputed precompute(Program& program, const Step& step, const Expr& value, const SymDims& shape, DType dtype);

/// The value of a constant, if `operand` shows just one element of it.
std::optional<Scalar> single_value(const Program& program, const Ref& ref, const SymOperand& operand);

/// All the elements of the array that `ref` lies in, if it is a floating constant that is cheap to compute and look at.
std::optional<std::vector<double>> small_constant(const Program& program, const Ref& ref, DType dtype);

/// Whether the step's input is a fixed constant in f32, f16 or bf16, in an array without an infinity or a NaN. Its
/// elements must also stay finite when they are doubled `doublings` times.
bool is_finite_constant(const Program& program, const Step& step, int slot, int doublings = 0);

/// The number that a leaf of one of the step's Exprs stands for everywhere and at all sizes, if there is one.
std::optional<double> number_of(const Program& program, const Step& step, const Expr& value);

}  // namespace baton

// Ops that lower to a Matmul, and what they share with convolution.
#pragma once

#include "problem/lower/lowered.hpp"

namespace baton::lower {

/// `alpha * a @ b + beta * old + bias`, with NumPy's rules for batches and vectors. Operands: a and b, then the bias
/// and the old output if present. Scalars: alpha and beta, if present.
struct Product {
  bool transpose_a = false;
  bool transpose_b = false;
  bool has_alpha = false;
  bool has_beta = false;
  bool has_bias = false;
  bool has_out_dtype = false;
  DType out_dtype = DType::f32;
  Precision precision = Precision::f32;

  SymLowered lower(SymOperands operands) const;
};

/// A Product's scalars: alpha unless it is 1, and beta unless it is 0.
class ProductScalars {
 public:
  /// Throws InvalidType for a fraction where the result is an integer.
  ProductScalars(double alpha, double beta, bool is_integer);
  std::span<const Scalar> list() const { return {scalars_.data(), count_}; }

 private:
  std::array<Scalar, 2> scalars_;
  std::size_t count_ = 0;
};

/// Adds the two operands of a product as inputs, and returns them as sources of a dtype pair that a core takes.
std::array<SymSource, 2> add_product_operands(std::string_view op, SymProblem& problem, const SymOperand& left,
                                              const SymOperand& right);

/// The default result dtype: the operands', except that 8-bit operands give their compute type (i32 or f32).
DType product_dtype(const SymSource& operand);

}  // namespace baton::lower

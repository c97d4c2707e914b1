#include "problem/lower/product.hpp"

#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton::lower {
namespace {

SymDims batch_of(const SymOperand& matrix) { return matrix.shape.slice(0, matrix.rank() - 2); }

SymDims with_matrix(SymDims batch, SymInt rows, SymInt columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

SymOperand as_matrix(const SymOperand& operand, bool transpose, const Dims& axes_of_a_vector) {
  if (operand.rank() == 1) return with_axes(operand, axes_of_a_vector);
  Dims axes = identity_axes(operand.rank());
  if (transpose) std::swap(axes[axes.size() - 2], axes.back());
  return with_axes(operand, axes);
}

SymOperand over_batch(const SymOperand& matrix, const SymDims& batch) {
  return broadcast_operand(matrix, with_matrix(batch, rows_of(matrix), matrix.shape.back()));
}

std::string shown(const SymOperand& operand, bool transposed) {
  return to_string(operand.shape) + (transposed ? " (transposed)" : "");
}

std::string_view transpose_hint(const SymOperand& a, const SymOperand& b, const Product& op) {
  if (a.shape.back() == b.shape.back())
    return op.transpose_b ? ". Is transpose_b meant?" : ". Did you mean transpose_b?";
  if (rows_of(a) == rows_of(b)) return op.transpose_a ? ". Is transpose_a meant?" : ". Did you mean transpose_a?";
  return "";
}

}  // namespace

ProductScalars::ProductScalars(double alpha, double beta, bool is_integer) {
  const auto add = [&](std::string_view name, double value) {
    if (is_integer && static_cast<double>(truncate_to(DType::i64, value)) != value) {
      fail<InvalidType>("matmul: {} is {}, but the result is an integer. Ask for a floating output", name, value);
    }
    scalars_.at(count_++) = is_integer ? Scalar{truncate_to(DType::i64, value)} : Scalar{value};
  };
  if (alpha != 1) add("alpha", alpha);
  if (beta != 0) add("beta", beta);
}

std::array<SymSource, 2> add_product_operands(std::string_view op, SymProblem& problem, const SymOperand& left,
                                              const SymOperand& right) {
  const DType dtype = promote(left.dtype, right.dtype);
  if (dtype == DType::boolean) fail<InvalidType>("{}: does not take bool. Cast it first", op);
  const bool may_mix =
      size_of(left.dtype) == 1 && size_of(right.dtype) == 1 && compute_type(left.dtype) == compute_type(right.dtype);
  const auto add = [&](const SymOperand& operand) {
    return SymSource{cast(add_input(problem, operand), may_mix ? operand.dtype : dtype), operand.shape};
  };
  return {add(left), add(right)};
}

DType product_dtype(const SymSource& operand) {
  return size_of(operand.dtype()) == 1 ? compute_type(operand.dtype()) : operand.dtype();
}

SymLowered Product::lower(SymOperands operands) const {
  const SymOperand& left = operands[0];
  const SymOperand& right = operands[1];
  if (left.rank() == 0 || right.rank() == 0) {
    fail("matmul: a is {} and b is {}, but each needs an axis. Did you mean multiply?", left.shape, right.shape);
  }
  const SymOperand a = as_matrix(left, transpose_a, {-1, 0});
  const SymOperand b = as_matrix(right, transpose_b, {0, -1});
  if (a.shape.back() != rows_of(b)) {
    fail("matmul: inner sizes differ: a is {} and b is {}{}", shown(left, transpose_a), shown(right, transpose_b),
         left.rank() > 1 && right.rank() > 1 ? transpose_hint(a, b, *this) : "");
  }
  const std::optional<SymDims> batch = broadcast_shapes(batch_of(a), batch_of(b));
  if (!batch) fail("matmul: batch axes don't broadcast: a is {} and b is {}", left.shape, right.shape);

  SymLowered lowered;
  SymProblem& problem = lowered.problem;
  problem.shape = with_matrix(*batch, rows_of(a), b.shape.back());
  const auto [source_a, source_b] =
      add_product_operands("matmul", problem, over_batch(a, *batch), over_batch(b, *batch));
  problem.kind = SymMatmul{source_a, source_b};
  if (source_a.dtype() == DType::f32) problem.precision = precision;

  // A vector gave the problem an axis that the result does not have.
  SymDims shape = *batch;
  Dims axes = identity_axes(shape.size());
  for (const auto& [operand, extent] : {std::pair{&left, rows_of(a)}, std::pair{&right, b.shape.back()}}) {
    axes.push_back(operand->rank() == 1 ? -1 : shape.size());
    if (operand->rank() > 1) shape.push_back(extent);
  }

  // An integer product that is scaled into a floating output is scaled as a floating number.
  const DType dtype = has_out_dtype ? out_dtype : product_dtype(source_a);
  const DType accumulator = result_type(problem);
  const DType arithmetic = is_floating(dtype) ? promote(accumulator, compute_type(dtype)) : accumulator;
  if (is_floating(accumulator) && !is_floating(dtype)) {
    fail<InvalidType>("matmul: the output is {}, but the product is {}. Cast it if you mean that", dtype, accumulator);
  }
  const auto next_term = [&](std::string_view name) {
    const SymOperand& term = operands[problem.inputs.size()];
    const std::optional<SymLayout> layout = broadcast_to(term, shape);
    if (!layout) fail("matmul: {} is {}, but the result is {}", name, term.shape, shape);
    if (is_floating(term.dtype) && !is_floating(arithmetic)) {
      fail<InvalidType>("matmul: {} is {}, but the result is {}", name, term.dtype, dtype);
    }
    return add_broadcast_input(problem, with_axes(viewed(term, *layout), axes), arithmetic);
  };
  Expr value = promoted(Expr::result(0, accumulator), arithmetic);
  if (has_alpha) value = value * Expr::scalar(0, arithmetic);
  if (has_bias) value = value + next_term("bias");
  if (has_beta) value = value + next_term("out") * Expr::scalar(has_alpha ? 1 : 0, arithmetic);
  lowered.set_result(value, dtype, shape, identity_axes(shape.size()), axes);
  return lowered;
}

}  // namespace baton::lower

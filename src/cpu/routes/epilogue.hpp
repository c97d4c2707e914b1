// A fused epilogue: it takes a core's sums to the problem's outputs. As much of the output's Expr as has the form
// `clamp(alpha * sums + bias + beta * addend)` becomes PostOps, which the kernel applies in registers. The rest, such
// as a GELU, runs as an ExprProgram over each block while that is still in the cache. For integer sums, a
// Requantiser takes the place of the PostOps.
#pragma once

#include "cpu/evaluator/expr_program.hpp"
#include "cpu/routes/requantiser.hpp"

namespace baton::cpu {

/// The problem's shape seen as a matrix: the last axis gives the columns, and all the others count the rows.
struct Corner {
  int64_t row = 0;
  int64_t column = 0;
};

class Epilogue {
 public:
  /// What the core's kernel does.
  struct Options {
    bool crosses_axes = false;  ///< A block's rows may run past the end of the last axis but one.
    bool uses_post_ops = true;  ///< Otherwise it leaves its sums in the buffer as they are.
    bool takes_bf16 = false;    ///< Its PostOps can read and write bf16.

    /// The core itself runs `rest`, over tiles in this plane of the problem's own axes.
    std::optional<Plane> plane;
  };

  Epilogue(const Kernels& kernels, const Problem& problem, const Options& options);

  /// Whether the PostOps are the whole epilogue, and store straight to the output.
  bool is_direct() const { return !rest_ && !requantiser_; }

  /// Whether partial sums can wait in the output between blocks of k.
  bool stores_sums() const { return is_direct() && out_.dtype == type_; }

  /// Whether all that is left after the PostOps is to store the sums as they are, though perhaps not in rows.
  bool only_stores() const { return only_stores_; }

  const ExprProgram& rest() const { return *rest_; }

  /// For the block at `corner`. Unless the epilogue is direct, it writes to `buffer`.
  PostOps post_ops(const Arguments& arguments, Corner corner, Rows buffer = {}) const;

  /// What `complete` will write for that block, if the output is planar. No hardware prefetcher follows so many runs.
  Prefetch planar_output(const Arguments& arguments, Corner corner, Extent extent) const;

  /// Takes the finished block from `buffer` to the outputs. It does nothing if the epilogue is direct.
  void complete(const Arguments& arguments, Corner corner, Extent extent, Rows buffer) const {
    if (requantiser_) requantiser_->run(arguments, corner.row, corner.column, extent, buffer);
    if (rest_) run_rest(arguments, corner, extent, buffer);
  }

 private:
  /// An operand with contiguous rows.
  struct Matrix {
    int slot = 0;
    DType dtype = DType::f32;
    Dims strides;
  };

  bool take(const Problem& problem, const Expr& node, const Expr& other);
  bool is_reachable(const Operand& operand) const;
  PostOpRows terms_at(const Arguments& arguments, const Matrix& matrix, Corner corner) const;
  void run_rest(const Arguments& arguments, Corner corner, Extent extent, Rows buffer) const;

  Dims shape_;
  DType type_;
  Options options_;

  // Each Term is a constant, a scalar, or a read of an input that has one element.
  std::optional<Term> alpha_;
  std::optional<Term> beta_;
  std::optional<Term> low_;
  std::optional<Term> high_;
  std::optional<Matrix> bias_;
  std::optional<Matrix> addend_;

  Matrix out_;
  bool only_stores_ = false;
  std::optional<Requantiser> requantiser_;
  std::optional<ExprProgram> rest_;
};

/// The share of `whole` that one block of k applies. The first block adds the bias and the addend, and the last clamps.
/// Between blocks the partial sums wait in `waiting`.
PostOps post_ops_of_k_block(PostOps whole, Rows waiting, bool is_first, bool is_last);

/// Whether the outputs' Exprs only have functions that PostOps have.
bool has_linear_epilogue(const Problem& problem);

/// The cycles that the epilogue takes for each element, beyond its PostOps.
double epilogue_cycles(const Machine& machine, const Problem& problem, bool takes_bf16 = false);

}  // namespace baton::cpu

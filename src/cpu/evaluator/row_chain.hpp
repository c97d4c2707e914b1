// Finds the runs of arithmetic that a RowKernel does in one loop: the centring and scaling of a norm, a batch norm with
// its relu, or the exponential of a softmax.
#pragma once

#include <optional>

#include "cpu/evaluator/variation.hpp"
#include "cpu/kernels/kernels.hpp"

namespace baton::cpu {

struct RowChain {
  /// The places of a RowBlock's operands in `operands`.
  enum Place : std::uint8_t { in, first_shift, second_shift, scale, factor, term, places };

  RowOp op = RowOp::affine;
  /// The numbers of instructions, or of operations once it is compiled. Those that it lacks are -1.
  std::array<int, places> operands{-1, -1, -1, -1, -1, -1};
  int stored = -1;  ///< The operation whose value `sum_of_stored_exps` writes.
  float low = -std::numeric_limits<float>::infinity();
};

/// The chain that ends in this instruction, if it is faster than a call for each function on rows of this length.
std::optional<RowChain> row_chain_at(const Listing& listing, std::span<const Varies> varies, int instruction,
                                     int64_t columns);

/// The chain that reduces each row of this instruction's values, if there is a kernel for that.
std::optional<RowChain> row_reduction_of(const Listing& listing, std::span<const Varies> varies, int instruction,
                                         Combine combine);

}  // namespace baton::cpu

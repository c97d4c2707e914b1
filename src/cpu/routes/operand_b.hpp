// The B of a product, a matrix or a bank of filters, and how it is packed into the microkernel's panels.
#pragma once

#include "backend/route.hpp"
#include "cpu/routes/arithmetic.hpp"

namespace baton::cpu {

/// Where some columns of B lie, in the terms of a GemmBlock.
struct Panels {
  const std::byte* data = nullptr;
  int64_t pitch = 0;
  int64_t stride = 0;
};

/// B's rows are words, counted through each tap of a filter in turn. Its source must be plain.
class OperandB {
 public:
  OperandB(const Kernels& kernels, const Problem& problem, const Arithmetic& arithmetic);

  int slot() const { return slot_; }
  bool is_constant() const { return input_.constant; }

  /// Whether the kernel can read the input as it is.
  bool is_usable_in_place() const;
  Panels in_place(const std::byte* input, int64_t batch, int64_t word, int64_t column) const;

  /// Copies a block of the input to `scratch`, which holds `packed_bytes` of its extent.
  Panels pack(const std::byte* input, int64_t batch, Interval words, Interval columns, std::byte* scratch) const;
  int64_t packed_bytes(Extent block) const;
  double pack_cycles_per_word() const;

  /// The memory of a block, in the input or in the packed copy, as far as it is contiguous along one axis.
  Prefetch input_runs(const std::byte* input, int64_t batch, Interval words, Interval columns) const;
  Prefetch prepacked_runs(const std::byte* packed, int64_t batch, Interval words, Interval columns) const;

  /// The whole of a constant, packed once.
  Packing packing(ThreadBudget budget) const;
  Panels prepacked(const std::byte* packed, int64_t batch, int64_t word, int64_t column) const;

 private:
  class Packer;

  int64_t offset_of_batch(int64_t batch) const;
  void pack_run(const std::byte* first, Extent extent, Panels to) const;
  void pack_groups(const std::byte* first, Extent extent, std::byte* panel) const;

  const Kernels* kernels_;
  Arithmetic arithmetic_;
  int slot_;
  Operand input_;
  CopyKernel read_;
  int64_t panel_columns_;
  int64_t pitch_;  ///< Of a panel, which is narrower where the whole of B is.

  bool is_filter_;
  int64_t columns_;
  int64_t column_stride_;
  Layout taps_;  ///< A matrix has one.
  int64_t tap_depth_;
  int64_t depth_stride_;
  int64_t words_;

  /// The batch's axes as the packed copy has them, where a matrix that is broadcast stands once.
  Layout packed_matrices_;
  int64_t distinct_matrices_;
};

}  // namespace baton::cpu

// The B of a GEMM, which is a matrix or a convolution's filters, and its packing into the microkernel's panels.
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

/// A row of B is a word. For filters, the rows run through the channels of each tap in turn, and a column is a filter.
/// B's source must be a plain read.
class OperandB {
 public:
  OperandB(const Kernels& kernels, const Problem& problem, const Arithmetic& arithmetic);

  /// Between the rows of a packed panel.
  int64_t pitch() const { return pitch_; }

  int slot() const { return slot_; }
  bool is_constant() const { return input_.constant; }

  /// Whether the kernel can read the input as it is.
  bool is_usable_in_place() const;
  Panels in_place(const std::byte* input, int64_t batch, int64_t word, int64_t column) const;

  /// Copies a block of the input to `scratch`, which holds `packed_bytes` of its extent.
  Panels pack(const std::byte* input, int64_t batch, Interval words, Interval columns, std::byte* scratch) const;
  int64_t packed_bytes(Extent block) const;
  double pack_cycles_per_word() const;

  /// What to prefetch for a block, in the input or in the packed copy. It is nothing if neither axis is contiguous.
  Prefetch input_runs(const std::byte* input, int64_t batch, Interval words, Interval columns) const;
  Prefetch prepacked_runs(const std::byte* packed, int64_t batch, Interval words, Interval columns) const;

  /// The whole of a constant, packed once.
  Packing packing(ThreadBudget budget) const;
  Panels prepacked(const std::byte* packed, int64_t batch, int64_t word, int64_t column) const;

  /// Whether a tap may be skipped where it lies on the padding, because zero times its weights is zero. The packed copy
  /// records that only for dilated f32 filters, whose taps can miss the image for many windows in a row.
  bool may_skip_padding(const std::byte* packed) const;

 private:
  class Packer;

  int64_t all_panels() const { return distinct_matrices_ * ceil_div(columns_, panel_columns_); }
  int64_t panels_bytes() const { return distinct_matrices_ * packed_bytes({words_, columns_}); }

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
  bool records_finiteness_;  ///< The panels are followed by a byte for each: 1 if all its weights are finite.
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

/// Whether it multiplies each pixel by one matrix.
bool is_plain_product(const Conv& conv);

/// A constant that several shapes share is held in one form, which every route must read. That is the panels of
/// `fastest_arithmetic` where this returns true, and otherwise the constant as it is. A matrix with few columns stays
/// as it is, because its panels would be mostly empty and its best routes read it in place. So does one that the
/// system's BLAS could take to Apple's matrix units.
bool requires_packed_b(const Machine& machine, const Problem& problem);

}  // namespace baton::cpu

// Chooses how a GEMM is cut into tasks for threads and blocks for caches, by a cost model. In BLIS's terms,
// `block_words` is KC, `group_rows` is MC, and a task's columns are NC.
#pragma once

#include "cpu/routes/operand_a.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {

/// Where the microkernel finds B.
enum class PackingMode : std::uint8_t {
  prepacked,  ///< In the packed copy of a constant.
  packed,     ///< In a block that its thread has just packed.
  in_place,
};

/// What the choice of blocks depends on.
struct ProductWork {
  ProductSize size;
  RowShape row;
  Arithmetic arithmetic;
  PackingMode packing_mode = PackingMode::packed;
  bool has_plain_rows = false;  ///< Whether B could be read in place.
  double pack_cycles = 0;       ///< For each word of B that is packed at launch.
  double epilogue_cycles = 0;   ///< For each output element. Zero if the kernel stores to the output itself.
};

/// A task is some rows by some panels of one product. It walks along k in blocks. Each block of B stays in L2 while the
/// task's rows pass over it, `group_rows` at a time.
struct Blocking {
  int64_t row_parts = 1;
  int64_t column_parts = 1;
  bool rows_are_outer = false;  ///< In the numbering of tasks, of which each thread starts with a contiguous range.

  /// A block of k is some whole segments or, with `depth_parts` above 1, part of one.
  int64_t segment_parts = 1;
  int64_t depth_parts = 1;

  Extent task;  ///< This and the next two are upper bounds.
  int64_t block_words = 0;
  int64_t group_rows = 0;

  /// If not 0, all of a group's rows are multiplied by this many columns before the next columns are touched. B is then
  /// read at an even pace, which suits a hardware prefetcher, and there is no software prefetch.
  int64_t paced_columns = 0;

  double cycles = 0;
};

/// The most pointers that a group of rows needs in one block of k.
inline constexpr int64_t table_size = 1536;

Blocking choose_blocking(const Machine& machine, const ProductWork& work, int threads);

/// What one GemmBlock takes with its operands in the cache.
double kernel_cycles(const Machine& machine, const Arithmetic& arithmetic, Extent extent, RowShape row);

}  // namespace baton::cpu

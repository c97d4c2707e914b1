// How a product is cut into tasks for threads and blocks for caches, and how long it then takes.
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

/// A task is some rows by some panels of one product. It goes along k in steps, each with a block of B that stays in
/// the second-level cache while the rows pass it, a group at a time.
struct Blocking {
  int64_t row_parts = 1;
  int64_t column_parts = 1;
  bool rows_are_outer = false;  ///< In the order of the tasks, which gives each thread a contiguous range.

  /// A step is some whole segments or, with `depth_parts` above 1, part of one.
  int64_t segment_parts = 1;
  int64_t depth_parts = 1;

  Extent task;  ///< The largest, and likewise below.
  int64_t step_words = 0;
  int64_t group_rows = 0;

  /// If not 0, all of a group's rows pass this many columns before the next, so that B is read at an even pace.
  /// Fetching ahead is then left to the processor.
  int64_t paced_columns = 0;

  double cycles = 0;
};

/// The most pointers that a group of rows needs in one step.
inline constexpr int64_t table_size = 1536;

Blocking choose_blocking(const Machine& machine, const ProductWork& work, int threads);

/// What one GemmBlock takes with its factors in the cache.
double kernel_cycles(const Machine& machine, const Arithmetic& arithmetic, Extent extent, RowShape row);

}  // namespace baton::cpu

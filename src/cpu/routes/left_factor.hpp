// The A of a product: the rows of a matrix, or the patches of an image. The microkernel reads it through a table of
// pointers, so neither is ever unfolded or interleaved.
#pragma once

#include "cpu/routes/arithmetic.hpp"
#include "cpu/routes/map.hpp"

namespace baton::cpu {

/// A row of A is `segments` contiguous runs of `depth` words.
struct RowShape {
  int64_t segments = 1;
  int64_t depth = 0;

  int64_t words() const { return segments * depth; }
};

/// The same words of some segments of some rows.
struct LeftBlock {
  int64_t batch = 0;
  Interval rows;
  Interval segments;
  Interval words;
};

/// The most words of a segment in one block.
inline constexpr int64_t deepest_block = 4096;

class LeftFactor {
 public:
  virtual ~LeftFactor() = default;

  /// The workspace that `start` fills.
  virtual int64_t staged_bytes() const { return 0; }

  /// Called once for a launch. What it returns is the `data` of `locate`.
  virtual const std::byte* start(const Arguments& arguments, std::byte* workspace) const = 0;

  /// Fills the table of a Multiplication. Rows that the kernel can't read in place are copied to `scratch`.
  virtual void locate(const std::byte* data, const LeftBlock& block, const std::byte** table,
                      std::byte* scratch) const = 0;
};

/// Whether `locate` copies each block, and whether `start` copies the whole.
bool copies_blocks(const Problem& problem, const Arithmetic& arithmetic);
bool stages_image(const Problem& problem, const Arithmetic& arithmetic);

RowShape row_shape(const Problem& problem, const Arithmetic& arithmetic);

/// A Matmul's `a` must be plain.
std::unique_ptr<const LeftFactor> make_left_factor(const Machine& machine, const Problem& problem,
                                                   const Arithmetic& arithmetic, int threads);

/// The distance in elements of matrix number `batch` from the first.
int64_t batch_offset(const Layout& matrices, int64_t batch);

/// The input that holds the source as it is, in `dtype` and with its last axis contiguous, if there is one.
std::optional<int> input_in_place(const Problem& problem, const Source& source, DType dtype);

}  // namespace baton::cpu

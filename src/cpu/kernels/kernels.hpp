// The table of inner loops that each instruction set fills. Everything above it is compiled once.
//
// Kernels compute on *held* values: f64, f32, i64 or i32, the last also standing for booleans as 0 and 1. Strides and
// pitches count elements.
#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include "problem/problem.hpp"

namespace baton::cpu {

inline constexpr int64_t cache_line = 64;

constexpr DType held_type(DType dtype) { return dtype == DType::boolean ? DType::i32 : compute_type(dtype); }
constexpr int held_size(DType dtype) { return size_of(held_type(dtype)); }

struct Extent {
  int64_t rows = 0;
  int64_t columns = 0;

  int64_t count() const { return rows * columns; }
};

/// A matrix of any dtype, with any strides.
struct Strided {
  std::byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

/// A matrix of held values whose rows are contiguous.
struct Rows {
  std::byte* data = nullptr;
  int64_t pitch = 0;
};

/// Moves elements between memory and their held form. Reading widens, and writing rounds or wraps.
using Transfer = void (*)(const Strided& memory, const Rows& held, Extent extent);

// Functions of an Expr.

/// Elementwise kernels work in whole chunks of this many elements.
inline constexpr int64_t chunk = 16;

/// The chunk that starts at element `i` lies at `i & mask`, so a value that is the same everywhere takes one chunk.
struct Value {
  const std::byte* data;
  int64_t mask;

  bool is_uniform() const { return mask == 0; }
};

struct Call {
  Op op;
  std::array<Value, 3> arguments;
  std::byte* out;  ///< It may be an argument's data.
  int64_t count;   ///< A multiple of `chunk`.
};

using Function = void (*)(const Call& call);

// Reductions.

/// What a reduction knows of the elements so far. Sums gather in 64 bits, which keeps long ones accurate.
struct Partial {
  double real = 0;
  int64_t integer = 0;
  int64_t position = -1;  ///< Of the best element, for argmax. Negative before the first element.
};

struct Fold {
  /// Each folds a dense tile into a partial for each row, or for each column. `position` is that of the tile's start.
  void (*across)(const std::byte* tile, Extent extent, int64_t position, Partial* partials);
  void (*down)(const std::byte* tile, Extent extent, int64_t position, Partial* partials);

  void (*merge)(Partial& earlier, const Partial& later);
  void (*finish)(const Partial* partials, int64_t count, std::byte* results);
};

// Products and windows.

/// What becomes of a tile of sums while it is in registers:
/// `out = clamp(alpha * sums + bias + beta * addend, low, high)`, where null parts are left out.
struct Finish {
  Rows out;
  Rows addend;
  const std::byte* bias = nullptr;
  double alpha = 1;
  double beta = 1;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool clamps = false;
};

/// The most rows that the microkernel keeps in registers.
inline constexpr int strip_height = 6;

/// A block of a product. Each row of A is `segments` runs of `depth` values that may lie anywhere, which is how a
/// convolution multiplies its image in place. B is cut into panels of `Kernels::panel_columns`.
struct Multiplication {
  Extent extent;
  const std::byte* const* a;  ///< Where the runs start: those of every row's first segment, then the second's.
  int64_t segments;
  int64_t depth;

  const std::byte* b;
  int64_t b_pitch;       ///< From one row of a panel to the next.
  int64_t panel_stride;  ///< From one panel to the next.

  /// The next block of B, laid out as this one, which is fetched into the cache meanwhile. Null if there is none.
  const std::byte* next_b = nullptr;
  Finish finish;
};

using Multiply = void (*)(const Multiplication& block);

/// A row of output pixels whose windows all have the same taps inside the image. Channels are contiguous.
struct WindowRun {
  Extent extent;  ///< Pixels by channels.
  Extent taps;
  const std::byte* image;  ///< The first pixel's first tap.
  int64_t pixel_stride;
  int64_t tap_row_stride;
  int64_t tap_column_stride;

  const std::byte* weights;  ///< The first tap's, one for each channel.
  int64_t weight_row_stride;
  int64_t weight_column_stride;

  double divisor;  ///< Of an average.
  int64_t lowest;  ///< What a maximum of integers starts from, unless their held type ends above that.
  Finish finish;
};

enum class WindowFold : std::uint8_t { weighted_sum, average, max };

using Slide = void (*)(const WindowRun& run);

struct Kernels {
  std::string_view name;  ///< As BATON_CPU_ISA spells it.
  int vector_bytes;
  int panel_bytes;  ///< The width of the microkernel's tile.
  bool fused_multiply_add;

  Transfer (*reader)(DType dtype);
  Transfer (*writer)(DType dtype);

  /// `type` is the held type of the last argument.
  Function (*function)(Op op, DType type);

  /// A cast is a conversion from a held type to that of `to`, and then a narrowing. Each is null where it does nothing.
  Function (*conversion)(DType from, DType to);
  Function (*narrowing)(DType to);

  Fold (*fold)(Combine combine, DType type);

  /// For integers, these two obey only `out` and `addend` of the Finish.
  Multiply (*multiply)(DType type);
  Slide (*slide)(WindowFold fold, DType type);

  int64_t lanes(DType type) const { return vector_bytes / size_of(type); }
  int64_t panel_columns(DType type) const { return panel_bytes / size_of(type); }
};

}  // namespace baton::cpu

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
using CopyKernel = void (*)(const Strided& memory, const Rows& held, Extent extent);

// Functions of an Expr.

/// Elementwise kernels work in whole chunks of this many elements.
inline constexpr int64_t chunk = 16;

/// A row's chunk that starts at element `i` lies at `i & mask`, so a row that is the same throughout takes one chunk.
struct TileValue {
  const std::byte* data;
  int64_t mask;
  int64_t pitch;  ///< In bytes.
};

struct ElementwiseArgs {
  Op op;
  std::array<TileValue, 3> arguments;
  std::byte* out;  ///< It may be an argument's data.
  int64_t out_pitch;
  int64_t rows;
  int64_t count;  ///< In each row: a multiple of `chunk`.
};

using ElementwiseKernel = void (*)(const ElementwiseArgs& call);

enum class Activation : std::uint8_t { sigmoid, silu, gelu, gelu_tanh, hardswish };

// Reductions.

/// What a reduction knows of the elements so far. Sums gather in 64 bits, which keeps long ones accurate.
struct Partial {
  double real = 0;
  int64_t integer = 0;
  int64_t position = -1;  ///< Of the best element, for argmax. Negative before the first element.
};

struct Reducer {
  /// Each folds a dense tile into a partial for each row, or for each column. `position` is that of the tile's start.
  void (*across)(const std::byte* tile, Extent extent, int64_t position, Partial* partials);
  void (*down)(const std::byte* tile, Extent extent, int64_t position, Partial* partials);

  void (*merge)(Partial& earlier, const Partial& later);
  void (*finish)(const Partial* partials, int64_t count, std::byte* results);
};

// Products and windows.

/// Rows that a PostOps reads or writes. They hold the sums' type, or bf16 where the kernel multiplies that.
struct PostOpRows : Rows {
  bool is_bf16 = false;
};

/// What becomes of a tile of sums while it is in registers:
/// `out = clamp(alpha * sums + bias + beta * addend, low, high)`, where null parts are left out.
struct PostOps {
  PostOpRows out;
  PostOpRows addend;
  PostOpRows bias;  ///< Its pitch is 0.
  double alpha = 1;
  double beta = 1;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool clamps = false;
};

/// Memory that a kernel fetches into the second-level cache, a few lines at a time, while it multiplies.
struct Prefetch {
  const std::byte* data = nullptr;
  int64_t runs = 0;
  int64_t run_bytes = 0;
  int64_t stride_bytes = 0;
};

/// The most rows that the microkernel keeps in registers.
inline constexpr int microtile_rows = 6;

/// A block of a product, counted in *words*. A word is as wide as a sum, and holds one element of a factor or, where
/// the processor has such a dot product, two or four neighbours along k.
struct GemmBlock {
  Extent extent;
  int64_t segments = 1;
  int64_t depth = 0;

  /// Without a table, A is a matrix. With one, each row is `segments` runs of `depth` words that may lie anywhere,
  /// which is how a convolution multiplies its image in place. It has the start of every row's first run, then the
  /// second's.
  const std::byte* a = nullptr;
  int64_t a_pitch = 0;  ///< In bytes. With a table, it is the usual distance between rows, and only a hint.
  const std::byte* const* a_table = nullptr;

  /// B is cut into panels of `Kernels::panel_columns`.
  const std::byte* b = nullptr;
  int64_t b_pitch = 0;
  int64_t panel_stride = 0;

  Prefetch next;
  PostOps post_ops;
};

using GemmKernel = void (*)(const GemmBlock& block);

/// Pairs of bf16 summed in f32, and fours of u8 by i8 summed in i32.
enum class DotProduct : std::uint8_t { bf16, u8_by_i8 };

/// The most rows of A that a GemvBlock takes.
inline constexpr int max_gemv_rows = 16;

/// A product of a few rows of A with the rows of B's transpose, which are read once, in place and along k.
struct GemvBlock {
  Extent extent;
  int64_t depth;
  Rows a;
  Rows b;
  Rows out;
  bool has_stream_prefetcher;  ///< As in Machine.
};

using GemvKernel = void (*)(const GemvBlock& block);

struct TinyShape {
  Extent extent;
  int64_t depth;
  int64_t a_pitch;
  int64_t b_pitch;
  int64_t out_pitch;
};

/// `out = a @ b`, for matrices with contiguous rows.
using TinyGemmKernel = void (*)(const TinyShape& shape, const float* a, const float* b, float* out);

/// A square of pixels, each with contiguous f32 channels, and where the transformed square goes.
struct Transformation {
  const std::byte* const* from;  ///< Each pixel in row-major order, `from_stride` entries apart.
  int64_t from_stride;
  Strided to;
  int64_t channels;
};

/// That of the output returns false if a result is not finite.
using Transform = bool (*)(const Transformation& square);

struct Winograd {
  Transform image;
  Transform filter;
  Transform output;
  void (*post_ops)(const Rows& sums, Extent extent, const PostOps& post_ops);
};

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
  PostOps post_ops;
};

enum class WindowOp : std::uint8_t { weighted_sum, average, max };

using WindowKernel = void (*)(const WindowRun& run);

struct Kernels {
  std::string_view name;  ///< As BATON_CPU_ISA spells it.
  int vector_bytes;
  int panel_bytes;  ///< The width of the microkernel's tile.
  bool fused_multiply_add;

  CopyKernel (*reader)(DType dtype);
  CopyKernel (*writer)(DType dtype);

  /// `type` is the held type of the last argument.
  ElementwiseKernel (*function)(Op op, DType type);
  ElementwiseKernel (*activation)(Activation activation);  ///< On f32.

  /// A cast is a conversion from a held type to that of `to`, and then a narrowing. Each is null where it does nothing.
  ElementwiseKernel (*conversion)(DType from, DType to);
  ElementwiseKernel (*narrowing)(DType to);

  Reducer (*reducer)(Combine combine, DType type);

  /// For integers, these two obey only `out` and `addend` of the PostOps.
  GemmKernel (*gemm)(DType type);
  WindowKernel (*window)(WindowOp op, DType type);

  /// Null where this processor lacks the instruction.
  GemmKernel (*dot_product_gemm)(DotProduct product);

  /// Words of four i8 or u8, without a dot product of bytes.
  GemmKernel (*int8_gemm)(DType a, DType b);

  /// Makes each row of 32-bit words in `to` from `group` rows of narrow elements. `extent` counts words.
  void (*interleave)(int group, const Rows& from, const Rows& to, Extent extent);

  /// For f32 and f64.
  GemvKernel (*gemv)(DType type);

  /// Null if the rows are longer than two vectors.
  TinyGemmKernel (*tiny)(Extent extent);

  /// For tiles of 2 or 4 pixels a side.
  Winograd (*winograd)(int m);

  int64_t lanes(DType type) const { return vector_bytes / size_of(type); }
  int64_t panel_columns(DType type) const { return panel_bytes / size_of(type); }
};

}  // namespace baton::cpu

// The table of inner loops, which is filled once for each instruction set. The code that calls them is compiled once.
//
// Kernels compute in a dtype's *held type*: f64, f32, i64 or i32. An f16 is held as f32, for example, and a boolean as
// an i32 of 0 or 1. Strides and pitches count elements, unless they say bytes.
#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <span>

#include "problem/problem.hpp"

namespace baton::cpu {

inline constexpr int64_t cache_line = 64;

/// Rows that lie a multiple of this apart fall on one or two sets of the first-level cache.
inline constexpr int64_t aliasing_pitch_bytes = 2048;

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

/// Several matrices of f32.
struct Planes {
  float* data = nullptr;
  int64_t plane_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

/// The offsets of a load start from 0 or more. An index that is out of range makes its offset this, which is so
/// negative that no other axis can bring it back.
inline constexpr int64_t offset_outside = -(int64_t{1} << 62);

/// A list of offsets, or if that is null, one offset for all.
struct Offsets {
  const int64_t* each = nullptr;
  int64_t common = 0;
};

/// Adds a matrix of held values to another.
using AccumulateKernel = void (*)(const Rows& from, const Rows& to, Extent extent);

/// `out[row][column] = rows[row][indices[column] * stride]`, for elements of 32 bits. The result is 0 where the row is
/// null, or the index is negative or not below `limit`.
struct GatherBlock {
  Extent extent;
  const std::byte* const* rows;
  const int64_t* indices;
  int64_t limit;
  int64_t stride;
  Rows out;
};

/// One term of a BlendBlock. Its source for a row starts at `first + row_offsets[row]`, unless that offset is negative.
struct BlendTap {
  const float* first;
  const int64_t* row_offsets;
  const float* weights;
  int64_t weight_step;            ///< 1, or 0 if all rows share one weight.
  const int64_t* column_indices;  ///< Null, in all taps alike, if the columns are a contiguous run.
  const float* column_weights;    ///< Null for ones, as it is with a run.
};

/// `out[row][column] = Σ source[column_indices[column] * column_stride] * column_weights[column] * weights[row]`, over
/// an even number of taps. A lone tap has no weights, and is only copied, with a `column_stride` of 1. An index out of
/// range gives a source of 0.
struct BlendBlock {
  Extent extent;
  std::span<const BlendTap> taps;
  int64_t column_limit;
  int64_t column_stride;
  Rows out;

  /// It is repeated for so many planes, each this far past the one before in the source and in `out`.
  int64_t planes;
  int64_t source_plane_stride;
  int64_t out_plane_stride;
};

// Elementwise functions.

/// Elementwise kernels work in whole chunks of this many elements.
inline constexpr int64_t chunk = 16;

/// An argument of an elementwise kernel. The chunk that starts at element `i` of a row lies at `i & mask`. The mask is
/// -1 for an ordinary row, and 0 for a broadcast one, which repeats a single chunk.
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

/// `erf_gate` is `x * (erf(x / a) + b)`: the heart of a GELU that an exporter has decomposed, with `a` and `b` as its
/// second and third arguments, since a model's constants are only known at launch. The others take one argument.
enum class Activation : std::uint8_t { sigmoid, silu, gelu, gelu_tanh, hardswish, erf, erf_gate };

/// What a RowKernel computes from `x = in - shifts[0] - shifts[1]`. Each function rounds as it would alone.
/// Only `affine`, `sum` and `sum_of_squares` take the first shift.
enum class RowOp : std::uint8_t {
  affine,  ///< `max(x * scale * factor + term, low)`.
  exp,

  // These give one result for each row.
  sum,
  sum_of_squares,
  max,                 ///< Of `in`.
  sum_of_stored_exps,  ///< It also writes each `exp(x)` to `stored`.
  count_of_zeros,      ///< This and the next are a log-softmax's.
  sum_of_other_exps,   ///< Of `exp(x)` where `x` is not 0.
};

/// All in f32, with column strides of 1 or 0. `in` has 1, and the shifts and the scale have one value for a row.
struct RowBlock {
  Extent extent;
  Strided in;
  std::array<Strided, 2> shifts;
  Strided scale;
  Strided factor;
  Strided term;
  float low;
  Rows out;     ///< A reduction's results are contiguous.
  Rows stored;  ///< `sum_of_other_exps` only prefetches it.
};

using RowKernel = void (*)(const RowBlock& block);

// Reductions.

/// A reduction's result over the elements so far. Sums accumulate in 64 bits, which keeps long ones accurate.
struct Partial {
  double real = 0;
  int64_t integer = 0;
  int64_t position = -1;  ///< Of the best element, for argmax. Negative before the first element.
};

struct Reducer {
  /// `across` reduces each row of a dense tile into that row's Partial, and `down` each column of any tile. `position`
  /// is the index of the tile's first element along the reduced axis.
  void (*across)(const std::byte* tile, Extent extent, int64_t position, Partial* partials);
  void (*down)(const Rows& tile, Extent extent, int64_t position, Partial* partials);

  /// The results of a tile that holds whole columns, without Partials. Null for argmax.
  void (*whole_columns)(const Rows& tile, Extent extent, std::byte* results);

  void (*merge)(Partial& earlier, const Partial& later);
  void (*finish)(const Partial* partials, int64_t count, std::byte* results);
};

// Products and windows.

/// A matrix that PostOps read or write. It has the accumulators' type, or may be bf16 if the kernel multiplies bf16.
struct PostOpRows : Rows {
  bool is_bf16 = false;
};

/// The part of an epilogue that a kernel applies to its accumulators while they are still in registers:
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

/// The most rows that the microkernel keeps in registers: BLIS's MR.
inline constexpr int microtile_rows = 6;

/// One call of the GEMM kernel. Its k is counted in *words*. A word is as wide as an accumulator. It holds one element
/// of A or B or, for a dot-product instruction, two or four neighbours along k.
struct GemmBlock {
  Extent extent;
  int64_t segments = 1;
  int64_t depth = 0;

  /// A is either a matrix at `a`, or is read through the indirection table `a_table`, as a convolution reads its image.
  /// Then a row is `segments` runs of `depth` words, and `a_table[segment * extent.rows + row]` points to each run.
  const std::byte* a = nullptr;
  int64_t a_pitch = 0;  ///< In bytes. With a table, it is the usual distance between rows, and only a hint.
  const std::byte* const* a_table = nullptr;
  /// The entry of `a_table` that stands for zeros, if those may be skipped. They may not if a weight is not finite.
  const std::byte* padding = nullptr;

  /// B is cut into panels of `Kernels::panel_columns`.
  const std::byte* b = nullptr;
  int64_t b_pitch = 0;
  int64_t panel_stride = 0;

  Prefetch next;
  PostOps post_ops;
};

using GemmKernel = void (*)(const GemmBlock& block);

/// The optional instruction that multiplies fours of bytes: VNNI's `vpdpbusd` in either of its encodings, or on Arm
/// FEAT_DotProd's `sdot`, to which FEAT_I8MM adds `usdot`. With `mmla`, GEMM uses FEAT_I8MM's matrix instructions.
enum class ByteDots : std::uint8_t { none, evex_vnni, vex_vnni, sdot, usdot, mmla };

/// The same for pairs of bf16: `vdpbf16ps` or `bfdot`, or Arm's `bfmmla`.
enum class Bf16Dots : std::uint8_t { none, dot, mmla };

struct QuantisedKernels;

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

/// One panel of 3×3 filters in f32. A row of `taps` is a channel and a column is a filter.
struct WinogradFilters {
  Extent extent;
  Rows taps;           ///< Those of the first tap. Its pitch is a whole number of vectors.
  int64_t tap_stride;  ///< To the same place in the next tap.
};

/// F(2×2, 3×3) in f32. A transformed tile or filter has 18 *planes*: the 16 positions of a 4×4 square, and two for the
/// error check that routes/winograd.cpp describes. Each function may write up to the end of a row's last vector.
/// `outputs` says how many of a tile's 2×2 output pixels exist, which is fewer at an image's edge.
struct Winograd {
  static constexpr int floor_plane = 16;
  static constexpr int peak_plane = 17;
  static constexpr int planes = 18;

  /// Returns false if a filter counts exactly, or is so sparse that most tiles would fail the check. Otherwise it sets
  /// each filter's scale, which brings its weights near 1 so that the check's squares stay in range. It needs at least
  /// 16 channels.
  bool (*screen_filters)(const WinogradFilters& filters, float* scales);

  /// Writes [plane, channel, filter], with the pitch of `filters.taps`.
  void (*transform_filters)(const WinogradFilters& filters, const float* scales, std::byte* to, int64_t plane_stride);

  /// Writes a row of channels for each plane. The tile's pixels are `table[i * table_stride]`, in row-major order.
  void (*transform_tile)(const std::byte* const* table, int64_t table_stride, int64_t channels, Extent outputs,
                         const Rows& to);

  /// Turns a tile's sums, a row for each plane, into its output pixels in place: pixel (y, x) goes to row
  /// `x * planes / 2 + y`. Returns whether they pass the check. `roundings` counts the additions that a
  /// product went through, as a share of the number of channels.
  bool (*transform_sums)(const Rows& sums, int64_t columns, const float* scales, Extent outputs, float roundings);

  void (*apply_post_ops)(const Rows& sums, Extent extent, const PostOps& post_ops);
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
  int group;                 ///< The channels in a group. A tap has this many rows of weights, one after another.
  const std::byte* initial;  ///< What each channel's weighted sum starts from, or null for zeros.

  double divisor;  ///< Of an average.
  int64_t lowest;  ///< The stored integer type's lowest value, which a maximum over no pixels gives.
  PostOps post_ops;
};

/// `grouped` is for f32, in groups whose size is a power of two and at most a vector.
enum class WindowOp : std::uint8_t { depthwise, grouped, average, max };

using WindowKernel = void (*)(const WindowRun& run);

/// Windows over a *band*, which holds one whole vector of f32 channels for each pixel, the padding's included.
struct BandBlock {
  /// `windows` and `divisors` are read up to this far past the last pixel.
  static constexpr int overrun = 16;

  Extent extent;  ///< Output pixels by channels.
  const float* band;
  const std::int32_t* windows;         ///< For each output pixel, the offset of its window in the band.
  std::span<const std::int32_t> taps;  ///< Their offsets in a window.
  const float* weights;                ///< [place in group, tap, lane].
  int group;
  const float* divisors;  ///< An average's, for each output pixel.
  PostOps post_ops;

  /// If not 0, windows come in pairs whose second starts one pixel after the first, and a window's rows are runs of
  /// this many neighbouring pixels. The two then share their loads.
  int64_t paired_taps;
};

using BandKernel = void (*)(const BandBlock& block);

/// Offsets into the band and the weights of a PlanarBlock.
struct PlanarTap {
  std::int32_t pixel = 0;
  std::int32_t weight = 0;
};

/// Windows with a pixel in each lane: `out[filter][i] = Σ band[tap.pixel + i] * weights[tap.weight]`, or a pool.
struct PlanarBlock {
  /// In vectors. With fewer pixels than these hold, the kernel may read and write up to so many.
  /// It may always read one vector more.
  static constexpr int widest_tile = 8;

  int64_t groups;
  int64_t filters = 1;  ///< In each group.
  int64_t pixels;
  const float* band;
  int64_t band_stride;  ///< From group to group.
  std::span<const PlanarTap> taps;
  const float* weights;
  int64_t filter_stride;
  int64_t filters_per_bias = 1;
  const float* divisors;  ///< An average's, for each pixel.
  PostOps post_ops;       ///< The output has a row for each filter, and the bias an element. There is no addend.
};

/// The rows of a plane that are pooled into one line: where the first starts, and how many there are.
struct PooledLine {
  int64_t offset;
  int64_t rows;
};

struct Kernels {
  std::string_view name;  ///< As BATON_CPU_ISA spells it.
  int vector_bytes;
  int panel_bytes;  ///< The width of the microkernel's tile.
  bool fused_multiply_add;

  /// The optional instructions that routes may use. machine.cpp sets them in a copy of the table.
  ByteDots byte_dots = ByteDots::none;
  Bf16Dots bf16_dots = Bf16Dots::none;

  CopyKernel (*reader)(DType dtype);
  CopyKernel (*writer)(DType dtype);
  AccumulateKernel (*accumulate)(DType type);
  void (*gather)(const GatherBlock& block);
  void (*blend)(const BlendBlock& block);
  void (*copy_planes)(const Planes& from, const Planes& to, int64_t planes, Extent extent);

  /// `extent` is that of each plane in `from`. The columns of both are contiguous.
  void (*transpose_planes)(const Planes& from, const Planes& to, int64_t planes, Extent extent);

  /// `to[i] = first + i`.
  void (*iota)(int64_t first, std::span<int64_t> to);

  /// `to[i] = from[i] + indices[i] * stride`, or `offset_outside` unless `0 <= indices[i] < limit`. Returns whether all
  /// are inside.
  bool (*add_offsets)(Offsets from, std::span<const int64_t> indices, int64_t limit, int64_t stride, int64_t* to);

  /// `type` is the held type of the last argument.
  ElementwiseKernel (*function)(Op op, DType type);
  ElementwiseKernel (*activation)(Activation activation);  ///< On f32.

  /// A cast is a conversion from a held type to that of `to`, and then a narrowing. Each is null where it does nothing.
  ElementwiseKernel (*conversion)(DType from, DType to);
  ElementwiseKernel (*narrowing)(DType to);

  RowKernel (*row_function)(RowOp op);
  Reducer (*reducer)(Combine combine, DType type);

  /// For integers, these two obey only `out` and `addend` of the PostOps.
  GemmKernel (*gemm)(DType type);
  WindowKernel (*window)(WindowOp op, DType type);

  BandKernel (*band_window)(WindowOp op);

  /// Transposes a vector's worth of f32 planes into a band: pixel `i` goes to `band + places[i]`. There must be at
  /// least as many pixels as lanes.
  void (*planes_to_band)(const Rows& planes, std::span<const std::int32_t> places, float* band);

  void (*planar_window)(WindowOp op, const PlanarBlock& block);

  /// Writes the maxima or the sums of each line's rows. `extent` is planes by columns, which are contiguous.
  void (*pool_lines)(WindowOp op, const Planes& from, std::span<const PooledLine> lines, const Planes& to,
                     Extent extent);

  /// Pairs of bf16 summed in f32. Null for `none`.
  GemmKernel (*bf16_gemm)(Bf16Dots dots);

  /// Fours of bytes summed in i32 by one instruction. Null if `dots` has none for these dtypes.
  GemmKernel (*byte_dot_gemm)(ByteDots dots, DType a, DType b);

  /// For words of four i8 or u8, on any processor.
  GemmKernel (*int8_gemm)(DType a, DType b);

  /// Makes each row of 32-bit words in `to` from `group` rows of narrow elements. `extent` counts words.
  void (*interleave)(int group, const Rows& from, const Rows& to, Extent extent);

  /// For f32 and f64.
  GemvKernel (*gemv)(DType type);

  /// Null if the rows are longer than two vectors.
  TinyGemmKernel (*tiny)(Extent extent);

  Winograd (*winograd)();

  const QuantisedKernels* quantised;  ///< See quantised/kernels.hpp.

  int64_t lanes(DType type) const { return vector_bytes / size_of(type); }
  int64_t panel_columns(DType type) const { return panel_bytes / size_of(type); }
};

}  // namespace baton::cpu

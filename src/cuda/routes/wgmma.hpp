// The family of kernels/wgmma.cu, for Hopper. wgmma_variants.cpp lists its variants, wgmma_model.cpp predicts their
// times, and wgmma.cpp writes their kernels.
#pragma once

#include <numeric>

#include "cuda/routes/product.hpp"

namespace baton::cuda::wgmma {

/// A way to run a Conv that loads each pixel once for a whole line of the window. See kernels/wgmma_halo.cuh.
struct Halo {
  static constexpr int pixels = 64;  ///< In a patch of the output.

  int width = 0;  ///< Of a patch.
  int pitch = 0;  ///< The image's pixels in one of its lines.
  int taps = 1;

  int height() const { return pixels / width; }
  /// In a stage, where each patch starts a period of the swizzle.
  int rows() const { return static_cast<int>(round_up(pitch * height(), 8)); }
};

/// The facts about a problem from which variants are picked.
struct ProblemTraits {
  ProductSize size;
  int k_tile_bytes = cuda::k_tile_bytes;  ///< Fewer for short pixels, since TMA is slow to pad them.
  int64_t k_tiles = 0;
  bool is_windowed = false;  ///< A Conv that needs im2col, which a 1x1 Conv does not.
  bool has_groups = false;   ///< A tile must then end where its group does, or it would store over the next.
  bool is_fp8 = false;
  bool is_integer = false;
  bool is_bf16x3 = false;    ///< f32 at full precision: see kernels/wgmma_bf16x3.cuh.
  bool a_is_k_major = true;  ///< As the kernel will find it.
  bool b_is_k_major = true;
  bool has_wide_weights = false;       ///< `b` is a constant with many columns.
  bool streams_weights = false;        ///< Its time goes into reading a constant `b` from memory.
  int64_t line_pixels = 0;             ///< Of a Conv's output.
  std::array<int, 2> row_alignment{};  ///< Of each source's rows, in bytes, as far as a cache line's.

  int output_bytes = 0;
  bool can_be_persistent = false;    ///< There is one output, with contiguous columns.
  bool has_tma_store = false;        ///< TMA can store that output.
  std::optional<int> tma_residual;   ///< An input that TMA can load into the output's store stages.
  double epilogue_instructions = 0;  ///< For each element, roughly.
  double bytes = 0;

  /// With this, `size.m` counts whole patches, and a k-tile has a line of taps.
  std::optional<Halo> halo;
  int taps_in_k_tile() const { return halo ? halo->taps : 1; }

  bool defers_split_k = false;  ///< It always uses split-K, and the Reduce after it adds the partial sums.
};

std::optional<std::string> why_not(const Gpu& gpu, const Problem& problem);
ProblemTraits traits_of(const Gpu& gpu, const Problem& problem);

struct Variant {
  Tiling tiling;
  int consumers = 1;
  bool is_ping_pong = false;
  int loaded_rows = 0;  ///< The rows of `a` in a stage: the tile's, or fewer if the product has few.
  int stages = 0;
  int split_stages = 0;        ///< Of the second pipeline that bf16x3 has.
  int patch_width = 0;         ///< Of its Halo, if it has one.
  bool triggers_late = false;  ///< Its PDL trigger comes near its end, and not at its start.

  /// The TMA store boxes that each warp has in shared memory. With any, the kernel is persistent. With none, a block
  /// has one tile and uses the general epilogue.
  int store_stages = 0;
  int box_columns = 0;

  /// Only a specialised form leaves out `loaded_rows`, which follows from its sizes.
  std::string label(Form form) const;
  int accumulators_per_thread() const { return tiling.tile_m * tiling.tile_n / 128 / (is_ping_pong ? 1 : consumers); }
  int boxes_per_warp() const { return accumulators_per_thread() * 2 / box_columns; }
};

/// The rows of `a`, and of `a` and `b` together, that one of the pipeline's stages holds.
inline int a_rows_in_stage(const ProblemTraits& traits, const Variant& variant) {
  return traits.halo ? variant.loaded_rows / Halo::pixels * traits.halo->rows() : variant.loaded_rows;
}
inline int rows_in_stage(const ProblemTraits& traits, const Variant& variant) {
  return a_rows_in_stage(traits, variant) + (traits.taps_in_k_tile() * variant.tiling.tile_n);
}

inline bool has_tma_residual(const ProblemTraits& traits, const Variant& variant) {
  return variant.store_stages > 0 && traits.has_tma_store && traits.tma_residual &&
         variant.store_stages == variant.boxes_per_warp();
}

/// Such a tile has a store stage for each of its boxes.
inline bool drains_at_once(const ProblemTraits& traits) { return traits.has_tma_store && traits.output_bytes == 1; }

/// Bytes leave room for a second set of store stages, into which the next tile's residual loads.
inline int stage_sets(const ProblemTraits& traits, const Variant& variant) {
  return has_tma_residual(traits, variant) && traits.output_bytes == 1 ? 2 : 1;
}

/// A block's shared memory: the pipeline's stages, then the epilogue's memory, then the mbarriers.
struct SharedLayout {
  int64_t epilogue_offset = 0;
  int64_t barriers_offset = 0;
  int64_t bytes = 0;
};

SharedLayout layout_of(const ProblemTraits& traits, const Variant& variant);

/// The occupancy in blocks for each multiprocessor, up to 2.
int resident_blocks(const Gpu& gpu, const ProblemTraits& traits, const Variant& variant);

/// An operand that is not K-major is held in blocks of this many lines: the widest that its panel divides into.
inline int block_lines(int lines) { return std::gcd(lines, 64); }

double predict(const Gpu& gpu, const ProblemTraits& traits, const Variant& variant, Form form);

struct RankedVariant {
  Variant variant;
  Form form = Form::general;
  double seconds = 0;
};

/// The variant that `candidates` wants, if it can run. If none is wanted, the few of each form that are worth a trial,
/// best first. General forms come from a short list, so that new sizes find them compiled.
std::vector<RankedVariant> variants_to_offer(const Gpu& gpu, const ProblemTraits& traits, const Candidates& candidates);

/// Defines the function `name(accumulators, a, b, accumulates)`, which is one WGMMA of 64 rows by `columns`. `b` is a
/// descriptor, and so is `a` unless it is a fragment in registers. Only a descriptor of 16-bit elements can transpose.
struct WgmmaShape {
  int64_t columns = 0;
  bool has_a_in_registers = false;
  bool transposes_a = false;
  bool transposes_b = false;
};
void write_instruction(KernelWriter& kernel, const Name& name, const WgmmaShape& shape);

Kernel wgmma_kernel(const KernelSpec& spec, const ProblemTraits& traits, const Variant& variant);

}  // namespace baton::cuda::wgmma

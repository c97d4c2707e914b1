// What the tiled Matmul and Conv families share: the host's side of kernels/tiles.cuh.
#pragma once

#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"
#include "problem/cost.hpp"

namespace baton::cuda {

/// The main loop of every tensor-core kernel goes through k in k-tiles of this many bytes.
inline constexpr int k_tile_bytes = 128;

struct Tiling {
  int tile_m = 0;
  int tile_n = 0;
  int cluster_m = 1;
  int cluster_n = 1;
  int cluster_split_k = 1;  ///< Blocks of a cluster that split a tile's k, and reduce in shared memory.
  int64_t split_k = 1;      ///< Clusters that split it, whose partial sums a second kernel adds.

  int64_t clusters_down(const ProductSize& size) const { return ceil_div(size.m, tile_m * cluster_m); }
  int64_t clusters_across(const ProductSize& size) const { return ceil_div(size.n, tile_n * cluster_n); }
  int64_t clusters(const ProductSize& size) const {
    return split_k * size.batch * clusters_down(size) * clusters_across(size);
  }
  int cluster_size() const { return cluster_m * cluster_n * cluster_split_k; }

  /// As "128x64", with ",2x1" for a cluster of tiles, ",p4" for cluster split-K and ",k8" for split-K.
  std::string label() const;

  /// The tiling whose label follows the family in a route's name.
  static Tiling of_route(std::string_view name);

  /// False if the `wanted` route has another tile. Otherwise this takes that route's split-K, if one is wanted.
  bool adopt_split_k_of(std::string_view wanted);
};

/// The first positive number that follows `prefix` in a route's name: 8 for ",k" in "cuda.mma/64x64,k8".
int number_after(std::string_view name, std::string_view prefix, int otherwise);

/// The split-K that brings `tiling`, which has none yet, to about `blocks` blocks of at least `least_k_tiles` each.
int64_t split_k_to_fill(const ProductSize& size, const Tiling& tiling, int64_t k_tiles, int64_t least_k_tiles,
                        int64_t blocks);

/// The time of the split-K reduction, which is 0 without split-K.
double split_k_seconds(const Gpu& gpu, const ProductSize& size, int64_t split_k);

/// Declares the sizes and settings that tiles.cuh uses, and for a Conv with `is_windowed` those of window.cuh.
void write_tiling(KernelWriter& kernel, const Tiling& tiling, const ProductSize& size, int64_t k_tiles,
                  bool is_windowed);

/// The space of the outputs: [batch, row, column], with a Conv's groups side by side in the columns.
IndexSpace output_space(const Problem& problem, int max_width);
void write_outputs(KernelWriter& kernel, int max_width);

/// The spec of the product without its epilogue, whose one output is the partial sums in the workspace.
KernelSpec split_k_spec(KernelSequence& sequence, const KernelSpec& spec, int64_t split_k);

/// Adds the kernel that `write` gives for the spec. With split-K, `write` gets the `split_k_spec`, and the reduction
/// kernel follows.
void add_product(KernelSequence& sequence, const KernelSpec& spec, int64_t split_k,
                 const std::function<Kernel(const KernelSpec&)>& write);

/// A product with split-K whose partial sums another family's kernel adds.
struct DeferredSplitK {
  std::string label;
  Form form = Form::general;
  double seconds = 0;  ///< With the adding.
  int64_t split_k = 1;
  std::function<Kernel(const KernelSpec&)> write;  ///< It takes the `split_k_spec`.
};

/// A source with contiguous rows that are aligned to 16 bytes.
struct Matrix {
  int input = 0;
  bool is_k_major = true;
  int64_t pitch = 0;  ///< The leading dimension, in elements.
};

/// Source 0 or 1 of a Matmul, or source 1 of a Conv, if it is such a matrix.
std::optional<Matrix> matrix_of(const Problem& problem, int source);

/// Why this GPU's tensor cores can't multiply the dtype.
std::optional<std::string> why_not_on_this_gpu(const Gpu& gpu, DType dtype);

/// Why a tensor-core kernel can't copy the sources in aligned chunks, or multiply their dtypes on this GPU.
std::optional<std::string> why_not_tensor_cores(const Gpu& gpu, const Problem& problem);

/// Whether the sources are f32 that may not be rounded, so that tensor cores can only take them in three bf16 parts.
bool needs_bf16x3(const Problem& problem);

/// Adds the `k_major_copy` of each source that needs one.
void make_k_major(KernelSequence& sequence, KernelSpec& spec);
double make_k_major_seconds(const Gpu& gpu, const Problem& problem);

/// Declares ElementA and ElementB, and the macros BATON_ACCUMULATOR and BATON_BF16X3.
void write_elements(KernelWriter& kernel);

/// The types of one tensor-core instruction, as "f32.f16.f16", and its k.
std::string instruction_types(const Problem& problem);
int instruction_depth(const Problem& problem);

/// As `write_elements`, with the macro BATON_MMA, for kernels/warp_mma.cuh.
void write_warp_mma(KernelWriter& kernel);

}  // namespace baton::cuda

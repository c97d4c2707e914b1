// What the tiled Matmul and Conv families share: the host's side of kernels/tiles.cuh.
#pragma once

#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"
#include "problem/cost.hpp"

namespace baton::cuda {

/// Every tensor-core kernel walks k in steps of this many bytes.
inline constexpr int k_tile_bytes = 128;

struct Tiling {
  int tile_m = 0;
  int tile_n = 0;
  int cluster_m = 1;
  int cluster_n = 1;
  int cluster_split_k = 1;  ///< Blocks of a cluster that share a tile's steps.
  int64_t split_k = 1;      ///< Clusters that do, and whose sums a second kernel adds.

  int64_t clusters_down(const ProductSize& size) const { return ceil_div(size.m, tile_m * cluster_m); }
  int64_t clusters_across(const ProductSize& size) const { return ceil_div(size.n, tile_n * cluster_n); }
  int64_t clusters(const ProductSize& size) const {
    return split_k * size.batch * clusters_down(size) * clusters_across(size);
  }
  int cluster_size() const { return cluster_m * cluster_n * cluster_split_k; }

  /// As "128x64", with ",2x1" for a cluster of tiles, ",p4" for parts and ",k8" for slices.
  std::string label() const;

  /// The tiling whose label follows the family in a route's name.
  static Tiling of_route(std::string_view name);

  /// False if the `wanted` route has another tile. Otherwise this takes that route's split-K, if one is wanted.
  bool adopt_split_k_of(std::string_view wanted);
};

/// The first positive number that follows `prefix` in a route's name: 8 for ",k" in "cuda.mma/64x64,k8".
int number_after(std::string_view name, std::string_view prefix, int otherwise);

/// How many slices of at least `least_k_tiles` bring `tiling`, which has one, to about `blocks` blocks.
int64_t split_k_to_fill(const ProductSize& size, const Tiling& tiling, int64_t k_tiles, int64_t least_k_tiles,
                        int64_t blocks);

/// What adding the slices takes. 0 if there is only one.
double split_k_seconds(const Gpu& gpu, const ProductSize& size, int64_t split_k);

/// Declares the sizes and settings that tiles.cuh uses, and for a Conv with `is_windowed` those of window.cuh.
void write_tiling(KernelWriter& kernel, const Tiling& tiling, int64_t k_tiles, bool is_windowed);

/// The space of the outputs: [batch, row, column], with a Conv's groups side by side in the columns.
IndexSpace output_space(const Problem& problem, int max_width);
void write_outputs(KernelWriter& kernel, int max_width);

/// The job of the product alone, whose one output takes each slice's sums into the workspace.
KernelSpec split_k_spec(KernelSequence& sequence, const KernelSpec& spec, int64_t split_k);

/// Adds the kernel that `write` gives for the job. With several slices that is the sliced job, and the kernel that
/// adds their sums follows.
void add_product(KernelSequence& sequence, const KernelSpec& spec, int64_t split_k,
                 const std::function<Kernel(const KernelSpec&)>& write);

/// A source that lies in aligned rows, along k or across it.
struct Matrix {
  int input = 0;
  bool is_k_major = true;
  int64_t pitch = 0;  ///< From one of those rows to the next, in elements.
};

/// Source 0 or 1 of a Matmul, or source 1 of a Conv, if it lies so.
std::optional<Matrix> matrix_of(const Problem& problem, int source);

/// Why a tensor-core kernel can't copy the sources in aligned chunks, or multiply their dtypes on this GPU.
std::optional<std::string> why_not_tensor_cores(const Gpu& gpu, const Problem& problem);

/// Tensor cores transpose only 16-bit elements. This has any others copied so that they lie along k.
void make_k_major(KernelSequence& sequence, KernelSpec& spec);
double make_k_major_seconds(const Gpu& gpu, const Problem& problem);

/// Declares ElementA and ElementB, and the macro BATON_ACCUMULATOR. Returns the instructions' types, as "f32.f16.f16".
std::string write_elements(KernelWriter& kernel);

/// The same, and the macro BATON_MMA, for kernels/warp_mma.cuh.
void write_warp_mma(KernelWriter& kernel);

}  // namespace baton::cuda

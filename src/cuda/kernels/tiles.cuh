// The tile scheduler: which tile of a product a block computes. A Matmul is `batches` products of [m, k] by [k, n]. So
// is a Conv, as an implicit GEMM: its batches are its groups, m counts output pixels, n a group's filters, and k one
// filter's elements. The main loop goes through k in k-tiles.
#pragma once

#include "generated.cuh"

using Accumulator = config::Accumulator;

struct Tile {
  Index batch, row, column;
  Index slice;  ///< Of a split-K, whose partial sums go to the workspace for split_k_reduce.cu.
  Index first_k_tile, k_tiles;
};

/// The tile of the block with `rank` in cluster `number`. A cluster is either `cluster_m` by `cluster_n` neighbouring
/// tiles, or one tile whose k is split `cluster_split_k` ways. The order is swizzled: clusters go down a band of rows
/// before they go across, so that those which run together share operands in L2.
template <int cluster_m = 1, int cluster_n = 1, int cluster_split_k = 1>
Tile tile_at(const Arguments& args, Index number, int rank = 0) {
  const auto [product, in_product] = divide(number, args.clusters_in_product);
  const auto [slice, batch] = divide(product, args.batch_divisor);
  const auto [band, in_band] = divide(in_product, args.clusters_in_band);
  const auto [across, down] =
      band < args.whole_bands ? divide(in_band, config::band_height) : divide(in_band, args.last_band_height);

  const Index share = slice * cluster_split_k + rank % cluster_split_k;
  const auto [k_tiles, longer_shares] = divide(args.k_tiles, args.shares);
  return {.batch = batch,
          .row = ((band * config::band_height + down) * cluster_m + rank % cluster_m) * config::tile_m,
          .column = (across * cluster_n + rank / cluster_m % cluster_n) * config::tile_n,
          .slice = slice,
          .first_k_tile = share * k_tiles + smaller(share, longer_shares),
          .k_tiles = k_tiles + (share < longer_shares)};
}

/// Where Outputs has the element at `row` and `column` of the tile's product.
inline Point output_point(const Arguments& args, const Tile& tile, Index row, Index column) {
  if constexpr (config::is_conv) return {tile.slice, row, tile.batch * args.n + column};
  return {tile.slice * args.batches + tile.batch, row, column};
}

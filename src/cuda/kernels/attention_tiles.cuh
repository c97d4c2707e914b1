// How an Attention is cut into work, for both flash attention kernels. The scores of one batch are `m` rows by `n`
// keys, in tiles of `tile_m` by `tile_n`. One piece of work is a tile of queries, and the range of key tiles that its
// masks leave. With split-KV, several blocks share that range, and attention_combine.cu joins their results.
#pragma once

#include "generated.cuh"

#include "attention_flags.cuh"

/// The position of `batch` along a run of the batch axes: one of `extent`, with `inner` batches to each.
inline Index batch_position(Index batch, auto inner, auto extent) {
  return divide(divide(batch, inner).quotient, extent).remainder;
}

inline Division divide_by_splits(const Arguments& args, Index number) {
#if BATON_SPLIT_KV
  return divide(number, args.split_divisor);
#else
  return {number, 0};
#endif
}

struct QueryTile {
  Index batch, first_row, split;

  /// The batch at which Outputs has its results. With split-KV, each split has batches of its own in the workspace.
  Index output_batch(const Arguments& args) const {
#if BATON_SPLIT_KV
    return split * args.batches + batch;
#else
    return batch;
#endif
  }
};

/// Batches are taken in sections, whose keys fit in the L2 cache together. A section starts with its last rows: under a
/// causal mask they have the most keys, and so the short tiles are left to fill the gaps at the end.
inline QueryTile query_tile_at(const Arguments& args, Index number) {
  const auto [tile, split] = divide_by_splits(args, number);
  const auto [section, in_section] = divide(tile, args.tiles_in_section);
#if BATON_CLASSIFIES_TILES
  const auto [from_end, batch] = section < args.whole_sections ? divide(in_section, args.section_divisor)
                                                               : divide(in_section, args.last_section_divisor);
  return {section * args.batches_in_section + batch, (args.row_tiles - 1 - from_end) * config::tile_m, split};
#else
  return {section, in_section * config::tile_m, split};
#endif
}

/// The key tiles from `begin` up to `end`.
struct TileRange {
  Index begin, end;

  bool contains(Index tile) const { return tile >= begin && tile < end; }
};

struct KeyTiles {
  TileRange visited;   ///< It is never empty.
  TileRange unmasked;  ///< In these, a score is `Unmasked` times `scale`.
  f32 scale;
  bool has_mask_bits;  ///< In the other tiles it is too, except for the keys that the summary's bits hide.
};

#if BATON_MASK_SUMMARY
/// The number of a tile in the summary that attention_prepass.cu leaves.
inline Index summary_tile(const Arguments& args, Index batch, Index row, Index key_tile) {
  const Index row_tile = smaller(row / config::tile_m, args.summary_row_tiles - 1);
  const Index summary_batch = batch_position(batch, args.summary_inner, args.summary_extent);
  return (summary_batch * args.summary_row_tiles + row_tile) * args.key_tiles + key_tile;
}
#endif

#if BATON_CLASSIFIES_TILES
inline int flags_of(const Arguments& args, const QueryTile& tile, Index key_tile) {
#if BATON_MASK_SUMMARY
  return args.summary[summary_tile(args, tile.batch, tile.first_row, key_tile)];
#else
  // A tile of packed heads may hold any row, so its flags are those of all rows from the first on.
  const Index row = config::packs_heads ? 0 : tile.first_row;
  return values_of<TileFlags>(args, {tile.batch, row, key_tile * config::tile_n})[0];
#endif
}

/// Whether each query sees the key at its own position, counted from the end. That anchors a sliding window which is
/// too narrow for all the tile's rows to share a key.
inline bool sees_own_keys(const Arguments& args, const QueryTile& tile) {
#if BATON_TESTS_OWN_KEYS
  int flags = tile_anchored;
#pragma unroll 1
  for (int offset = lane_id(); offset < config::tile_m; offset += warp_size) {
    const Index row = smaller(tile.first_row + offset, args.m - 1);
    flags &= values_of<ScoreFlags>(args, {tile.batch, row, max(row + args.n - args.m, Index(0))})[0];
  }
  return __all_sync(full_mask, flags);
#else
  return false;
#endif
}

/// Narrows the ranges to what the masks leave. Each lane classifies one of 32 key tiles at a time.
inline void classify(const Arguments& args, const QueryTile& tile, KeyTiles& keys) {
  TileRange present{args.key_tiles, 0}, visible{args.key_tiles, 0}, unmasked{0, 0};
  bool is_anchored = false, is_binary = true;
#pragma unroll 1
  for (Index first = 0; first < args.key_tiles; first += warp_size) {
    const Index own = first + lane_id();
    const int flags = own < args.key_tiles ? flags_of(args, tile, own) : tile_absent | tile_hidden | tile_binary;
    const auto widen = [&](TileRange& range, u32 lanes) {
      if (lanes != 0) range = {smaller(range.begin, first + __ffs(lanes) - 1), first + warp_size - __clz(lanes)};
    };
    widen(present, __ballot_sync(full_mask, (flags & tile_absent) == 0));
    widen(visible, __ballot_sync(full_mask, (flags & tile_hidden) == 0));
    is_anchored |= __any_sync(full_mask, flags & tile_anchored);
    is_binary &= __all_sync(full_mask, flags & tile_binary);

    // Only the first run of unmasked tiles is kept.
    const u32 lanes = __ballot_sync(full_mask, (flags & tile_unmasked) != 0);
    if (unmasked.begin == unmasked.end && lanes != 0) unmasked.begin = unmasked.end = first + __ffs(lanes) - 1;
    if (unmasked.end >= first) unmasked.end += __clz(__brev(~(lanes >> (unmasked.end - first))));
  }
  if (!is_anchored) is_anchored = sees_own_keys(args, tile);
  keys.visited = is_anchored ? visible : present;
  keys.unmasked = unmasked;
  keys.has_mask_bits = BATON_MASK_SUMMARY && is_anchored && is_binary;
}
#endif

/// All lanes of a warp call this together.
inline KeyTiles key_tiles_of(const Arguments& args, const QueryTile& tile) {
  KeyTiles keys{{0, args.key_tiles}, {0, args.key_tiles}, values_of<Scale>(args, {tile.batch})[0]};
#if BATON_CLASSIFIES_TILES
  classify(args, tile, keys);
#endif
  // The lazy softmax takes a row's maximum before it scales, which is right only for an ordinary positive scale.
  if (!config::has_unmasked_path || !(keys.scale > 1e-30f && keys.scale < 1e30f)) {
    keys.unmasked = {0, 0};
    keys.has_mask_bits = false;
  }
  if constexpr (!BATON_CLASSIFIES_TILES && !BATON_SPLIT_KV) return keys;

  // Every split gets a tile, even if all are hidden. Its scores then say what the row's result is.
  const Index count = max(keys.visited.end - keys.visited.begin, Index(args.splits));
  const auto [share, longer_shares] = divide_by_splits(args, count);
  const Index begin =
      smaller(keys.visited.begin, args.key_tiles - count) + tile.split * share + smaller(tile.split, longer_shares);
  keys.visited = {begin, begin + share + (tile.split < longer_shares)};
  return keys;
}

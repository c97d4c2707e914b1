// Flash attention on the warp-level tensor-core instructions, in the manner of FlashAttention-2. A block owns a tile of
// queries and loops over the key tiles, which its Operands load. A warp multiplies some of the
// queries with its share of the tile's keys, takes the online softmax in its registers, and adds the weighted values to
// its accumulators. Where `warps_n` warps share the keys, they agree on each row's maximum at the end, and are added.
#include "attention_scores.cuh"
#include "epilogue.cuh"
#include "online_softmax.cuh"
#if BATON_BF16X3
#include "attention_bf16x3.cuh"
#else
#include "attention_products.cuh"
#endif

using Softmax = OnlineSoftmax<Scores, config::has_lazy_softmax>;

/// Scales the weighted values so that those of the warps which share the keys add up to the result. `shared` has room
/// for each such warp's rows. This warp's start at `row` of the tile, and at `corner` of the outputs.
inline void finish_rows(const Arguments& args, WeightedValues& weighted_values, const Softmax& softmax,
                        SoftmaxRow* shared, Point corner, int row, int share) {
  constexpr bool is_shared = config::warps_n > 1;
  const bool leads_quad = lane_id() % 4 == 0;
  SoftmaxRow own[Scores::lane_rows];
#pragma unroll
  for (int i = 0; i < Scores::lane_rows; ++i) {
    own[i] = softmax.whole_row(i);
    if (is_shared && leads_quad) shared[share * config::tile_m + row + Scores::row_of(i)] = own[i];
  }
  if constexpr (is_shared) __syncthreads();
#pragma unroll
  for (int i = 0; i < Scores::lane_rows; ++i) {
    SoftmaxRow shares[config::warps_n];
#pragma unroll
    for (int other = 0; other < config::warps_n; ++other)
      shares[other] = is_shared ? shared[other * config::tile_m + row + Scores::row_of(i)] : own[i];
    const SoftmaxRow all = is_shared ? SoftmaxRow::merged(shares) : own[i];
    const f32 weight = is_shared ? all.factor_for(own[i]) : 1;
    const Point at{corner[0], corner[1] + Scores::row_of(i)};
    weighted_values.scale_row(i, finish_row(args, all, weight, at, leads_quad && share == 0));
  }
}

/// While the previous kernel still runs, this takes the misses in the constant cache and the TLB that would otherwise
/// delay the first loads. A prefetch into the L2 cache can't leave stale data.
inline void warm_up(const Arguments& args, const QueryTile& tile) {
  const auto prefetch = [](const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); };
#ifndef BATON_LINK
  prefetch(QuerySource::address(args, {tile.batch, tile.first_row}));
#endif
  prefetch(KeySource::address(args, {tile.batch}));
  prefetch(ValueSource::address(args, {tile.batch}));
  prefetch(Outputs::output0(args, {tile.output_batch(args), tile.first_row}));
}

extern "C" __global__ void __launch_bounds__(threads, config::least_resident)
    attention(const __grid_constant__ Arguments args) {
  __builtin_assume(threadIdx.x < threads);
  const QueryTile tile = query_tile_at(args, blockIdx.x);
  const int row = warp_id() / config::warps_n * warp_rows;
  const int share = warp_id() % config::warps_n;
  Operands operands{{args, tile, row, share * warp_keys}};

  if constexpr (has_pdl) warm_up(args, tile);
  pdl_wait();
  operands.load_queries();
  const KeyTiles keys = key_tiles_of(args, tile);
  operands.start(keys.visited.begin);
  WeightedValues weighted_values;
  Softmax softmax;
#pragma unroll 1
  for (Index key_tile = keys.visited.begin; key_tile < keys.visited.end; ++key_tile) {
    const Point corner{tile.batch, tile.first_row + row, key_tile * config::tile_n + share * warp_keys};
    const ScorePath path{keys.unmasked.contains(key_tile), keys.has_mask_bits};
    ScoreFunction<Score, Scores> score{args, corner};
    if (path.is_general()) score.load();
    operands.acquire(key_tile, key_tile + 1 < keys.visited.end);
    Scores scores = operands.multiply_keys();
    path.apply(args, corner, scores, [&] { score.apply(scores); });
    if (softmax.update(scores, path.is_general() ? 1 : keys.scale)) softmax.rescale(weighted_values);
    if constexpr (config::bounds_sums) softmax.bound_sums(scores, weighted_values);
    operands.multiply_values(weighted_values, scores);
  }

  const Index batch = tile.output_batch(args);
  const auto locate = [&](int down, int across) {
    const Index query = tile.first_row + down;
    return Target{{batch, query, across}, query < args.m ? config::value_size - across : 0};
  };
  using Epilogue = TileEpilogue<config::tile_m, Values::slices * 16, threads, config::warps_n, decltype(locate)>;
  static_assert(Epilogue::bytes + config::warps_n * config::tile_m * sizeof(SoftmaxRow) == config::epilogue_bytes);
  Epilogue epilogue{args, locate};
  f32* const partials = reinterpret_cast<f32*>(shared_memory);
  __syncthreads();
  finish_rows(args, weighted_values, softmax, reinterpret_cast<SoftmaxRow*>(shared_memory + Epilogue::bytes),
              {batch, tile.first_row + row}, row, share);
  weighted_values.for_each_pair([&](int down, int across, f32 first, f32 second) {
    epilogue.deposit(partials, share * config::tile_m + row + down, across, first, second);
  });
  __syncthreads();
  epilogue.write(partials);
}

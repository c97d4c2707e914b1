// Runs before a flash attention kernel. It zeroes the counter of the dynamic tile scheduler, and summarises a mask that
// is a tensor: a block evaluates the flags of every score in one tile, and stores those that all of them have. It also
// stores a bit for each score, row by row, that says whether its key is visible.
#include "generated.cuh"

#include "attention_flags.cuh"

#if BATON_MASK_SUMMARY
inline void summarise(const Arguments& args) {
  constexpr int warps = config::threads / warp_size;
  const auto [rest, key_tile] = divide(Index(blockIdx.x), args.key_tile_divisor);
  const auto [batch, row_tile] = divide(rest, args.row_tile_divisor);
  constexpr int rows = config::tile_m / warps;
  constexpr int words = ceil_div(config::tile_n, warp_size);
  const int first_row = threadIdx.x / warp_size * rows;

  // All loads start before any is used. A position past the end stands for the last one, which changes no flag.
  const auto point = [&](int i) {
    const Index key = key_tile * config::tile_n + smaller(i % words * warp_size + lane_id(), config::tile_n - 1);
    return Point{batch * args.batch_step, smaller(row_tile * config::tile_m + first_row + i / words, args.m - 1),
                 smaller(key, args.n - 1)};
  };
  TileFlags::Inputs inputs[rows * words];
#pragma unroll
  for (int i = 0; i < rows * words; ++i) inputs[i] = TileFlags::read(args, point(i), 1);

  // Each lane collects every 32nd of the warp's words, which lie side by side in memory.
  u32 bits[ceil_div(rows * words, warp_size)] = {};
  int flags = args.has_mask_bits != 0 ? -1 : ~tile_binary;
#pragma unroll
  for (int i = 0; i < rows * words; ++i) {
    const int own = TileFlags::value(args, point(i), inputs[i], NoResults{})[0];
    const bool is_first_key = i % words == 0 && lane_id() == 0;
    flags &= own | (is_first_key ? 0 : tile_anchored) | ((own & (tile_unmasked | tile_hidden)) != 0 ? tile_binary : 0);
    const u32 word = __ballot_sync(full_mask, (own & tile_unmasked) != 0);
    if (lane_id() == i % warp_size) bits[i / warp_size] = word;
  }
#pragma unroll
  for (int i = 0; i < rows * words; i += warp_size) {
    if (args.has_mask_bits != 0 && i + lane_id() < rows * words)
      args.mask_bits[(Index(blockIdx.x) * config::tile_m + first_row) * words + i + lane_id()] = bits[i / warp_size];
  }

  int common = 0;
#pragma unroll
  for (int bit = 1; bit <= tile_binary; bit *= 2) common |= __syncthreads_and(flags & bit) ? bit : 0;
  if (threadIdx.x == 0) args.summary[blockIdx.x] = common;
}
#endif

extern "C" __global__ void __launch_bounds__(config::threads, 2)
    attention_prepass(const __grid_constant__ Arguments args) {
  pdl_wait();
#if BATON_DYNAMIC_SCHEDULE
  if (blockIdx.x == 0 && threadIdx.x == 0) *args.claimed_tiles = 0;
#endif
#if BATON_MASK_SUMMARY
  summarise(args);
#endif
}

// A Matmul or an implicit-GEMM Conv on Hopper's WGMMA and TMA, as a warp-specialised kernel.
//
// Two producer threads, one for each operand, fill a pipeline of stages through TMA. A stage holds one k-tile, which is
// 128 bytes of k, or fewer for short pixels. One or two consumer warpgroups multiply from the stages and run the
// epilogue. Two consumers either split each tile's rows (cooperative), or take alternate tiles, so that one multiplies
// while the other stores (ping-pong). With BATON_PERSISTENT, a block loops over many tiles. With BATON_BF16X3, the main
// loop is wgmma_bf16x3.cuh's. With BATON_HALO, a Conv loads its pixels as wgmma_halo.cuh says.
//
// If the product has few rows, a stage holds only those. WGMMA still reads 64 rows, which overlap other data, and the
// results of the extra rows are never stored.
#include "wgmma_epilogues.cuh"
#if BATON_BF16X3
#include "wgmma_bf16x3.cuh"
#endif

constexpr int consumer_warps = config::consumers * 4;
constexpr int instructions_in_k_tile = k_tile_bytes / 32;

/// A memory-bound kernel triggers the next one only this many k-tiles before its last load. The next kernel's prefetch
/// of its weights then keeps the memory busy while this one drains. 1 and 14 are slower on an H200.
constexpr int k_tiles_after_trigger = 6;

/// Calls `visit(tile, is_last)` for each of this block's tiles.
void for_each_tile(const Arguments& args, const auto& visit) {
  const Index clusters = gridDim.x / cluster_size;
  Index number = blockIdx.x / cluster_size;
  bool is_last;
#pragma unroll 1
  do {
    is_last = !BATON_PERSISTENT || number + clusters >= args.tiles;
    visit(own_tile(args, number), is_last);
    number += clusters;
  } while (!is_last);
}

/// The producer of one operand. That of constant weights skips the PDL wait, and so prefetches them.
template <class Loader>
void produce(const Arguments& args) {
  PipelineState state;
  bool is_first = true;
  for_each_tile(args, [&](const Tile& tile, bool is_last) {
    const Loader loader{args, tile};
    if (!Loader::is_constant && is_first) pdl_wait(!config::triggers_late);
    is_first = false;
#pragma unroll 1
    for (Index k_tile = 0; k_tile < tile.k_tiles; ++k_tile, state.advance()) {
      if constexpr (config::triggers_late && !Loader::is_constant) {
        if (is_last && k_tile + k_tiles_after_trigger == tile.k_tiles) pdl_trigger();
      }
      state.wait_until_empty();
      state.full().arrive_expect_tx(Loader::bytes_in_k_tile(args));
      loader.load(state.memory() + Loader::offset, state.full(), tile.first_k_tile + k_tile);
    }
  });
  state.drain();
}

#if BATON_BF16X3
inline void consume(const Arguments& args, int consumer) {
  PipelineState state;
  SplitMultiplier multiplier{consumer};
  u32 count = 0;
  pdl_wait();
  for_each_tile(args, [&](const Tile& tile, bool /*is_last*/) {
    Epilogue epilogue{args, tile, count++};
    Accumulators accum;
    multiplier.multiply(accum, state, tile.k_tiles);
    epilogue.write(accum);
  });
  multiplier.close();
  Epilogue::close();
}

inline void split(const Arguments& args) {
  PipelineState state;
  SplitPipeline parts;
  for_each_tile(args, [&](const Tile& tile, bool /*is_last*/) {
#pragma unroll 1
    for (Index k_tile = 0; k_tile < tile.k_tiles; ++k_tile) split_b(state, parts);
  });
}
#else
/// Issues the WGMMAs of one k-tile for one block of 64 rows.
inline void multiply_block(Accumulator (&accum)[config::tile_n / 2], u32 stage, int block, bool accumulates) {
  constexpr int a_stride = OperandA::is_k_major ? k_tile_bytes / instructions_in_k_tile : 16 * OperandA::row_bytes;
  constexpr int b_stride = OperandB::is_k_major ? k_tile_bytes / instructions_in_k_tile : 16 * OperandB::row_bytes;
#pragma unroll
  for (int tap = 0; tap < config::taps_in_k_tile; ++tap) {
    const u64 a = descriptor_of_a(stage, block, tap);
    const u64 b =
        matrix_descriptor<OperandB::row_bytes>(stage + OperandB::offset + tap * config::tile_n * k_tile_bytes);
#pragma unroll
    for (int i = 0; i < instructions_in_k_tile; ++i)
      wgmma_instruction(accum, a + i * a_stride / 16, b + i * b_stride / 16, accumulates || tap + i > 0);
  }
}

/// The main loop of one tile. It calls `on_started` once the last WGMMAs have been issued.
void multiply(Accumulators& accum, PipelineState& state, Index k_tiles, int first_block, const auto& on_started) {
  if constexpr (is_fp8<config::ElementA>) {
    // Tensor cores accumulate fp8 products with about 13 bits, so each k-tile's sum is added to f32 registers.
#pragma unroll
    for (int i = 0; i < row_blocks * config::tile_n / 2; ++i) (&accum[0][0])[i] = 0;
#pragma unroll 1
    for (Index k_tile = 0; k_tile < k_tiles; ++k_tile, state.advance()) {
      state.wait_until_full();
#pragma unroll
      for (int block = 0; block < row_blocks; ++block) {
        Accumulator part[config::tile_n / 2];
        wgmma_fence();
        multiply_block(part, state.memory(), first_block + block, false);
        wgmma_commit();
        wgmma_wait<0>();
        fence_accumulators(part);
        if (block == row_blocks - 1) state.release();
#pragma unroll
        for (int i = 0; i < config::tile_n / 2; ++i) accum[block][i] += part[i];
        fence_accumulators(accum[block]);
      }
    }
    on_started();
  } else {
    PipelineState previous;
    Index k_tile = 0;
#pragma unroll 1
    do {
      state.wait_until_full();
      wgmma_fence();
#pragma unroll
      for (int block = 0; block < row_blocks; ++block) {
        multiply_block(accum[block], state.memory(), first_block + block, k_tile > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (k_tile > 0) previous.release();
      previous = state;
      state.advance();
    } while (++k_tile < k_tiles);
    on_started();
    wgmma_wait<0>();
#pragma unroll
    for (auto& block : accum) fence_accumulators(block);
    previous.release();
  }
}

inline void consume(const Arguments& args, int consumer) {
  constexpr int first_order_barrier = 2;
  const int first_block = consumer % tile_consumers * row_blocks;
  PipelineState state;
  u32 count = 0;
  for_each_tile(args, [&](const Tile& tile, bool is_last) {
    const u32 number = count++;
    if (number == 0) pdl_wait(!config::triggers_late);
    if (config::is_ping_pong && number % 2 != consumer) return state.skip(tile.k_tiles);
    Epilogue epilogue{args, tile, config::is_ping_pong ? number / 2 : number};
    if (config::is_ping_pong && number > 0) named_barrier_sync(first_order_barrier + consumer, 2 * warpgroup_size);
    Accumulators accum;
    multiply(accum, state, tile.k_tiles, first_block, [&] {
      if (config::is_ping_pong && !is_last)
        named_barrier_arrive(first_order_barrier + 1 - consumer, 2 * warpgroup_size);
    });
    epilogue.write(accum);
  });
  Epilogue::close();
}
#endif

extern "C" __global__ void __launch_bounds__(config::threads, config::resident)
    wgmma(const __grid_constant__ Arguments args) {
  const int warp = warp_id();
  if (warp == 0 && elect_one()) init_barriers<config::stages>(PipelineState{}.full(), 2);
  if (warp == 2 && elect_one())
    init_barriers<config::stages>(PipelineState{}.empty(), multicast_size * tile_consumers * 4);
  if (warp == 3 && elect_one()) init_barriers<consumer_warps>(epilogue_barrier(0), 1);
#if BATON_BF16X3
  if (warp == 4 && elect_one()) SplitPipeline::init(splitter_warps, consumer_warps);
#endif
  if (warp == 1 && elect_one()) {
    prefetch_tensor_map(args.a_map);
    prefetch_tensor_map(args.b_map);
#if BATON_TMA_STORE
    prefetch_tensor_map(args.output_map);
#endif
  }
  __syncthreads();
  if constexpr (cluster_size > 1) cluster_arrive(), cluster_wait();

  constexpr int first_producer = consumer_warps + (BATON_BF16X3 ? 4 : 0);
  if (warp < consumer_warps) {
    if constexpr (config::reallocates_registers) setmaxnreg_inc<BATON_BF16X3 ? 200 : 232>();
    consume(args, warp / 4);
#if BATON_BF16X3
  } else if (warp < first_producer) {
    if constexpr (config::reallocates_registers) setmaxnreg_dec<72>();
    split(args);
#endif
  } else {
    if constexpr (config::reallocates_registers) setmaxnreg_dec<40>();
    if (warp == first_producer && elect_one()) produce<LoaderA>(args);
#if BATON_INTERLEAVES
    if (warp == first_producer + 1 && elect_one()) produce<InterleavingLoaderB>(args);
#else
    if (warp == first_producer + 1 && elect_one()) produce<LoaderB>(args);
#endif
  }
}

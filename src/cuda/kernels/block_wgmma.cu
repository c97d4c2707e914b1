// Many rows by block-quantised weights, on Hopper: a decoder's prompt. Only WGMMA's first operand can come from
// registers, so the kernel computes the transposed product. Each consumer warp dequantises one panel, as its 16 of the
// instruction's 64 rows, while the tensor cores multiply the fragments before. The tile's rows of `a` are the second
// operand, which a producer thread loads through TMA, 64 of k to a stage.
#include "tiles.cuh"

#include "epilogue.cuh"
#include "pipeline.cuh"
#include "weight_pipeline.cuh"

constexpr int consumer_warps = tile_n / panel_columns;
constexpr int consumer_threads = consumer_warps * warp_size;
constexpr int row_bytes = 128;
constexpr int stage_depth = row_bytes / sizeof(ElementA);
constexpr int stages_in_tile = tile_depth / stage_depth;
constexpr int instructions_in_stage = stage_depth / 16;

using Stages = Pipeline<stages, tile_m * row_bytes, 0, barriers_offset>;

inline void produce(const Arguments& args, const Tile& tile) {
  prefetch_tensor_map(args.a_map);
  pdl_wait();
  Stages state;
#pragma unroll 1
  for (Index number = 0; number < tile.k_tiles * stages_in_tile; ++number, state.advance()) {
    const int k = tile.first_k_tile * tile_depth + number * stage_depth;
    state.wait_until_empty();
    state.full().arrive_expect_tx(tile_m * row_bytes);
    tma_load<false, false>(state.memory(), state.full(), args.a_map, {k, int(tile.row), 0, 0});
  }
}

/// The first operand of the k-tile's instruction `number`, which covers two groups.
inline Lanes<u32, 4> fragment_of(const WeightStage& stage, int number) {
  Lanes<u32, 4> fragment;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Weights weights = stage.weights(number / 2, number % 2 * 2 + i / 2);
    fragment[i] = weights.neighbours<ElementA>(i % 2, lane_id() % 4);
  }
  return fragment;
}

inline void multiply(f32 (&accum)[tile_m / 2], WeightPipeline& pipeline) {
  Stages state, previous;
  bool has_started = false;
#pragma unroll 1
  do {
    const WeightStage weights = pipeline.wait();
#pragma unroll
    for (int stage = 0; stage < stages_in_tile; ++stage) {
      Lanes<u32, 4> fragments[instructions_in_stage];
#pragma unroll
      for (int i = 0; i < instructions_in_stage; ++i)
        fragments[i] = fragment_of(weights, stage * instructions_in_stage + i);
      state.wait_until_full();
      wgmma_fence();
      const u64 rows = matrix_descriptor<row_bytes>(state.memory());
#pragma unroll
      for (int i = 0; i < instructions_in_stage; ++i)
        wgmma_instruction(accum, fragments[i], rows + i * (row_bytes / instructions_in_stage) / 16,
                          has_started || i > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (has_started) previous.release();
      has_started = true;
      previous = state;
      state.advance();
    }
    pipeline.advance();
  } while (!pipeline.is_done());
  wgmma_wait<0>();
  fence_accumulators(accum);
}

inline void consume(const Arguments& args, const Tile& tile) {
  if constexpr (!b_is_constant) pdl_wait();
  WeightPipeline pipeline{args, tile.column / panel_columns + warp_id(), tile.first_k_tile,
                          tile.first_k_tile + tile.k_tiles};
  if constexpr (b_is_constant) pdl_wait();
  f32 accum[tile_m / 2];
  multiply(accum, pipeline);

  const auto locate = [&](int down, int across) {
    const Index row = tile.row + down, column = tile.column + across;
    return Target{output_point(args, tile, row, column), row < args.m ? args.n - column : 0};
  };
  using Epilogue = TileEpilogue<tile_m, tile_n, consumer_threads, 1, decltype(locate)>;
  static_assert(Epilogue::bytes <= weights_offset);
  Epilogue epilogue{args, locate};
  f32* const sums = reinterpret_cast<f32*>(shared_memory);
  named_barrier_sync(1, consumer_threads);
#pragma unroll
  for (int i = 0; i < tile_m / 4; ++i) {
    const int first = i / 2 * 4 + i % 2;
    epilogue.deposit(sums, i / 2 * 8 + lane_id() % 4 * 2 + i % 2, warp_id() * panel_columns + lane_id() / 4 * 2,
                     accum[first], accum[first + 2]);
  }
  named_barrier_sync(1, consumer_threads);
  epilogue.write(sums);
}

extern "C" __global__ void __launch_bounds__(consumer_threads + warp_size, 1)
    block_wgmma(const __grid_constant__ Arguments args) {
  const int warp = warp_id();
  if (warp == consumer_warps && elect_one()) Stages::init(1, consumer_warps);
  __syncthreads();
  const Tile tile = tile_at(args, blockIdx.x);
  if (warp < consumer_warps) {
    consume(args, tile);
  } else if (elect_one()) {
    produce(args, tile);
  }
}

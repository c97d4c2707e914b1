// Any product with block-quantised weights, which go from global memory straight into registers and are dequantised
// there. A warp takes whole panels, and a block's warps split k.
#include "block_codes.cuh"
#include "split_sums.cuh"

constexpr int row_tile = uses_tensor_cores ? 8 : 1;
constexpr int row_tiles = tile_rows / row_tile;
constexpr int tile_columns = warps / split_k * warp_panels * panel_columns;

using Totals = SplitSums<tile_rows, tile_columns, split_k, warps * warp_size>;

/// Past the matrix's end they are all 0.
inline Weights load_weights(const Arguments& args, Index panel, Index step) {
  const Index first = (step * 4 + lane_id() % 4) * group;
  const int column = lane_id() / 4 * 2;
  Weights weights{};
  if (first >= args.k || panel * panel_columns >= args.n) return weights;
  const Index word = (panel * args.blocks * (block_size / group) + first / group) * group_words;
#pragma unroll
  for (int i = 0; i < group_words; ++i) {
    // Each word is read once, so it need not take room in L1.
    asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
                 : "=r"(weights.words[i][0]), "=r"(weights.words[i][1])
                 : "l"(args.codes + (word + i) * panel_columns + column));
  }
  const Index block = (panel * args.blocks + first / block_size) * panel_columns + column;
  weights.scales = Pack<Scale, 2>::load(args.scales + block);
#if BATON_ZERO_POINTS
  weights.zero_points = Pack<ZeroPoint, 2>::load(args.zero_points + block);
#endif
  return weights;
}

using Activations = Pack<ElementA, group>;

/// The lane's part of a row tile of `a`, or zeros outside it.
inline Activations load_activations(const Arguments& args, Index top, Index step) {
  const Index row = top + (uses_tensor_cores ? lane_id() / 4 : 0);
  const Index first = (step * 4 + lane_id() % 4) * group;
  if (row >= args.m || first >= args.k) return {};
  const ElementA* const start = args.a + row * args.a_pitch + first * args.a_stride;
  return Activations::load<a_is_vector>(start, args.a_stride, args.k - first);
}

/// A warp's sums for one panel and one row tile.
struct Sums {
  f32 values[uses_tensor_cores ? 4 : 2] = {};

  void add(const Weights& b, const Activations& a) {
#if BATON_TENSOR_CORES
    multiply_step(values, [&](int column, int i) { return b.pair<ElementA>(column, i); }, a);
#else
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      f32 dot = 0;
#pragma unroll
      for (int i = 0; i < group; ++i) dot = fmaf(b.level(column, i), a[i], dot);
      values[column] = fmaf(dot, b.scales[column], values[column]);
    }
#endif
  }

  /// Their first row and column are `top` and `left` of the block's tile.
  void deposit(int share, int top, int left) const {
    left += lane_id() / 4 * 2;
#if BATON_TENSOR_CORES
#pragma unroll
    for (int i = 0; i < 4; ++i) Totals::partial(share, top + lane_id() % 4 * 2 + i % 2, left + i / 2) = values[i];
#else
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      f32 sum = values[column] + __shfl_xor_sync(full_mask, values[column], 1);
      sum += __shfl_xor_sync(full_mask, sum, 2);
      if (lane_id() % 4 == 0) Totals::partial(share, top, left + column) = sum;
    }
#endif
  }
};

/// The steps that a warp loads at once.
struct Batch {
  Weights weights[batch_steps][warp_panels];

  void load(const Arguments& args, Index panel, Index step) {
#pragma unroll
    for (int i = 0; i < batch_steps * warp_panels; ++i)
      weights[i / warp_panels][i % warp_panels] = load_weights(args, panel + i % warp_panels, step + i / warp_panels);
  }
};

extern "C" __global__ void __launch_bounds__(warps* warp_size) block_quantised(const __grid_constant__ Arguments args) {
  // Neighbouring blocks share their weights, which so come from memory once.
  const auto [column_tile, row_block] = divide(Index(blockIdx.x), args.row_blocks);
  const Index top = row_block * tile_rows;
  const Index left = column_tile * tile_columns;
  const int share = warp_id() % split_k;
  const int warp_left = warp_id() / split_k * warp_panels * panel_columns;
  const Index panel = (left + warp_left) / panel_columns;

  Batch next;
  if constexpr (!b_is_constant) pdl_wait();
  next.load(args, panel, share * batch_steps);
  if constexpr (b_is_constant) pdl_wait();

  Totals totals{args, top, left};
  Sums sums[row_tiles][warp_panels];
  for (Index step = share * batch_steps; step * 4 * group < args.k; step += split_k * batch_steps) {
    const Batch batch = next;
    Activations a[batch_steps][row_tiles];
#pragma unroll
    for (int i = 0; i < batch_steps * row_tiles; ++i)
      a[i / row_tiles][i % row_tiles] = load_activations(args, top + i % row_tiles * row_tile, step + i / row_tiles);
    next.load(args, panel, step + split_k * batch_steps);
#pragma unroll
    for (int i = 0; i < batch_steps * warp_panels; ++i) {
#pragma unroll
      for (int tile = 0; tile < row_tiles; ++tile)
        sums[tile][i % warp_panels].add(batch.weights[i / warp_panels][i % warp_panels], a[i / warp_panels][tile]);
    }
  }

#pragma unroll
  for (int i = 0; i < row_tiles * warp_panels; ++i) {
    sums[i / warp_panels][i % warp_panels].deposit(share, i / warp_panels * row_tile,
                                                   warp_left + i % warp_panels * panel_columns);
  }
  __syncthreads();
  totals.write();
}

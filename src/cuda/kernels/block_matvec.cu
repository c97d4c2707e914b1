// Up to eight rows by block-quantised weights: a decoder's step. It is bound by reading the weights, and by the latency
// from the kernel before it. So a block fetches as much of its weights as it can before the PDL wait, and computes a
// norm of `a` itself, as its prologue.
//
// A warp takes one panel, and `split_k` warps share its k-tiles. The memory leaves time for about 70 instructions in a
// step, so the tensor cores multiply the bare levels, and the scales are applied to their sums. With fewer than eight
// rows, the eight columns of the instruction's second operand hold several steps of each row. One load then serves all
// those steps, and of each step's product only its own columns are kept.
#include "block_pipeline.cuh"
#include "block_sums.cuh"

constexpr int steps_in_fragment = 8 / tile_rows;
constexpr int tile_columns = warps / split_k * panel_columns;

/// The k-tiles of `a` that a warp holds in registers. Behind the next kernel's prefetch a load takes microseconds.
constexpr int tiles_ahead = tile_rows == 1 ? weight_stages : smaller(weight_stages, 2);

/// A lane's part of `a`, which `Elements` computes: one group for each fragment of a k-tile, all in one row.
class Activations {
 public:
  struct Inputs {
    Elements::Inputs of_fragment[tile_rows];
  };

  Activations(const Arguments& args, Index top) : args_(args), row_(top + lane_id() / 4 % tile_rows) {}

  Inputs read(Index tile) const {
    Inputs inputs{};
#pragma unroll
    for (int i = 0; i < tile_rows; ++i) {
      if (exists(tile, i)) inputs.of_fragment[i] = Elements::read(args_, point_of(tile, i), group);
    }
    return inputs;
  }

  /// Runs the prologue's reductions from `pass` on. The inputs are those of this warp's first k-tiles.
  template <int pass = 0>
  void reduce(Index first_tile, const Inputs (&inputs)[tiles_ahead]) {
    if constexpr (pass < reductions) {
      typename Pass<pass>::State state;
#pragma unroll
      for (int i = 0; i < tiles_ahead; ++i) take<pass>(state, first_tile + i * split_k, inputs[i]);
#pragma unroll 1
      for (Index tile = first_tile + tiles_ahead * split_k; tile < args_.k_tiles; tile += split_k)
        take<pass>(state, tile, read(tile));
      Pass<pass>::result(results_) = merge_row<pass>(state).result();
      reduce<pass + 1>(first_tile, inputs);
    }
  }

  Pack<ElementA, group> fragment(Index tile, int i, const Inputs& inputs, bool stores) const {
    if (!exists(tile, i)) return {};
    const Elements::Values values = Elements::evaluate(args_, point_of(tile, i), inputs.of_fragment[i], results_);
    if (stores) Elements::write(args_, point_of(tile, i), group, values);
    return values.output0;
  }

 private:
  Point point_of(Index tile, int i) const {
    const int step = i * steps_in_fragment + lane_id() / 4 / tile_rows;
    return {row_, tile * tile_depth + step * step_depth + lane_id() % 4 * group};
  }
  bool exists(Index tile, int i) const { return row_ < args_.m && point_of(tile, i)[1] < args_.k; }

  template <int pass>
  void take(auto& state, Index tile, const Inputs& inputs) const {
#pragma unroll
    for (int i = 0; i < tile_rows; ++i) {
      if (!exists(tile, i)) continue;
      const auto terms = Pass<pass>::terms(args_, point_of(tile, i), inputs.of_fragment[i], results_);
#pragma unroll
      for (int lane = 0; lane < group; ++lane) state.take(terms[lane], point_of(tile, i)[1] + lane);
    }
  }

  /// Merges the states of this lane's row, among the warps of its panel.
  template <int pass, class State>
  static State merge_row(State state) {
#pragma unroll
    for (int mask = 1; mask < warp_size; mask *= 2) {
      if (mask < 4 || mask >= 4 * tile_rows) state.merge(reduction::exchanged(state, mask));
    }
    __shared__ Lanes<u8, sizeof(State)> memory[tile_rows][warps];
    State* const states = reinterpret_cast<State*>(memory[lane_id() / 4 % tile_rows]);
    states[warp_id()] = state;
    __syncthreads();
    State whole = states[warp_id() / split_k * split_k];
#pragma unroll
    for (int share = 1; share < split_k; ++share) whole.merge(states[warp_id() / split_k * split_k + share]);
    return whole;
  }

  const Arguments& args_;
  Index row_;
  Results results_{};
};

/// A lane's sums: for each of its two columns of the instruction's result, those of its two columns of the panel.
struct Sums {
  f32 values[2][2] = {};

  /// The result's column `side` of this lane has one row of `a`, for one step of a fragment.
  static int row_of(int side) { return (lane_id() % 4 * 2 + side) % tile_rows; }
  static int step_of(int side) { return (lane_id() % 4 * 2 + side) / tile_rows; }

  void add_fragment(const WeightPipeline& pipeline, int first_step, const Pack<ElementA, group>& a) {
    const Pack<Scale, 2> scales[]{pipeline.weights(first_step + step_of(0), 0).scales,
                                  pipeline.weights(first_step + step_of(1), 0).scales};
    Weights weights[steps_in_fragment];
    f32 products[steps_in_fragment][4] = {};
#pragma unroll
    for (int step = 0; step < steps_in_fragment; ++step)
      weights[step] = pipeline.weights(first_step + step, lane_id() % 4);
#pragma unroll
    for (int step = 0; step < steps_in_fragment; ++step)
      multiply_step(products[step], [&](int column, int i) { return weights[step].levels<ElementA>(column, i); }, a);
#pragma unroll
    for (int step = 0; step < steps_in_fragment; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int side = i % 2, column = i / 2;
        // Under the test, the compiler would index `products` by the lane's step, and so keep them in local memory.
        const f32 sum = fmaf(products[step][i], scales[side][column], values[side][column]);
        if ((tile_rows > 1 || side == step % 2) && step_of(side) == step) values[side][column] = sum;
      }
    }
  }

  /// Adds up the steps of a fragment, and calls `visit(row, column, sum)` once for each of the warp's sums.
  void for_each(const auto& visit) const {
#pragma unroll
    for (int i = 0; i < smaller(tile_rows, 2) * 2; ++i) {
      const int side = i / 2, column = i % 2;
      f32 sum = values[side][column] + (tile_rows == 1 ? values[1][column] : 0);
#pragma unroll
      for (int mask = ceil_div(tile_rows, 2); mask < 4; mask *= 2) sum += __shfl_xor_sync(full_mask, sum, mask);
      if (step_of(side) == 0) visit(row_of(side), lane_id() / 4 * 2 + column, sum);
    }
  }
};

// Without a count of blocks the assembler saves registers, by running a warp's steps one after another.
constexpr int resident_blocks = tile_rows > 1 ? 1 : tiles_ahead > 2 ? 2 : 32 / warps;

extern "C" __global__ void __launch_bounds__(warps* warp_size, resident_blocks)
    block_matvec(const __grid_constant__ Arguments args) {
  // Neighbouring blocks share their weights, which so come from memory once.
  const auto [column_tile, row_block] = divide(Index(blockIdx.x), args.row_blocks);
  const int share = warp_id() % split_k;
  const int panel = warp_id() / split_k;
  if constexpr (!b_is_constant) pdl_wait();
  WeightPipeline pipeline{args, column_tile * (warps / split_k) + panel, share, args.k_tiles, split_k};
  if constexpr (b_is_constant) pdl_wait();

  Activations activations{args, row_block * tile_rows};
  Activations::Inputs inputs[tiles_ahead];
#pragma unroll
  for (int i = 0; i < tiles_ahead; ++i) inputs[i] = activations.read(share + i * split_k);
  SplitSums<tile_rows, tile_columns, split_k, warps * warp_size> totals{args, row_block * tile_rows,
                                                                        column_tile * tile_columns};
  activations.reduce(share, inputs);

  const bool stores_link = keeps_link && column_tile == 0 && panel == 0;
  Sums sums;
#pragma unroll 1
  for (; !pipeline.is_done(); pipeline.advance()) {
    Pack<ElementA, group> a[tile_rows];
#pragma unroll
    for (int i = 0; i < tile_rows; ++i) a[i] = activations.fragment(pipeline.tile(), i, inputs[0], stores_link);
#pragma unroll
    for (int i = 1; i < tiles_ahead; ++i) inputs[i - 1] = inputs[i];
    inputs[tiles_ahead - 1] = activations.read(pipeline.tile() + tiles_ahead * split_k);
    pipeline.wait();
#pragma unroll
    for (int i = 0; i < tile_rows; ++i) sums.add_fragment(pipeline, i * steps_in_fragment, a[i]);
  }
  sums.for_each(
      [&](int row, int column, f32 sum) { totals.partial(share, row, panel * panel_columns + column) = sum; });
  totals.write();
}

// A k-tile of one panel of block-quantised weights in shared memory. Its codes are contiguous, and so are its scales.
//
// The trap is the last k-tile, of which only a part may exist. Its other codes are whatever the stage held, and take
// the last block's parameters, so they are finite. The activations there must be 0.
#pragma once

#include "block_codes.cuh"
#include "hopper.cuh"

struct WeightStage {
  static constexpr int tile_blocks = ceil_div(tile_depth, block_size);
  static constexpr int group_bytes = panel_columns * bits;
  static constexpr int scale_row_bytes = panel_columns * sizeof(Scale);
  static constexpr int zero_row_bytes = BATON_ZERO_POINTS ? panel_columns * sizeof(ZeroPoint) : 0;
  static constexpr int scales_offset = tile_depth / group * group_bytes;
  static constexpr int zeros_offset = scales_offset + tile_blocks * scale_row_bytes;
  static constexpr int bytes = zeros_offset + tile_blocks * zero_row_bytes;

  const Arguments& args;
  u32 memory;
  Index tile;

  static void load(const Arguments& args, Index panel, Index tile, const auto& copy) {
    const Index groups = args.blocks * (block_size / group);
    const Index first_group = tile * (tile_depth / group);
    const Index parameter = (panel * args.blocks + first_block(tile)) * panel_columns;
    copy(0, args.codes + (panel * groups + first_group) * (group_bytes / sizeof(u32)),
         smaller(groups - first_group, tile_depth / group) * group_bytes);
    copy(scales_offset, args.scales + parameter, blocks_in(args, tile) * scale_row_bytes);
#if BATON_ZERO_POINTS
    copy(zeros_offset, args.zero_points + parameter, blocks_in(args, tile) * zero_row_bytes);
#endif
  }

  /// Group `number` of a step. Loads of what the caller does not use are dropped.
  Weights weights(int step, int number) const {
    const int column = lane_id() / 4 * 2;
    Weights weights{};
#pragma unroll
    for (int i = 0; i < group_words; ++i) {
      const int word = ((step * 4 + number) * group_words + i) * panel_columns + column;
      weights.words[i] = shared_at<Lanes<u32, 2>>(memory + word * sizeof(u32));
    }
    const int parameter = smaller(step * step_depth / block_size, blocks_in(args, tile) - 1) * panel_columns + column;
    weights.scales = Pack<Scale, 2>::load(&shared_at<Scale>(memory + scales_offset) + parameter);
    if constexpr (BATON_ZERO_POINTS)
      weights.zero_points = Pack<ZeroPoint, 2>::load(&shared_at<ZeroPoint>(memory + zeros_offset) + parameter);
    return weights;
  }

#ifdef BATON_MMA
  Pack<Scale, 2> scales(int step) const { return weights(step, 0).scales; }

  /// It multiplies the bare levels, and leaves their `scales` to the caller.
  void multiply(f32 (&sums)[4], int step, const Pack<ElementA, group>& a) const {
    const Weights own = weights(step, lane_id() % 4);
    multiply_step(sums, [&](int column, int i) { return own.levels<ElementA>(column, i); }, a);
  }
#endif

 private:
  static Index first_block(Index tile) { return tile * tile_depth / block_size; }
  static int blocks_in(const Arguments& args, Index tile) {
    return args.blocks % tile_blocks == 0 ? tile_blocks : smaller(args.blocks - first_block(tile), tile_blocks);
  }
};

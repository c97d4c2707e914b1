// A stage of stage_ring.cuh for a K-major matrix of f16 or bf16. Each column of the panel is one copy.
#pragma once

#include "panel.cuh"

#include "hopper.cuh"

struct WeightStage {
  /// The padding puts the columns of neighbouring quads in different banks.
  static constexpr int column_bytes = tile_depth * sizeof(ElementB) + 2 * chunk_bytes;
  static constexpr int bytes = panel_columns * column_bytes;

  const Arguments& args;
  u32 memory;
  Index tile;

  /// A column past the last repeats that one.
  static void load(const Arguments& args, Index panel, Index tile, const auto& copy) {
    const int count = smaller(args.k - tile * tile_depth, tile_depth) * sizeof(ElementB);
#pragma unroll 4
    for (int i = 0; i < panel_columns; ++i) {
      const Index column = smaller(panel * panel_columns + i, args.n - 1);
      copy(i * column_bytes, args.b + column * args.b_pitch + tile * tile_depth, count);
    }
  }

  Lanes<f32, 2> scales(int /*step*/) const { return {1, 1}; }

  /// Past the end of k the stage may hold anything, and even NaN.
  void multiply(f32 (&sums)[4], int step, const Pack<ElementA, group>& a) const {
    const int depth = step * step_depth + lane_id() % 4 * group;
    const u32 first = memory + lane_id() / 4 * 2 * column_bytes + depth * sizeof(ElementB);
    Lanes<u32, 4> left{}, right{};
    if (args.k % tile_depth == 0 || tile * tile_depth + depth < args.k) {
      left = shared_at<Lanes<u32, 4>>(first);
      right = shared_at<Lanes<u32, 4>>(first + column_bytes);
    }
#pragma unroll
    for (int i = 0; i < 4; i += 2)
      multiply_half_step(sums, {left[i], right[i], left[i + 1], right[i + 1]}, a.words[i], a.words[i + 1]);
  }
};

// How a warp holds a *panel* of 16 columns of weights. Lane 4g + t has columns 2g and 2g + 1, and a *group* of eight
// rows of k at a time. The four lanes of a quad hold one *step*, and eight steps are a k-tile.
#pragma once

#include "generated.cuh"

using namespace config;

constexpr int panel_columns = 16;
constexpr int group = 8;
constexpr int step_depth = 4 * group;
constexpr int tile_steps = 8;
constexpr int tile_depth = tile_steps * step_depth;

#ifdef BATON_MMA
/// Adds the product of half a step to `sums`. The weights are the first operand of `mma.sync`, so that the few rows of
/// `a` only fill the instruction's side of 8. Their registers alternate between the lane's two columns.
inline void multiply_half_step(f32 (&sums)[4], const Lanes<u32, 4>& weights, u32 first_a, u32 second_a) {
  asm(BATON_MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(first_a), "r"(second_a));
}
#endif

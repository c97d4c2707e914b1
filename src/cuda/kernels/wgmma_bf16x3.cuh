// The main loop of wgmma.cu for f32 at full precision (see bf16x3.cuh). The operands are split on their way from the
// pipeline's stages to the tensor cores, so they need no copy in memory, and constants no other format. The consumers
// split their rows of `a` in registers. WGMMA reads `b` only from shared memory, so another warpgroup splits that into
// a second, shorter pipeline.
//
// `ldmatrix` gives a lane one f32 of each chunk, so a pair of bf16 holds elements 4 apart along k. The parts of `b`
// are stored in that same order.
#pragma once

#include "bf16x3.cuh"
#include "wgmma_epilogues.cuh"

constexpr int splitter_warps = 4;
constexpr int part_row_bytes = k_tile_bytes / 2;
constexpr int part_bytes = config::tile_n * part_row_bytes;

/// Its mbarriers follow the epilogue's.
using SplitPipeline = Pipeline<config::split_stages, bf16_parts * part_bytes, PipelineState::stages_end,
                               PipelineState::barriers_end + config::consumers * 4 * 8>;

/// For each splitter warp, the `least_exponent` of what it put into this stage.
inline Lanes<u32, splitter_warps>& exponents_of(const SplitPipeline& split) {
  return reinterpret_cast<Lanes<u32, splitter_warps>*>(shared_memory + SplitPipeline::barriers_end)[split.stage];
}

/// Of a chunk in a panel of f32, whose rows TMA has swizzled.
inline u32 chunk_offset(u32 row, u32 chunk) { return row * k_tile_bytes + (chunk ^ row % 8) * chunk_bytes; }

inline Lanes<f32, 4> chunk_of(u32 panel, u32 row, u32 chunk) {
  return *reinterpret_cast<const Lanes<f32, 4>*>(shared_memory + panel + chunk_offset(row, chunk));
}

/// Splits one k-tile of `b`. The consumers wait for the parts before they release the f32 stage, so this need not.
inline void split_b(PipelineState& stage, SplitPipeline& split) {
  constexpr int rows_at_once = warpgroup_size / 4;
  constexpr int rounds = config::tile_n / rows_at_once;
  const u32 row = threadIdx.x % warpgroup_size / 4;
  const u32 chunk = threadIdx.x % 4;
  stage.wait_until_full();
  Lanes<f32, 4> loaded[rounds][2];
#pragma unroll
  for (int i = 0; i < rounds * 2; ++i)
    loaded[i / 2][i % 2] = chunk_of(stage.offset() + OperandB::offset, row + i / 2 * rows_at_once, chunk * 2 + i % 2);
  stage.advance();

  split.wait_until_empty();
  Magnitudes magnitudes;
  u8* const first = shared_memory + split.offset() + row * part_row_bytes + (chunk ^ row / 2 % 4) * chunk_bytes;
#pragma unroll
  for (int round = 0; round < rounds; ++round) {
    Lanes<u32, 4> parts[bf16_parts];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const f32 x = loaded[round][0][i], y = loaded[round][1][i];
      magnitudes.include(x), magnitudes.include(y);
      const SplitPair pair = split_pair(x, y);
      parts[0][i] = pair[0], parts[1][i] = pair[1], parts[2][i] = pair[2];
    }
#pragma unroll
    for (int part = 0; part < bf16_parts; ++part)
      *reinterpret_cast<Lanes<u32, 4>*>(first + part * part_bytes + round * rows_at_once * part_row_bytes) =
          parts[part];
  }
  fence_proxy_async();
  const u32 exponent = __reduce_min_sync(full_mask, magnitudes.least_exponent());
  __syncwarp();
  if (elect_one()) {
    exponents_of(split)[row / 8] = exponent;
    split.full().arrive();
  }
  split.advance();
}

/// A consumer warpgroup's main loop. Two consumers ping-pong within a tile, so that one multiplies while the other
/// splits and adds.
class SplitMultiplier {
 public:
  explicit SplitMultiplier(int consumer) : turns_{consumer} { turns_.start(); }

  void multiply(Accumulators& accum, PipelineState& stage, Index k_tiles) {
    static_assert(row_blocks == 1);
#pragma unroll
    for (int i = 0; i < config::tile_n / 2; ++i) accum[0][i] = 0;
#pragma unroll 1
    for (Index k_tile = 0; k_tile < k_tiles; ++k_tile, stage.advance(), split_.advance()) {
      stage.wait_until_full();
      Parts a;
      const u32 exponent_of_a = __reduce_min_sync(full_mask, split_a(stage, a));
      split_.wait_until_full();
      // Only the lane that releases the stage reads from it, which lets compute-sanitizer see the order.
      const Lanes<u32, splitter_warps> of_b = elect_one() ? exponents_of(split_) : Lanes<u32, splitter_warps>{};
      const bool is_exact =
          __any_sync(full_mask, is_split_exact(exponent_of_a, min(min(of_b[0], of_b[1]), min(of_b[2], of_b[3]))));
      // Each warp decides for its own rows. It still takes part in the WGMMAs, and then drops their result.
      if (!is_exact) multiply_in_f32(accum[0], stage);
      stage.release();

      f32 sum[config::tile_n / 2];
      const u64 b = matrix_descriptor<part_row_bytes>(split_.memory());
      turns_.take();
      wgmma_fence();
      for_each_term([&](int part_of_a, int part_of_b, bool is_first) {
#pragma unroll
        for (int slice = 0; slice < slices; ++slice)
          wgmma_instruction(sum, a[part_of_a][slice], b + (part_of_b * part_bytes + slice * 32) / 16,
                            !is_first || slice > 0);
      });
      wgmma_commit();
      turns_.pass();
      wgmma_wait<0>();
      fence_accumulators(sum);
      split_.release();
      if (!is_exact) continue;
#pragma unroll
      for (int i = 0; i < config::tile_n / 2; ++i) accum[0][i] += sum[i];
    }
  }

  void close() const { turns_.finish(); }

 private:
  static constexpr int slices = depth / 16;
  using Parts = Lanes<u32, 4>[bf16_parts][slices];

  /// Returns the `least_exponent` of this lane's elements.
  u32 split_a(const PipelineState& stage, Parts& a) const {
    Magnitudes magnitudes;
#pragma unroll
    for (int eight = 0; eight < depth / 8; ++eight) {
      const Lanes<u32, 4> words =
          ldmatrix(stage.memory() + chunk_offset(row_ + lane_id() % 16, eight * 2 + lane_id() / 16));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const f32 x = __uint_as_float(words[half]), y = __uint_as_float(words[half + 2]);
        magnitudes.include(x), magnitudes.include(y);
        const SplitPair pair = split_pair(x, y);
#pragma unroll
        for (int part = 0; part < bf16_parts; ++part) {
          u32& word = a[part][eight / 2][eight % 2 * 2 + half];
          word = pair[part];
          asm volatile("" : "+r"(word)::"memory");
        }
      }
    }
    return magnitudes.least_exponent();
  }

  /// One fused multiply-add for each element of k, in order, as plain.cu does.
  void multiply_in_f32(f32 (&accum)[config::tile_n / 2], const PipelineState& stage) const {
#pragma unroll 1
    for (int chunk = 0; chunk < k_tile_bytes / chunk_bytes; ++chunk) {
      const u32 row = row_ + lane_id() / 4;
      const Lanes<f32, 4> a[2]{chunk_of(stage.offset(), row, chunk), chunk_of(stage.offset(), row + 8, chunk)};
#pragma unroll
      for (int j = 0; j < config::tile_n / 4; ++j) {
        const Lanes<f32, 4> b =
            chunk_of(stage.offset() + OperandB::offset, j / 2 * 8 + lane_id() % 4 * 2 + j % 2, chunk);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          f32& sum = accum[j / 2 * 4 + i % 2 * 2 + j % 2];
          sum = ::fma(a[i % 2][i / 2], b[i / 2], sum);
        }
      }
    }
  }

  PingPong<config::consumers, 2> turns_;
  SplitPipeline split_;
  int row_ = first_row_of_warp();
};

// Streams one panel of block-quantised weights through shared memory, in k-tiles of eight steps. Each warp has stages
// of its own, so it waits for no other. A k-tile's codes are contiguous, and so are its scales. On Hopper each is one
// bulk copy, and evict-first: a model's weights would otherwise push its activations and its KV cache out of L2.
//
// The trap is the last k-tile, of which only a part may exist. Its other codes are whatever the stage held, and take
// the last block's parameters, so they are finite. The activations there must be 0.
#pragma once

#include "block_codes.cuh"
#include "hopper.cuh"

constexpr int tile_steps = 8;
constexpr int tile_depth = tile_steps * step_depth;

class WeightPipeline {
  static constexpr bool has_bulk_copies = __CUDA_ARCH__ >= 900;
  static constexpr int tile_blocks = ceil_div(tile_depth, block_size);
  static constexpr int group_bytes = panel_columns * bits;
  static constexpr int scale_row_bytes = panel_columns * sizeof(Scale);
  static constexpr int zero_row_bytes = BATON_ZERO_POINTS ? panel_columns * sizeof(ZeroPoint) : 0;
  static constexpr int scales_offset = tile_depth / group * group_bytes;
  static constexpr int zeros_offset = scales_offset + tile_blocks * scale_row_bytes;
  static constexpr int barrier_offset = zeros_offset + tile_blocks * zero_row_bytes;
  static constexpr int stage_bytes = barrier_offset + chunk_bytes;
  static_assert(stage_bytes == weight_stage_bytes);

 public:
  /// Starts to load the k-tiles from `first` up to `end`, `stride` apart. A panel past the last repeats that one.
  WeightPipeline(const Arguments& args, Index panel, Index first, Index end, int stride)
      : args_(args),
        panel_(smaller(panel, (args.n - 1) / panel_columns)),
        tile_(first),
        end_(end),
        stride_(stride),
        memory_(shared_address(shared_memory) + weights_offset + warp_id() * weight_stages * stage_bytes) {
    if constexpr (has_bulk_copies) {
      if (elect_one()) {
#pragma unroll
        for (int stage = 0; stage < weight_stages; ++stage) barrier_of(stage).init(1);
        Mbarrier::fence_init();
      }
      __syncwarp();
    }
#pragma unroll 1
    for (int stage = 0; stage < weight_stages; ++stage) load(stage, first + stage * stride);
  }

  Index tile() const { return tile_; }
  bool is_done() const { return tile_ >= end_; }

  void wait() const {
    if constexpr (has_bulk_copies) {
      barrier_of(stage_).wait(parity_);
    } else {
      cp_async_wait<weight_stages - 1>();
      __syncwarp();
    }
  }

  /// Group `number` of a step. Loads of what the caller does not use are dropped.
  Weights weights(int step, int number) const {
    const u32 stage = memory_ + stage_ * stage_bytes;
    const int column = lane_id() / 4 * 2;
    Weights weights{};
#pragma unroll
    for (int i = 0; i < group_words; ++i) {
      const int word = ((step * 4 + number) * group_words + i) * panel_columns + column;
      weights.words[i] = shared_at<Lanes<u32, 2>>(stage + word * sizeof(u32));
    }
    const int parameter = smaller(step * step_depth / block_size, blocks_in(tile_) - 1) * panel_columns + column;
    weights.scales = Pack<Scale, 2>::load(&shared_at<Scale>(stage + scales_offset) + parameter);
    if constexpr (BATON_ZERO_POINTS)
      weights.zero_points = Pack<ZeroPoint, 2>::load(&shared_at<ZeroPoint>(stage + zeros_offset) + parameter);
    return weights;
  }

  void advance() {
    __syncwarp();
    load(stage_, tile_ + weight_stages * stride_);
    tile_ += stride_;
    if (++stage_ == weight_stages) stage_ = 0, parity_ ^= 1;
  }

 private:
  Mbarrier barrier_of(int stage) const { return {memory_ + stage * stage_bytes + barrier_offset}; }
  static Index first_block(Index tile) { return tile * tile_depth / block_size; }
  int blocks_in(Index tile) const { return smaller(args_.blocks - first_block(tile), tile_blocks); }

  void copy(int stage, int offset, const void* source, int bytes) const {
    const u32 destination = memory_ + stage * stage_bytes + offset;
    if constexpr (has_bulk_copies) {
      bulk_load_streamed(destination, barrier_of(stage), source, bytes);
    } else {
      for (int byte = lane_id() * chunk_bytes; byte < bytes; byte += warp_size * chunk_bytes)
        cp_async(destination + byte, static_cast<const u8*>(source) + byte);
    }
  }

  void load(int stage, Index tile) const {
    if (tile < end_ && (!has_bulk_copies || elect_one())) {
      const Index groups = args_.blocks * (block_size / group);
      const Index first_group = tile * (tile_depth / group);
      const int code_bytes = smaller(groups - first_group, tile_depth / group) * group_bytes;
      const int blocks = blocks_in(tile);
      const Index parameter = (panel_ * args_.blocks + first_block(tile)) * panel_columns;
      if constexpr (has_bulk_copies)
        barrier_of(stage).arrive_expect_tx(code_bytes + blocks * (scale_row_bytes + zero_row_bytes));
      copy(stage, 0, args_.codes + (panel_ * groups + first_group) * (group_bytes / sizeof(u32)), code_bytes);
      copy(stage, scales_offset, args_.scales + parameter, blocks * scale_row_bytes);
#if BATON_ZERO_POINTS
      copy(stage, zeros_offset, args_.zero_points + parameter, blocks * zero_row_bytes);
#endif
    }
    if constexpr (!has_bulk_copies) cp_async_commit();
  }

  const Arguments& args_;
  Index panel_, tile_, end_;
  int stride_;
  u32 memory_;
  int stage_ = 0;
  u32 parity_ = 0;
};

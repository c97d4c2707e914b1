// Streams one panel of block-quantised weights through shared memory, a k-tile to a stage. Each warp has stages of its
// own, so it waits for no other.
#pragma once

#include "block_stage.cuh"

class WeightPipeline {
  static constexpr int stage_bytes = WeightStage::bytes + chunk_bytes;  // The last bytes are its mbarrier's.
  static_assert(stage_bytes == weight_stage_bytes);

 public:
  /// Starts to load the k-tiles from `first` up to `end`. A panel past the last repeats that one.
  WeightPipeline(const Arguments& args, Index panel, Index first, Index end)
      : args_(args),
        panel_(smaller(panel, (args.n - 1) / panel_columns)),
        tile_(first),
        end_(end),
        memory_(shared_address(shared_memory) + weights_offset + warp_id() * weight_stages * stage_bytes) {
    if (elect_one()) {
#pragma unroll
      for (int stage = 0; stage < weight_stages; ++stage) barrier_of(stage).init(1);
      Mbarrier::fence_init();
    }
    __syncwarp();
#pragma unroll 1
    for (int stage = 0; stage < weight_stages; ++stage) load(stage, first + stage);
  }

  bool is_done() const { return tile_ >= end_; }

  WeightStage wait() const {
    barrier_of(stage_).wait(parity_);
    return {args_, memory_ + stage_ * stage_bytes, tile_};
  }

  void advance() {
    __syncwarp();
    load(stage_, tile_ + weight_stages);
    ++tile_;
    if (++stage_ == weight_stages) stage_ = 0, parity_ ^= 1;
  }

 private:
  Mbarrier barrier_of(int stage) const { return {memory_ + stage * stage_bytes + WeightStage::bytes}; }

  void load(int stage, Index tile) const {
    if (tile >= end_ || !elect_one()) return;
    int total = 0;
    WeightStage::load(args_, panel_, tile, [&](int offset, const void* source, int bytes) {
      bulk_load_streamed(memory_ + stage * stage_bytes + offset, barrier_of(stage), source, bytes);
      total += bytes;
    });
    // The phase can't complete before this arrival, even if the bytes have come.
    barrier_of(stage).arrive_expect_tx(total);
  }

  const Arguments& args_;
  Index panel_, tile_, end_;
  u32 memory_;
  int stage_ = 0;
  u32 parity_ = 0;
};

// The pipeline through which wgmma.cu's producers feed its consumers: a circular buffer of stages in shared memory,
// each with a `full` and an `empty` mbarrier.
#pragma once

#include "tiles.cuh"

#include "hopper.cuh"

constexpr int k_tile_bytes = 128;
constexpr int stage_bytes = (config::loaded_rows + config::tile_n) * k_tile_bytes;
constexpr int multicast_size = config::cluster_m * config::cluster_n;
constexpr int cluster_size = multicast_size * config::cluster_split_k;

inline int cluster_rank() { return blockIdx.x % cluster_size; }

/// A stage, and the parity of its mbarriers' current phase. Each producer and consumer keeps its own.
struct PipelineState {
  u32 stage = 0;
  u32 parity = 0;

  u32 memory() const { return shared_address(shared_memory) + stage * stage_bytes; }
  Mbarrier full() const { return {shared_address(shared_memory) + config::barriers_offset + stage * 8}; }
  Mbarrier empty() const { return {full().address + config::stages * 8}; }

  void advance() {
    if (++stage == config::stages) stage = 0, parity ^= 1;
  }

  void skip(u32 k_tiles) {
    parity ^= (stage + k_tiles) / config::stages % 2;
    stage = (stage + k_tiles) % config::stages;
  }

  /// Tells every block that loads into this stage that this warp has finished reading it.
  void release() const {
    if constexpr (multicast_size > 1) {
      if (lane_id() < multicast_size) empty().arrive_in(lane_id());
    } else {
      if (lane_id() == 0) empty().arrive();
    }
  }
};

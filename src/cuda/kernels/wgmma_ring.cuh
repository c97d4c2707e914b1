// The ring of stages in shared memory through which wgmma.cu's producers feed its consumers.
#pragma once

#include "tiles.cuh"

#include "hopper.cuh"

constexpr int step_bytes = 128;
constexpr int stage_bytes = (config::loaded_rows + config::tile_n) * step_bytes;
constexpr int multicast_size = config::cluster_m * config::cluster_n;
constexpr int cluster_size = multicast_size * config::parts;

inline int cluster_rank() { return blockIdx.x % cluster_size; }

/// A place in the ring. The producers and the consumers each go round it.
struct Cursor {
  u32 stage = 0;
  u32 parity = 0;

  u32 memory() const { return shared_address(shared_memory) + stage * stage_bytes; }
  Barrier full() const { return {shared_address(shared_memory) + config::barriers_offset + stage * 8}; }
  Barrier empty() const { return {full().address + config::stages * 8}; }

  void advance() {
    if (++stage == config::stages) stage = 0, parity ^= 1;
  }

  void skip(u32 steps) {
    parity ^= (stage + steps) / config::stages % 2;
    stage = (stage + steps) % config::stages;
  }

  /// Tells every block that loads into this stage that this warp has done with it.
  void release() const {
    if constexpr (multicast_size > 1) {
      if (lane_number() < multicast_size) empty().arrive_in(lane_number());
    } else {
      if (lane_number() == 0) empty().arrive();
    }
  }
};

// A pipeline of stages in shared memory, through which a producer feeds consumers. Each stage has two mbarriers: the
// producer waits for `empty` and fills the stage, and the consumers wait for `full` and then release it.
#pragma once

#include "hopper.cuh"

/// One thread initialises a whole array of mbarriers. Giving each to a lane of its own compiles to a loop with a fence
/// in every iteration, which takes about 0.5 us for nine stages.
template <int count>
void init_barriers(Mbarrier first, int arrivals) {
#pragma unroll
  for (int i = 0; i < count; ++i) Mbarrier{first.address + i * 8}.init(arrivals);
  Mbarrier::fence_init();
}

/// A stage, and the parity of its mbarriers' current phase. Each producer and consumer keeps its own. The offsets are
/// into shared memory. With TMA multicast, `blocks` blocks of a cluster load into each other's stages.
template <int stages, int stage_bytes, int stages_offset, int barriers_offset, int blocks = 1>
struct Pipeline {
  static constexpr int stages_end = stages_offset + stages * stage_bytes;
  static constexpr int barriers_end = barriers_offset + 2 * stages * 8;

  u32 stage = 0;
  u32 parity = 0;

  /// The counts of arrivals, from each block, that make a stage full and empty.
  static void init(int fills, int releases) {
    init_barriers<stages>(Pipeline{}.full(), fills);
    init_barriers<stages>(Pipeline{}.empty(), blocks * releases);
  }

  u32 offset() const { return stages_offset + stage * stage_bytes; }
  u32 memory() const { return shared_address(shared_memory) + offset(); }
  Mbarrier full() const { return {shared_address(shared_memory) + barriers_offset + stage * 8}; }
  Mbarrier empty() const { return {full().address + stages * 8}; }

  void wait_until_full() const { full().wait(parity); }
  void wait_until_empty() const { empty().wait(parity ^ 1); }

  void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }

  void skip(u32 count) {
    parity ^= (stage + count) / stages % 2;
    stage = (stage + count) % stages;
  }

  /// Tells every block that loads into this stage that this warp has finished reading it. The arrival is predicated:
  /// after a branch on the lane, the assembler can lose sight of the warp's convergence, and stop using uniform
  /// registers.
  void release() const {
    if constexpr (blocks > 1) {
      asm volatile("{ .reg .pred p; setp.lt.u32 p, %1, %2; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }"
                   :
                   : "r"(map_to_block(empty().address, lane_id() % blocks)), "r"(lane_id()), "n"(blocks)
                   : "memory");
    } else {
      asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                   :
                   : "r"(empty().address)
                   : "memory");
    }
  }

  /// With multicast, other blocks' consumers arrive on this block's mbarriers, which faults if it has exited. So a
  /// producer waits for the last arrivals. A cluster barrier would not do, because it can overtake one in flight.
  void drain() {
    if constexpr (blocks > 1) {
#pragma unroll 1
      for (int left = stages; left > 0; --left, advance()) wait_until_empty();
    }
  }
};

/// Makes `warpgroups` start their WGMMAs in turn. Each waits at a named barrier of its own, from `first_barrier` on, at
/// which the one before it arrives. All take equally many turns.
template <int warpgroups, int first_barrier>
struct PingPong {
  int warpgroup;

  void start() const {
    if (warpgroup == warpgroups - 1) pass();
  }

  void take() const {
    if constexpr (warpgroups > 1) named_barrier_sync(first_barrier + warpgroup, 2 * warpgroup_size);
  }

  void pass() const {
    if constexpr (warpgroups > 1)
      named_barrier_arrive(first_barrier + (warpgroup == warpgroups - 1 ? 0 : warpgroup + 1), 2 * warpgroup_size);
  }

  /// Leaves no arrival pending.
  void finish() const {
    if (warpgroup == 0) take();
  }
};

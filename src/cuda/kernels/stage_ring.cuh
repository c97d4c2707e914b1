// Streams weights through a ring of stages in shared memory. Producer warps load the *items*, each a k-tile of one
// panel, and item `i` goes to consumer warp `i % consumers`.
//
// The trap is that a load waits behind all the bytes that were asked for before it. A block that asked for all of its
// weights at once would hold up the activations of the kernel that still runs by microseconds. So only a window of
// items is in flight. It is narrow while the ring first fills, and wider once this kernel has the memory to itself.
#pragma once

#include "panel.cuh"

#ifdef BATON_ZERO_POINTS
#include "block_stage.cuh"
#else
#include "dense_stage.cuh"
#endif

struct StageRing {
  static constexpr bool has_bulk_copies = __CUDA_ARCH__ >= 900;
  static constexpr int bytes = stages * (WeightStage::bytes + 2 * sizeof(u64));
  static_assert(bytes == ring_bytes);
  // One producer loads all the items of a stage, and of a consumer, in order. So no waiter is two phases ahead.
  static_assert(stages % producers == 0 && first_window % producers == 0 && later_window % producers == 0 &&
                consumers % producers == 0 && stages >= consumers);

  static u32 memory(u32 item) { return shared_address(shared_memory) + item % stages * WeightStage::bytes; }

  /// All threads call this.
  static void init() {
    if (threadIdx.x < stages) {
      full(threadIdx.x).init(has_bulk_copies ? 1 : warp_size);
      empty(threadIdx.x).init(1);
      if constexpr (has_bulk_copies) Mbarrier::fence_init();
    }
    __syncthreads();
  }

  /// Whether this lane of a producer warp calls `load`.
  static bool is_loader() {
    if constexpr (has_bulk_copies) return elect_one();
    return true;
  }

  static void wait_for_window(u32 item) {
    const u32 window = item < stages ? first_window : later_window;
    if (item >= window) full(item - window).wait((item - window) / stages % 2);
  }

  /// Whether the item's stage becomes free within so many cycles.
  static bool is_free_within(u32 item, u32 cycles) {
    for (const u32 start = clock(); !empty(item).test((item / stages + 1) % 2); __nanosleep(100)) {
      if (u32(clock()) - start > cycles) return false;
    }
    return true;
  }

  /// `describe(copy)` calls `copy(offset, source, bytes)` for each part of the item. On Hopper the copies are
  /// evict-first: a model's weights would otherwise push its activations and its KV cache out of L2.
  static void load(u32 item, const auto& describe) {
    wait_for_stage(item);
    int total = 0;
    describe([&](int offset, const void* source, int count) {
      total += count;
      if constexpr (has_bulk_copies) {
        bulk_load_streamed(memory(item) + offset, full(item), source, count);
      } else {
        for (int byte = lane_id() * chunk_bytes; byte < count; byte += warp_size * chunk_bytes)
          cp_async(memory(item) + offset + byte, static_cast<const u8*>(source) + byte);
      }
    });
    if constexpr (has_bulk_copies) full(item).arrive_expect_tx(total);
    if constexpr (!has_bulk_copies) full(item).arrive_after_cp_async();
  }

  static void wait(u32 item) {
    wait_for_stage(item);
    full(item).wait(item / stages % 2);
  }

  static void release(u32 item) {
    __syncwarp();
    if (lane_id() == 0) empty(item).arrive();
  }

 private:
  static void wait_for_stage(u32 item) {
    if (item >= stages) empty(item).wait((item / stages + 1) % 2);
  }
  static Mbarrier full(u32 item) { return {memory(0) + stages * WeightStage::bytes + item % stages * 16}; }
  static Mbarrier empty(u32 item) { return {full(item).address + 8}; }
};

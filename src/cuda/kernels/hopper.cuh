// Wrappers for Hopper's PTX instructions: mbarriers, clusters, TMA (the tensor memory accelerator) and WGMMA.
#pragma once

#include "async_copy.cuh"

constexpr int warpgroup_size = 128;

/// True in one lane of the warp. The compiler knows that, and so keeps what follows in uniform registers.
inline bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// A named barrier among `threads` of the block's threads. Number 0 is that of `__syncthreads`.
inline void named_barrier_sync(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
inline void named_barrier_arrive(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

template <int count>
void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

/// A barrier among the cluster's threads that have not exited. It is relaxed: the only writes that it makes visible are
/// the initialisations of mbarriers.
inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// The same address in the shared memory of the cluster's block `rank` (distributed shared memory).
inline u32 map_to_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// A phase completes once all its arrivals have come, and all the bytes that they announced.
struct Mbarrier {
  u32 address;

  void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  static void fence_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  void arrive_in(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(map_to_block(address, rank)) : "memory");
  }
  /// Before Hopper: arrives once this thread's `cp.async` copies have landed.
  void arrive_after_cp_async() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  void arrive_expect_tx(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  /// Whether `wait` would return at once.
  bool test(u32 parity) const {
    u32 is_done;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_done)
                 : "r"(address), "r"(parity)
                 : "memory");
    return is_done != 0;
  }

  /// Waits until the latest phase with this parity has completed. A new mbarrier acts as if a phase of parity 1 just
  /// had.
  void wait(u32 parity) const {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
#else
    while (!test(parity)) __nanosleep(20);
#endif
  }
};

/// Copies `bytes` to the shared memory of another block of the cluster, and signals that block's mbarrier. The sender
/// is not told when its source has been read.
inline void copy_to_block(int rank, u32 destination, Mbarrier barrier, u32 source, int bytes) {
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(map_to_block(destination, rank)), "r"(source), "r"(bytes), "r"(map_to_block(barrier.address, rank))
               : "memory");
}

/// Where a box starts in a tensor map's four axes, innermost first. What lies outside loads as 0, and is not stored.
struct Box {
  int x, y, z, w;
};

#define BATON_BOX(box) "r"(box.x), "r"(box.y), "r"(box.z), "r"(box.w)
#define BATON_STORE "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
#define BATON_LOAD "cp.async.bulk.tensor.4d.shared::cluster.global"

inline void prefetch_tensor_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// An L2 policy for data that is not needed again soon. Other data gets no policy at all, not even the normal one: with
/// any policy, a large product whose blocks load the same lines takes a third longer on an H200.
inline u64 evict_first_policy() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// Copies contiguous bytes that are read only once. The addresses and the count are multiples of 16.
inline void bulk_load_streamed(u32 destination, Mbarrier barrier, const void* source, int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
      :
      : "r"(destination), "l"(source), "r"(bytes), "r"(barrier.address), "l"(evict_first_policy())
      : "memory");
}

/// With `is_multicast`, the box goes to the same address and mbarrier in each block whose bit is set in `ranks`.
template <bool is_multicast, bool is_streamed>
void tma_load(u32 destination, Mbarrier barrier, const TensorMap& map, Box box, u16 ranks = 0) {
#define BATON_LOAD_BOX(modifiers, operands)                                                                        \
  asm volatile(BATON_LOAD ".mbarrier::complete_tx::bytes" modifiers " [%0], [%1, {%2, %3, %4, %5}], [%6]" operands \
               :                                                                                                   \
               : "r"(destination), "l"(&map), BATON_BOX(box), "r"(barrier.address), "h"(ranks),                    \
                 "l"(is_streamed ? evict_first_policy() : 0)                                                       \
               : "memory")
  if constexpr (is_multicast && is_streamed) BATON_LOAD_BOX(".multicast::cluster.L2::cache_hint", ", %7, %8;");
  if constexpr (is_multicast && !is_streamed) BATON_LOAD_BOX(".multicast::cluster", ", %7;");
  if constexpr (!is_multicast && is_streamed) BATON_LOAD_BOX(".L2::cache_hint", ", %8;");
  if constexpr (!is_multicast && !is_streamed) BATON_LOAD_BOX("", ";");
#undef BATON_LOAD_BOX
}

/// TMA's im2col mode. For each of a run of convolution windows, starting with the one whose corner is at `box`, it
/// loads the channels of the pixel that is `across` and `down` from that window's corner.
template <bool is_multicast>
void tma_load_im2col(u32 destination, Mbarrier barrier, const TensorMap& map, Box box, u16 across, u16 down,
                     u16 ranks) {
  if constexpr (is_multicast) {
    asm volatile(BATON_LOAD
                 ".im2col.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], "
                 "{%7, %8}, %9;"
                 :
                 : "r"(destination), "l"(&map), BATON_BOX(box), "r"(barrier.address), "h"(across), "h"(down), "h"(ranks)
                 : "memory");
  } else {
    asm volatile(BATON_LOAD ".im2col.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
                 :
                 : "r"(destination), "l"(&map), BATON_BOX(box), "r"(barrier.address), "h"(across), "h"(down)
                 : "memory");
  }
}

/// The inverse of `ldmatrix`.
inline void stmatrix(u32 address, const Lanes<u32, 4>& x) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(address), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])
               : "memory");
}

/// Makes this thread's stores to shared memory visible to TMA.
inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <bool is_streamed>
void tma_store(u32 source, const TensorMap& map, Box box) {
  if constexpr (is_streamed) {
    asm volatile(BATON_STORE ".L2::cache_hint [%1, {%2, %3, %4, %5}], [%0], %6;"
                 :
                 : "r"(source), "l"(&map), BATON_BOX(box), "l"(evict_first_policy())
                 : "memory");
  } else {
    asm volatile(BATON_STORE " [%1, {%2, %3, %4, %5}], [%0];" : : "r"(source), "l"(&map), BATON_BOX(box) : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until at most `pending` of this thread's TMA stores are still reading shared memory.
template <int pending>
void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// WGMMA's descriptor of an operand in shared memory, in swizzled rows of `row_bytes`. An operand that is not K-major
/// has one row for each k, and is stored in blocks of `block_rows` rows, each for the next `row_bytes` of M or N. Each
/// eight rows start `pitch` rows after the eight before them.
template <int row_bytes, int block_rows = 64, int pitch = 8>
u64 matrix_descriptor(u32 address) {
  constexpr u64 swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  constexpr u64 between_eight_rows = pitch * row_bytes, between_blocks = block_rows * row_bytes;
  return swizzle << 62 | between_eight_rows / 16 << 32 | between_blocks / 16 << 16 | (address & 0x3ffff) / 16;
}

inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int pending>
void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Keeps the compiler from moving a use of `accum` above the wait for the WGMMAs that write it.
template <class Accumulator, int count>
void fence_accumulators(Accumulator (&accum)[count]) {
#pragma unroll
  for (Accumulator& sum : accum) asm volatile("" : BATON_ACCUMULATOR(sum)::"memory");
}

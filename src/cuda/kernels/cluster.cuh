// Plain stores into the shared memory of a cluster's other blocks, and the barrier that makes them visible. A kernel
// may include this on any GPU, but may only call it from sm_90 on.
#pragma once

#include "prelude.cuh"

namespace cluster {

inline void arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
inline void wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

/// The same place in the shared memory of the cluster's block `rank`.
template <class T>
T* in_block(T* place, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(rank));
  return place;
}

}  // namespace cluster

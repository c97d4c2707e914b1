// `cp.async` copies from global into shared memory, and `ldmatrix` loads from there into registers. Both need sm_80.
#pragma once

#include "prelude.cuh"

/// Starts to copy the first `bytes` of a chunk into shared memory, and fills the rest with zeros.
inline void cp_async(u32 destination, const void* source, int bytes = chunk_bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(bytes) : "memory");
}

/// Starts to copy a whole chunk, or to fill it with zeros without reading. It takes fewer instructions.
inline void cp_async_or_zero(u32 destination, const void* source, bool clears) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
               :
               : "r"(destination), "l"(source), "r"(u32{clears})
               : "memory");
}

inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `pending` of this thread's committed groups of copies are still in flight.
template <int pending>
void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

/// Loads four 8x8 matrices, whose rows are 16-byte chunks. Lane `l` gives the address of row `l % 8` of matrix `l / 8`,
/// and receives word `l % 4` of row `l / 4` of each matrix.
template <bool transposed = false>
Lanes<u32, 4> ldmatrix(u32 address) {
  Lanes<u32, 4> x;
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(address)
                 : "memory");
  }
  return x;
}

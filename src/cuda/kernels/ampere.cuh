// The instructions of the warp-level tensor-core kernels, from sm_80 on.
#pragma once

#include "generated.cuh"

constexpr int chunk_bytes = 16;

/// Starts to copy the first `bytes` of a chunk into shared memory, and fills the rest with zeros.
inline void copy_chunk(u32 destination, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(bytes) : "memory");
}

inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `pending` of this thread's groups of copies are on their way.
template <int pending>
void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

/// Four matrices of eight chunks. Lane `l` gives the address of chunk `l % 8` of matrix `l / 8`, and receives word
/// `l % 4` of chunk `l / 4` of each.
template <bool transposed = false>
Lanes<u32, 4> load_matrices(u32 address) {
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

/// A warp's sums for `down` by `across` squares of 16 by 16.
template <int down, int across>
struct WarpSums {
  config::Sum sums[down][across * 2][4] = {};

  /// Each of `a` and `b` is 16 lines by two chunks of k: lines 0 to 7 and 8 to 15 of the first, then of the second.
  void multiply_add(const Lanes<u32, 4> (&a)[down], const Lanes<u32, 4> (&b)[across]) {
#pragma unroll
    for (int i = 0; i < down; ++i) {
#pragma unroll
      for (int j = 0; j < across * 2; ++j) {
        auto& d = sums[i][j];
        asm(BATON_MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : BATON_SUM(d[0]), BATON_SUM(d[1]), BATON_SUM(d[2]), BATON_SUM(d[3])
            : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "r"(b[j / 2][j % 2]), "r"(b[j / 2][j % 2 + 2]));
      }
    }
  }

  void add(const WarpSums& other) {
#pragma unroll
    for (int i = 0; i < down * across * 8; ++i) (&sums[0][0][0])[i] += (&other.sums[0][0][0])[i];
  }

  /// Calls `visit(row, column, first, second)` for each pair of neighbouring columns that this lane holds.
  void for_each_pair(const auto& visit) const {
#pragma unroll
    for (int i = 0; i < down * 2; ++i) {
#pragma unroll
      for (int j = 0; j < across * 2; ++j) {
        const auto& d = sums[i / 2][j];
        visit(i * 8 + lane_number() / 4, j * 8 + lane_number() % 4 * 2, d[i % 2 * 2], d[i % 2 * 2 + 1]);
      }
    }
  }
};

// What routes need to know of the processor.
#pragma once

#include <string>
#include <vector>

#include "core/threads/thread_pool.hpp"
#include "cpu/kernels/kernels.hpp"

namespace baton::cpu {

struct Machine {
  const Kernels* kernels = nullptr;
  int threads = 1;
  /// How many threads the whole process may keep busy, if that is more. Runs with few threads then share the pool.
  int process_threads = 1;

  int64_t l2_bytes = 0;  ///< One core's share.
  int64_t l3_bytes = 0;  ///< The last level, which the cores share.

  /// Measured at start-up. It scales every prediction alike, so its noise never changes which route is chosen.
  double hertz = 0;
  double multiply_adds_per_cycle = 0;  ///< Of whole vectors.
  double bf16_dots_per_cycle = 0;

  /// Apple's AMX or SME units, one for each cluster of fast cores. Only the system's BLAS reaches them.
  int matrix_units = 0;

  /// Its hardware prefetcher follows sixteen rows at once, and beats software prefetch at that.
  bool has_stream_prefetcher = false;

  ThreadBudget budget(int size) const { return {size, std::max(threads, process_threads)}; }
};

/// The instruction sets that this processor runs, best first.
std::vector<const Kernels*> supported_kernels();

/// Obeys BATON_CPU_ISA and BATON_THREADS. A value that can't be obeyed is logged and ignored.
Machine detect_machine();

std::string processor_name();
/// The machine's, or what the process's control groups allow if that is less. It is read once.
int64_t memory_bytes();

}  // namespace baton::cpu

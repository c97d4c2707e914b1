// What routes need to know of the processor.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernels/kernels.hpp"
#include "cpu/thread_pool.hpp"

namespace baton::cpu {

struct Machine {
  const Kernels* kernels = nullptr;
  int threads = 1;

  int64_t l2_bytes = 0;  ///< A core's share of the second level.
  int64_t l3_bytes = 0;  ///< The last level.

  /// It scales every prediction alike, so that its noise never changes which route is chosen.
  double hertz = 0;
  double multiply_adds_per_cycle = 0;  ///< Of whole vectors.
  double bf16_dots_per_cycle = 0;

  /// Its caches fetch ahead in sixteen rows at once, and do that better than instructions can.
  bool has_stream_prefetcher = false;

  ThreadBudget budget(int size) const { return {size, threads}; }
};

/// The instruction sets that this processor runs, best first.
std::vector<const Kernels*> supported_kernels();

/// Obeys BATON_CPU_ISA and BATON_THREADS. A value that can't be obeyed is logged and ignored.
Machine detect_machine();

std::string processor_name();
/// The machine's, or what the process's control groups allow if that is less. It is read once.
int64_t memory_bytes();

}  // namespace baton::cpu

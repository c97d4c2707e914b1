// Replaces the global `operator new` with one that fails on demand, on any thread.
#pragma once

#include <cstdint>

namespace baton::test {

class FailingHeap {
 public:
  /// For as long as this lives, `successes` allocations succeed, the next `failures` don't, and the rest do.
  FailingHeap(std::int64_t successes, std::int64_t failures);
  FailingHeap(const FailingHeap&) = delete;
  FailingHeap& operator=(const FailingHeap&) = delete;
  ~FailingHeap();

  static bool has_failed();
};

}  // namespace baton::test

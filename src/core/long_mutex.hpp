// A mutex that may be held for long, and while a user's code runs.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "core/critical_section.hpp"

namespace baton {

/// Holding a LongMutex is not a critical section: a fork does not wait for it, and the child finds it unlocked. So use
/// it only to serialise work, never to protect a data structure. Don't wait for it while holding a Mutex.
class LongMutex {
 public:
  bool try_lock() {
    const std::uint32_t held = fork_generation() + 1;
    return state_.exchange(held, std::memory_order_acquire) != held;
  }

  void lock() {
    while (!try_lock()) std::this_thread::sleep_for(std::chrono::microseconds{50});
  }

  void unlock() { state_.store(0, std::memory_order_release); }

 private:
  std::atomic<std::uint32_t> state_{0};  ///< 0, or one more than the fork generation in which it was locked.
};

}  // namespace baton

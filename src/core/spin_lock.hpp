// A lock for a few instructions on the path of every call.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace baton {

/// It takes one atomic exchange where a mutex takes two, because nobody has to be woken.
class SpinLock {
 public:
  void lock() {
    while (is_held_.exchange(true, std::memory_order_acquire)) wait_until_free();
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  /// Only a sleep gives the core to a holder of a lower priority.
  void wait_until_free() const {
    constexpr int spins = 1000;
    constexpr int yields = 50;
    for (std::int64_t turn = 0; is_held_.load(std::memory_order_relaxed); ++turn) {
      if (turn >= spins + yields) {
        std::this_thread::sleep_for(std::chrono::microseconds{50});
      } else if (turn >= spins) {
        std::this_thread::yield();
      }
    }
  }

  std::atomic<bool> is_held_{false};
};

}  // namespace baton

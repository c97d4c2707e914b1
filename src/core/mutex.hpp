// Baton's mutex and condition variable. Unlike the standard ones, they work in the child of a fork.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>

#include "core/critical_section.hpp"

namespace baton {

/// A non-recursive lock. Use it with std::scoped_lock or std::unique_lock. A thread may hold several, but not the same
/// one twice.
///
/// Holding one is a critical section: a fork waits for it, log messages are delivered after it, and Ctrl-C is not
/// checked inside it. Never call a user's function while holding one. See critical_section.hpp.
class Mutex {
 public:
  constexpr Mutex() = default;
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;

  void lock() {
    while (!try_lock()) wait_until_free();
  }

  bool try_lock() {
    enter_critical_section();
    if (!is_held_.exchange(true, std::memory_order_acquire)) return true;
    leave_critical_section();
    return false;
  }

  void unlock() {
    is_held_.store(false, std::memory_order_release);
    leave_critical_section();
  }

 private:
  void wait_until_free() const;

  std::atomic<bool> is_held_{false};
};

/// Every call, `notify_all` included, needs the Mutex to be held. A fork does not wait for a thread that sleeps here,
/// unless that thread holds a second Mutex.
class ConditionVariable {
 public:
  void notify_all();

  template <class Condition>
  void wait(std::unique_lock<Mutex>& lock, const Condition& is_met) {
    while (!is_met()) sleep(lock, std::nullopt);
  }

  /// Returns false if the time ran out first.
  template <class Condition>
  bool wait_for(std::unique_lock<Mutex>& lock, std::chrono::nanoseconds limit, const Condition& is_met) {
    const Deadline deadline = std::chrono::steady_clock::now() + limit;
    while (!is_met()) {
      if (std::chrono::steady_clock::now() >= deadline) return false;
      sleep(lock, deadline);
    }
    return true;
  }

 private:
  using Deadline = std::chrono::steady_clock::time_point;
  struct Waiter;

  void sleep(std::unique_lock<Mutex>& lock, std::optional<Deadline> deadline);
  Waiter*& waiters();

  Waiter* waiters_ = nullptr;
  std::uint32_t generation_ = 0;  ///< The fork generation that the waiters belong to.
};

}  // namespace baton

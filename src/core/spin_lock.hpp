// A lock for a few instructions on the path of every call.
#pragma once

#include <atomic>

namespace baton {

/// It takes one atomic exchange where a mutex takes two, because nobody has to be woken. Whoever holds one may not
/// take, make or destroy another.
class SpinLock {
 public:
  SpinLock();
  SpinLock(const SpinLock&) = delete;
  SpinLock& operator=(const SpinLock&) = delete;
  ~SpinLock();

  void lock() {
    while (is_held_.exchange(true, std::memory_order_acquire)) wait_until_free();
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

  /// Around a `fork`, so that the child finds none held by a thread that it lacks.
  static void lock_all();
  static void unlock_all();

 private:
  void wait_until_free() const;

  std::atomic<bool> is_held_{false};
  SpinLock* previous_ = nullptr;
  SpinLock* next_ = nullptr;
};

}  // namespace baton

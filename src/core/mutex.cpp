#include "core/mutex.hpp"

#include <algorithm>
#include <condition_variable>
#include <thread>
#include <utility>

namespace baton {

/// Waiters poll, so that `unlock` is a plain store. They spin, then yield, then sleep, which lets a holder of lower
/// priority run.
void Mutex::wait_until_free() const {
  constexpr int spins = 1000;
  constexpr int yields = 50;
  constexpr std::int64_t longest_sleep_microseconds = 500;
  for (std::int64_t attempt = 0; is_held_.load(std::memory_order_relaxed); ++attempt) {
    if (attempt >= spins + yields) {
      std::this_thread::sleep_for(std::chrono::microseconds{std::min(attempt - spins, longest_sleep_microseconds)});
    } else if (attempt >= spins) {
      std::this_thread::yield();
    }
  }
}

/// Each waiter sleeps on a mutex and a condition variable on its own stack. A forked child drops the list of waiters,
/// and so never touches those of threads that exist only in the parent.
struct ConditionVariable::Waiter {
  Waiter* next = nullptr;
  std::mutex mutex;
  std::condition_variable wakeup;
  bool is_notified = false;
};

ConditionVariable::Waiter*& ConditionVariable::waiters() {
  if (std::exchange(generation_, fork_generation()) != fork_generation()) waiters_ = nullptr;
  return waiters_;
}

void ConditionVariable::notify_all() {
  for (Waiter* waiter = waiters(); waiter != nullptr; waiter = waiter->next) {
    const std::scoped_lock lock{waiter->mutex};
    waiter->is_notified = true;
    waiter->wakeup.notify_one();
  }
}

void ConditionVariable::sleep(std::unique_lock<Mutex>& lock, std::optional<Deadline> deadline) {
  Waiter self;
  self.next = std::exchange(waiters(), &self);
  lock.unlock();
  {
    std::unique_lock own{self.mutex};
    const auto is_notified = [&] { return self.is_notified; };
    if (deadline) {
      self.wakeup.wait_until(own, *deadline, is_notified);
    } else {
      self.wakeup.wait(own, is_notified);
    }
  }
  lock.lock();
  Waiter** link = &waiters();
  while (*link != nullptr && *link != &self) link = &(*link)->next;
  if (*link != nullptr) *link = self.next;
}

}  // namespace baton

#include "core/spin_lock.hpp"

#include <chrono>
#include <cstdint>
#include <mutex>
#include <thread>
#include <utility>

namespace baton {
namespace {

/// It is never destroyed, since locks may outlive any static object.
std::mutex& lock_list_mutex() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

SpinLock* newest_lock = nullptr;

}  // namespace

SpinLock::SpinLock() {
  const std::scoped_lock lock{lock_list_mutex()};
  next_ = std::exchange(newest_lock, this);
  if (next_ != nullptr) next_->previous_ = this;
}

SpinLock::~SpinLock() {
  const std::scoped_lock lock{lock_list_mutex()};
  (previous_ != nullptr ? previous_->next_ : newest_lock) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

void SpinLock::lock_all() {
  lock_list_mutex().lock();
  for (SpinLock* each = newest_lock; each != nullptr; each = each->next_) each->lock();
}

void SpinLock::unlock_all() {
  for (SpinLock* each = newest_lock; each != nullptr; each = each->next_) each->unlock();
  lock_list_mutex().unlock();
}

/// Only a sleep gives the core to a holder of a lower priority.
void SpinLock::wait_until_free() const {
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

}  // namespace baton

#include "routing/background.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "core/log.hpp"
#include "core/spin_lock.hpp"

namespace baton {
namespace {

std::atomic<bool> is_busy{false};

void nap() { std::this_thread::sleep_for(std::chrono::microseconds{200}); }

void hold() {
  while (is_busy.exchange(true)) nap();
}

void release() { is_busy = false; }

struct WaitAtExit {
  ~WaitAtExit() { wait_for_background(); }
};

// A job may be inside a compiler, whose static objects are destroyed before ours because it was loaded later. Only the
// main thread's own objects go earlier still. And a forked child would inherit whatever locks a job held.
[[maybe_unused]] const bool is_guarded = [] {
  thread_local const WaitAtExit guard;
  const auto before = [] {
    hold();
    SpinLock::lock_all();
  };
  const auto after = [] {
    SpinLock::unlock_all();
    release();
  };
  return pthread_atfork(before, after, after) == 0;
}();

}  // namespace

bool try_in_background(std::function<void()> job) {
  if (is_busy.load(std::memory_order_relaxed) || is_busy.exchange(true)) return false;
  try {
    std::thread{[job = std::move(job)]() mutable {
      try {
        std::exchange(job, nullptr)();
      } catch (const std::exception& error) {
        log_message(LogLevel::warning, "background work failed: {}", error.what());
      }
      release();
    }}.detach();
  } catch (const std::exception&) {
    release();
    return false;
  }
  return true;
}

void wait_for_background() {
  while (is_busy) nap();
}

}  // namespace baton

#include "core/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "core/mutex.hpp"

namespace baton {

void run_in_parallel(int count, const std::function<void(int)>& job) {
  std::atomic<int> next{0};
  std::atomic_flag has_failed;
  std::exception_ptr failure;
  const std::function<void()> work = [&] {
    try {
      for (int number = next++; number < count; number = next++) job(number);
    } catch (...) {
      if (!has_failed.test_and_set()) failure = std::current_exception();
    }
  };
  // If the caller is in a critical section, its workers join that section, so that they too defer calls to a user's
  // logger.
  const auto help = [&work, is_borrowed = is_in_critical_section()] {
    if (is_borrowed) return run_in_borrowed_section(work);
    work();
    return DeferredActions{};
  };
  const int threads = std::min(count, static_cast<int>(std::thread::hardware_concurrency()));
  std::vector<std::future<DeferredActions>> helpers;
  // Where no thread can start, std::async leaves the work to the caller.
  for (int thread = 1; thread < threads; ++thread) helpers.push_back(std::async(help));
  work();
  for (std::future<DeferredActions>& helper : helpers) {
    for (std::function<void()>& action : helper.get()) run_outside_locks(std::move(action));
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace baton

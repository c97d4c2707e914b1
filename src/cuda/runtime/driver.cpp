#include "cuda/runtime/driver.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>

#include "core/lazy.hpp"
#include "core/text.hpp"

namespace baton::cuda {
namespace {

std::atomic<bool> is_forked{false};

const Driver& start() {
  const Driver& api = Library<Driver>::get();
  api.cuInit(0);
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  return api;
}

}  // namespace

std::string failure_message(CUresult status, std::string_view function, std::string_view reason) {
  // Those that cuda.h says are final for the process. They go by number, because older headers lack some of the names.
  constexpr std::array final_errors{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  const int number = static_cast<int>(status);
  const bool is_lost = std::ranges::count(final_errors, number) > 0;
  return formatted("{}: {} (CUDA error {}){}", function, reason, number,
                   is_lost ? ". The device is lost to this process: restart it to use the device again" : "");
}

std::string Driver::version() const {
  int number = 0;
  cuDriverGetVersion.unchecked(&number);
  return formatted("{}.{}", number / 1000, number % 1000 / 10);
}

void Driver::raise(CUresult status, const char* function) {
  const char* reason = nullptr;
  Library<Driver>::get().cuGetErrorString.unchecked(status, &reason);
  const std::string message = failure_message(status, function, reason != nullptr ? reason : "unknown");
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory{message};
  throw DeviceError{message};
}

const Driver& driver() {
  if (is_forked.load(std::memory_order_relaxed)) {
    throw DeviceError{
        "CUDA can't be used in a process forked after it was started. Spawn the process, or fork earlier"};
  }
  return *once([] { return &start(); });
}

}  // namespace baton::cuda

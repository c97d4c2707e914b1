#include "cuda/runtime/driver.hpp"

#include <pthread.h>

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

std::string Driver::version() const {
  int number = 0;
  cuDriverGetVersion.unchecked(&number);
  return formatted("{}.{}", number / 1000, number % 1000 / 10);
}

void Driver::raise(CUresult status, const char* function) {
  const char* reason = nullptr;
  Library<Driver>::get().cuGetErrorString.unchecked(status, &reason);
  const std::string message =
      formatted("{}: {} (CUDA error {})", function, reason != nullptr ? reason : "unknown", static_cast<int>(status));
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory{message};
  throw DeviceError{message};
}

const Driver& driver() {
  if (is_forked.load(std::memory_order_relaxed)) {
    throw DeviceError{
        "CUDA can't be used in a process forked after it was started. Spawn the process, or fork earlier"};
  }
  static const Driver& started = start();
  return started;
}

}  // namespace baton::cuda

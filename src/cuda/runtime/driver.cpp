#include "cuda/runtime/driver.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>

#include "core/lazy.hpp"
#include "core/text.hpp"

namespace baton::cuda {
namespace {

std::atomic<bool> is_forked{false};

std::string cuda_version_text(int number) { return formatted("{}.{}", number / 1000, number % 1000 / 10); }

const Driver& start() {
  const Driver& api = Library<Driver>::get();
  api.cuInit(0);
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  return api;
}

}  // namespace

std::string failure_message(CUresult status, std::string_view function, std::string_view reason) {
  // The sticky errors, after which cuda.h says that the process can't use the device again. They go by number, because
  // older headers lack some of the names.
  constexpr std::array final_errors{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  const int number = static_cast<int>(status);
  const bool is_lost = std::ranges::count(final_errors, number) > 0;
  return formatted("{}: {} (CUDA error {}){}", function, reason, number,
                   is_lost ? ". The device is lost to this process: restart it to use the device again" : "");
}

SharedLibrary Driver::open() {
  // An old driver lacks functions, and its version explains that better than the first missing symbol does.
  SharedLibrary opened = open_library("libcuda.so.1");
  int number = 0;
  Checked<Driver, decltype(&::cuDriverGetVersion)>{opened, "cuDriverGetVersion"}.unchecked(&number);
  if (number < oldest_cuda) {
    fail<DeviceError>("the driver is for CUDA {}, and Baton needs {} or later", cuda_version_text(number),
                      cuda_version_text(oldest_cuda));
  }
  return opened;
}

int Driver::version_number() const {
  int number = 0;
  cuDriverGetVersion.unchecked(&number);
  return number;
}

std::string Driver::version() const { return cuda_version_text(version_number()); }

std::span<const int> usable_majors() {
  // The functions, enums and structs that Baton uses are the same in these, but for cuBLASLt's opaque descriptors.
  static constexpr std::array known{13, 12};
  if (!Library<Driver>::status().loaded) return known;
  const int newest = Library<Driver>::get().version_number() / 1000;
  return {std::ranges::find_if(known, [&](int major) { return major <= newest; }), known.end()};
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

#include "cuda/runtime/context.hpp"

#include "core/lazy.hpp"

namespace baton::cuda {
namespace {

// Jetson Thor reports no memory clock and no bus width. Predictions only rank routes, so an embedded GPU's typical
// figures will do wherever the driver has none.
constexpr double assumed_clock_rate = 1.3e9;
constexpr double assumed_bandwidth = 200e9;

Gpu describe(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver().cuDeviceGetAttribute(&value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  driver().cuDeviceGetName(name.data(), static_cast<int>(name.size()) - 1, device);
  std::size_t memory_bytes = 0;
  driver().cuDeviceTotalMem(&memory_bytes, device);

  // Clocks are in kHz, the bus's width is in bits, and data moves on both edges of its clock.
  const double clock_rate = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  const double bandwidth = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                           attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  return {.name = name.data(),
          .version = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .clock_rate = clock_rate > 0 ? clock_rate : assumed_clock_rate,
          .memory_bandwidth = bandwidth > 0 ? bandwidth : assumed_bandwidth,
          .memory_bytes = static_cast<int64_t>(memory_bytes),
          .cache_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
          .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
          .has_concurrent_managed_access = attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0,
          .is_prohibited = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_PROHIBITED};
}

}  // namespace

Context::Scope::Scope(Context& context) {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  pushed_ = current != context.handle();
  if (pushed_) driver().cuCtxPushCurrent(context.handle());
  driver().cuThreadExchangeStreamCaptureMode.unchecked(&other_mode_);
}

Context::Scope::~Scope() {  // NOLINT(bugprone-exception-escape): the constructor has loaded the driver.
  Library<Driver>::get().cuThreadExchangeStreamCaptureMode.unchecked(&other_mode_);
  CUcontext popped = nullptr;
  if (pushed_) Library<Driver>::get().cuCtxPopCurrent.unchecked(&popped);
}

const std::vector<Context*>& Context::all() {
  const Driver& api = driver();
  return once([&] {
    int count = 0;
    api.cuDeviceGetCount(&count);
    std::vector<Context*> made(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) made[ordinal] = new Context{ordinal};
    return made;
  });
}

Context::Context(int ordinal) : ordinal_(ordinal) {
  driver().cuDeviceGet(&device_, ordinal);
  gpu_ = limited_by_environment(describe(device_));
  if (!Library<Nvrtc>::status().loaded) return;
  const Nvrtc& nvrtc = Library<Nvrtc>::get();
  gpu_.compiled_version = nvrtc.newest_architecture(gpu_.version);
  gpu_.compiler_knows_hardware = nvrtc.newest_architecture(gpu_.hardware_version) == gpu_.hardware_version;
}

CUcontext Context::handle() {
  // Threads that race here retain the same context, which is never released.
  CUcontext primary = handle_.load(std::memory_order_acquire);
  if (primary != nullptr) return primary;
  driver().cuDevicePrimaryCtxRetain(&primary, device_);
  handle_.store(primary, std::memory_order_release);
  return primary;
}

Module& Context::module_of(std::uint64_t key) {
  const std::scoped_lock lock{modules_mutex_};
  return modules_[key];
}

void Release::operator()(void* handle) const noexcept {
  try {
    const Context::Scope scope{*context};
    free(handle);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the logger may be gone at exit too.
  }
}

}  // namespace baton::cuda

#include "cuda/runtime/context.hpp"

#include "core/hash.hpp"
#include "core/lazy.hpp"

namespace baton::cuda {
namespace {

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
  return {.name = name.data(),
          .version = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .clock_rate = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          .memory_bandwidth = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                              attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
          .memory_bytes = static_cast<int64_t>(memory_bytes),
          .cache_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
          .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0};
}

std::string key_of(const KernelSource& source) { return source.name + digest(source.generated); }

}  // namespace

Context::Scope::Scope(Context& context) {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  pushed_ = current != context.handle();
  if (pushed_) driver().cuCtxPushCurrent(context.handle());
  driver().cuThreadExchangeStreamCaptureMode.unchecked(&other_mode_);
}

Context::Scope::~Scope() {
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
  gpu_ = describe(device_);
}

CUcontext Context::handle() {
  // Threads that race here retain the same context, which is never released.
  CUcontext primary = handle_.load(std::memory_order_acquire);
  if (primary != nullptr) return primary;
  driver().cuDevicePrimaryCtxRetain(&primary, device_);
  handle_.store(primary, std::memory_order_release);
  return primary;
}

Module& Context::module_of(const KernelSource& source) {
  const std::string key = key_of(source);
  const std::scoped_lock lock{modules_mutex_};
  return modules_[key];
}

bool Context::needs_compiling(const KernelSource& source) {
  {
    const std::scoped_lock lock{modules_mutex_};
    const auto known = modules_.find(key_of(source));
    if (known != modules_.end() && known->second.is_compiled()) return false;
  }
  return !is_in_store(source);
}

void Release::operator()(void* handle) const noexcept {
  try {
    const Context::Scope scope{*context};
    free(handle);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the logger may be gone at exit too.
  }
}

}  // namespace baton::cuda

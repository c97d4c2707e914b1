#include "cuda/runtime/context.hpp"

#include "core/hash.hpp"
#include "core/text.hpp"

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

std::string key_of(const Program& program) { return program.name + digest(program.generated); }

CUfunction load(const Program& program, const Gpu& gpu) {
  const Binary binary = binary_of(program);
  CUmodule module = nullptr;
  driver().cuModuleLoadData(&module, binary.cubin.data());
  CUfunction function = nullptr;
  const CUresult status = driver().cuModuleGetFunction.unchecked(&function, module, binary.symbol.c_str());
  if (status == CUDA_ERROR_NOT_FOUND) fail("{} is not a __global__ function", in_quotes(program.name));
  Driver::check(status, "cuModuleGetFunction");
  if (!program.is_own) return function;

  int static_bytes = 0;
  driver().cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                              static_cast<int>(gpu.shared_bytes) - static_bytes);

  // A multiprocessor must drain before it divides its memory anew, so kernels overlap only if they all ask alike.
  if (gpu.has_dependent_launch()) {
    driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  }
  return function;
}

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
  static const auto& contexts = *new std::vector<Context*>{[&] {
    int count = 0;
    api.cuDeviceGetCount(&count);
    std::vector<Context*> made(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) made[ordinal] = new Context{ordinal};
    return made;
  }()};
  return contexts;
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

CUfunction Context::function(const Program& program) {
  const Scope scope{*this};
  std::unique_lock table{kernels_mutex_};
  Loaded& kernel = kernels_[key_of(program)];
  table.unlock();

  const std::scoped_lock lock{kernel.loading};
  if (kernel.function == nullptr) kernel.function = load(program, gpu_);
  return kernel.function;
}

bool Context::needs_compiling(const Program& program) {
  {
    const std::scoped_lock lock{kernels_mutex_};
    const auto known = kernels_.find(key_of(program));
    if (known != kernels_.end() && known->second.function != nullptr) return false;
  }
  return !is_in_store(program);
}

void Release::operator()(void* handle) const noexcept {
  try {
    const Context::Scope scope{*context};
    free(handle);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the logger may be gone at exit too.
  }
}

}  // namespace baton::cuda

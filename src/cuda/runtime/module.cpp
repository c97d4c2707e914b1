#include "cuda/runtime/module.hpp"

#include <utility>

#include "core/text.hpp"

namespace baton::cuda {
namespace {

void allow_all_shared_memory(CUfunction function, const Gpu& gpu) {
  int static_bytes = 0;
  driver().cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                              static_cast<int>(gpu.shared_bytes) - static_bytes);

  // A multiprocessor must drain before it changes its split between L1 and shared memory. So with PDL, kernels overlap
  // only if they all ask for the same carve-out.
  if (gpu.has_pdl()) {
    driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  } else if (gpu.is_imitating()) {
    // This percentage leaves a multiprocessor about as many resident blocks as the older GPU would have.
    driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                static_cast<int>(100 * gpu.shared_bytes / gpu.hardware_shared_bytes));
  }
}

}  // namespace

void Module::look_up(const KernelSource& source) {
  const std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock || state_ != State::unknown) return;
  std::optional<Binary> stored = stored_binary(source);
  if (stored) binary_ = std::move(*stored);
  state_ = stored ? State::compiled : State::absent;
}

CUfunction Module::retain_if_loaded() {
  if (state_ != State::compiled) return nullptr;
  const std::scoped_lock lock{mutex_};
  if (loads_ == 0) return nullptr;
  ++loads_;
  return function_;
}

CUfunction Module::load(const KernelSource& source, const Gpu& gpu) {
  const std::scoped_lock lock{mutex_};
  if (state_ != State::compiled) {
    state_ = State::absent;
    binary_ = binary_of(source);
    state_ = State::compiled;
  }
  if (module_ == nullptr) driver().cuModuleLoadData(&module_, binary_.image.data());
  if (loads_ == 0) {
    const CUresult status = driver().cuModuleGetFunction.unchecked(&function_, module_, binary_.symbol.c_str());
    if (status == CUDA_ERROR_NOT_FOUND) fail("{} is not a __global__ function", in_quotes(source.name));
    Driver::check(status, "cuModuleGetFunction");
    if (source.is_own && !source.prefers_l1) allow_all_shared_memory(function_, gpu);
  }
  ++loads_;
  return function_;
}

void Module::unload() {
  const std::scoped_lock lock{mutex_};
  if (--loads_ == 0) driver().cuModuleUnload(std::exchange(module_, nullptr));
}

}  // namespace baton::cuda

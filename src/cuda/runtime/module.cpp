#include "cuda/runtime/module.hpp"

#include <utility>

#include "core/text.hpp"

namespace baton::cuda {
namespace {

void open_shared_memory(CUfunction function, const Gpu& gpu) {
  int static_bytes = 0;
  driver().cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                              static_cast<int>(gpu.shared_bytes) - static_bytes);

  // A multiprocessor must drain before it divides its memory anew, so kernels overlap only if they all ask alike.
  if (gpu.has_pdl()) {
    driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  }
}

}  // namespace

CUfunction Module::load(const KernelSource& source, const Gpu& gpu) {
  const std::scoped_lock lock{mutex_};
  if (!is_compiled_) binary_ = binary_of(source);
  is_compiled_ = true;
  if (module_ == nullptr) driver().cuModuleLoadData(&module_, binary_.cubin.data());
  if (loads_ == 0) {
    const CUresult status = driver().cuModuleGetFunction.unchecked(&function_, module_, binary_.symbol.c_str());
    if (status == CUDA_ERROR_NOT_FOUND) fail("{} is not a __global__ function", in_quotes(source.name));
    Driver::check(status, "cuModuleGetFunction");
    if (source.is_own) open_shared_memory(function_, gpu);
  }
  ++loads_;
  return function_;
}

void Module::unload() {
  const std::scoped_lock lock{mutex_};
  if (--loads_ == 0) driver().cuModuleUnload(std::exchange(module_, nullptr));
}

}  // namespace baton::cuda

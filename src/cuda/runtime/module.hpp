// One kernel's code, on the host and on a GPU.
#pragma once

#include <atomic>

#include "core/mutex.hpp"
#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/driver.hpp"
#include "cuda/runtime/gpu.hpp"

namespace baton::cuda {

/// Its context must be current for each call.
class Module {
 public:
  /// Compiles the program if the store lacks it. The code stays on the GPU until each `load` has had an `unload`.
  CUfunction load(const KernelSource& source, const Gpu& gpu);
  void unload();

  bool is_compiled() const { return is_compiled_; }

 private:
  Mutex mutex_;
  std::atomic<bool> is_compiled_{false};
  Binary binary_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  int64_t loads_ = 0;
};

}  // namespace baton::cuda

// One kernel's code, on the host and on a GPU.
#pragma once

#include <atomic>

#include "core/mutex.hpp"
#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/driver.hpp"
#include "cuda/runtime/gpu.hpp"

namespace baton::cuda {

/// Any thread may call any function. One that compiles holds the mutex meanwhile, so a kernel is compiled only once.
class Module {
 public:
  /// The state only moves forwards.
  enum class State : std::uint8_t {
    unknown,   ///< Nobody has looked in the store.
    absent,    ///< The store lacked it. It may be compiling now.
    compiled,  ///< The binary is in memory.
  };

  State state() const { return state_; }

  /// Takes the binary from the store, if it is there. This never waits for a compiler.
  void look_up(const KernelSource& source);

  /// Compiles the source if need be, and loads the code. It stays on the GPU until each `load` has had an `unload`.
  /// The context must be current for both.
  CUfunction load(const KernelSource& source, const Gpu& gpu);
  void unload();

  /// The same as `load` if the code is on the GPU already, and otherwise null. It does not call the driver.
  CUfunction retain_if_loaded();

 private:
  Mutex mutex_;
  std::atomic<State> state_{State::unknown};
  Binary binary_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  int64_t loads_ = 0;
};

}  // namespace baton::cuda

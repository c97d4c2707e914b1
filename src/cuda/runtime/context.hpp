// One GPU's primary context, and what lives as long as it does.
#pragma once

#include <map>
#include <typeindex>
#include <unordered_map>

#include "core/mutex.hpp"
#include "cuda/runtime/module.hpp"

namespace baton::cuda {

/// There is one for each GPU, and it is never destroyed. The driver's context is made when it is first entered.
class Context {
 public:
  /// Makes the context current for its own lifetime, and then restores the caller's. Meanwhile the thread may
  /// allocate, load kernels and wait for its own streams, even while a stream of the process is being captured.
  class Scope {
   public:
    explicit Scope(Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_ = false;
    CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  /// In the driver's order. Throws DeviceError if the driver is missing or broken.
  static const std::vector<Context*>& all();

  CUcontext handle();
  int ordinal() const { return ordinal_; }
  const Gpu& gpu() const { return gpu_; }

  /// The module of the kernel whose source has this hash. It lives as long as the context.
  Module& module_of(std::uint64_t key);

  /// The context's one `T`, made at first use. It is for staging buffers and vendor libraries' handles.
  template <class T>
  T& attached() {
    const Scope scope{*this};
    const std::scoped_lock lock{attachments_mutex_};
    void*& attachment = attachments_[typeid(T)];
    if (attachment == nullptr) attachment = new T;
    return *static_cast<T*>(attachment);
  }

 private:
  explicit Context(int ordinal);

  int ordinal_;
  CUdevice device_ = 0;
  Gpu gpu_;
  std::atomic<CUcontext> handle_{nullptr};

  Mutex modules_mutex_;
  std::unordered_map<std::uint64_t, Module> modules_;
  Mutex attachments_mutex_;
  std::map<std::type_index, void*> attachments_;
};

/// Frees a handle of the driver's, in its context. It can't fail: at exit or after a fork there is nothing to free.
struct Release {
  Context* context = nullptr;
  void (*free)(void* handle) = nullptr;

  void operator()(void* handle) const noexcept;
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

/// Takes `handle`, which the Driver's member `destroy` frees.
template <auto destroy, class Handle>
Owned<Handle> own(Context& context, Handle handle) {
  return {handle, {&context, [](void* owned) { (driver().*destroy)(static_cast<Handle>(owned)); }}};
}

}  // namespace baton::cuda

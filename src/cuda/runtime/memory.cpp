#include "cuda/runtime/memory.hpp"

#include <bit>

#include "core/lazy.hpp"
#include "core/mutex.hpp"
#include "core/text.hpp"

namespace baton::cuda {
namespace {

class CudaMemory final : public Memory {
 public:
  CudaMemory(std::shared_ptr<void> owner, void* device, void* host)
      : owner_(std::move(owner)), device_(device), host_(static_cast<std::byte*>(host)) {}

  Address address() const override { return {device_}; }
  std::byte* host() const override { return host_; }

 private:
  std::shared_ptr<void> owner_;
  void* device_;
  std::byte* host_;
};

void free_device_memory(void* data) { driver().cuMemFree(reinterpret_cast<CUdeviceptr>(data)); }

/// The driver refuses to register a byte twice, so those who ask for the same bytes share one registration.
class Registrations {
 public:
  /// Null if the caller has pinned the range, and so keeps it pinned.
  std::shared_ptr<void> cover(Context& context, std::byte* first, int64_t bytes) {
    const std::scoped_lock lock{mutex_};
    std::byte* const end = first + bytes;
    for (const auto& [start, range] : ranges_) {
      if (start >= end || range.end <= first) continue;
      if (start > first || range.end < end) {
        fail("register_host: the {} overlap part of a range that is already registered", format_bytes(bytes));
      }
      return share(context, start);
    }
    const CUresult status =
        driver().cuMemHostRegister.unchecked(first, bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status != CUDA_SUCCESS && mapped_address(first) != nullptr && mapped_address(end - 1) != nullptr) return {};
    Driver::check(status, "cuMemHostRegister");
    ranges_[first] = {.end = end};
    return share(context, first);
  }

  static Registrations& all() {
    return once([] { return Registrations{}; });
  }

 private:
  struct Range {
    std::byte* end = nullptr;
    int users = 0;
  };

  Owned<void*> share(Context& context, std::byte* start) {
    ++ranges_[start].users;
    return {start, {&context, [](void* shared) { all().leave(static_cast<std::byte*>(shared)); }}};
  }

  void leave(std::byte* start) {
    const std::scoped_lock lock{mutex_};
    if (--ranges_[start].users > 0) return;
    ranges_.erase(start);
    driver().cuMemHostUnregister(start);
  }

  Mutex mutex_;
  std::map<std::byte*, Range> ranges_;
};

}  // namespace

void* mapped_address(const void* host) {
  // Unlike the other queries, this one succeeds for pageable memory, so compute-sanitizer has no error to report.
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
  unsigned type = 0;
  void* device = nullptr;
  std::array<void*, 2> values{&type, static_cast<void*>(&device)};
  driver().cuPointerGetAttributes(2U, attributes.data(), values.data(), reinterpret_cast<CUdeviceptr>(host));
  return type == CU_MEMORYTYPE_HOST ? device : nullptr;
}

std::unique_ptr<Memory> allocate(Context& context, int64_t bytes, StorageMode mode) {
  const Context::Scope scope{context};
  try {
    // Without concurrent access, as under WSL 2 and on Jetson Orin, the host faults if it touches managed memory while
    // any kernel runs. Pinned memory keeps the same promises, more slowly.
    const bool can_manage = context.gpu().has_concurrent_managed_access;
    if (mode == StorageMode::shared || (mode == StorageMode::managed && !can_manage)) {
      void* host = nullptr;
      driver().cuMemHostAlloc(&host, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
      return std::make_unique<CudaMemory>(own<&Driver::cuMemFreeHost>(context, host), mapped_address(host), host);
    }
    CUdeviceptr pointer = 0;
    if (mode == StorageMode::managed) {
      // The driver grants any amount of managed memory, and fails only once a kernel touches too much of it.
      if (bytes > context.gpu().memory_bytes) throw OutOfMemory{"more than the GPU has"};
      driver().cuMemAllocManaged(&pointer, bytes, CU_MEM_ATTACH_GLOBAL);
    } else {
      driver().cuMemAlloc(&pointer, bytes);
    }
    void* const data = std::bit_cast<void*>(pointer);
    return std::make_unique<CudaMemory>(Owned<void*>{data, {&context, free_device_memory}}, data,
                                        mode == StorageMode::managed ? data : nullptr);
  } catch (const OutOfMemory& error) {
    fail<OutOfMemory>("cuda:{} can't allocate {} of {} memory: {}", context.ordinal(), format_bytes(bytes), mode,
                      error.what());
  }
}

std::unique_ptr<Memory> register_host(Context& context, void* data, int64_t bytes) {
  const Context::Scope scope{context};
  std::shared_ptr<void> owner = Registrations::all().cover(context, static_cast<std::byte*>(data), bytes);
  return std::make_unique<CudaMemory>(std::move(owner), mapped_address(data), data);
}

}  // namespace baton::cuda

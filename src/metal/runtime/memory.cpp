#include "metal/runtime/memory.hpp"

#include <unistd.h>

#include <map>
#include <vector>

#include "core/lazy.hpp"
#include "core/mutex.hpp"
#include "core/text.hpp"

namespace baton::metal {
namespace {

/// A buffer that the host sees lies at its host address, so two buffers over the same pages overlap. Any other gets a
/// stretch of its own below zero.
class Positions {
 public:
  static Positions& all() {
    return once([] { return Positions{}; });
  }

  int64_t of(Id buffer) {
    const std::scoped_lock lock{mutex_};
    const auto [known, is_new] = starts_.try_emplace(buffer);
    if (!is_new) return known->second;
    if (free_.empty()) free_.push_back(lowest_ -= stretch);
    known->second = free_.back();
    free_.pop_back();
    return known->second;
  }

  /// With null, it forgets the buffer.
  void place(Id buffer, const std::byte* host) {
    const std::scoped_lock lock{mutex_};
    if (const auto old = starts_.extract(buffer); old && old.mapped() < 0) free_.push_back(old.mapped());
    if (host != nullptr) starts_[buffer] = reinterpret_cast<std::intptr_t>(host);
  }

 private:
  static constexpr int64_t stretch = int64_t{1} << 40;

  Mutex mutex_;
  std::map<Id, int64_t> starts_;
  std::vector<int64_t> free_;
  int64_t lowest_ = 0;
};

class MetalMemory final : public Memory {
 public:
  MetalMemory(SharedContext context, Ref buffer, int64_t offset, void* host)
      : context_(std::move(context)), buffer_(std::move(buffer)), offset_(offset), host_(host) {
    Positions::all().place(buffer_, static_cast<std::byte*>(host) - offset);
  }
  ~MetalMemory() override {
    context_->managed.remove(buffer_);
    Positions::all().place(buffer_, nullptr);
  }

  Address address() const override { return {static_cast<Id>(buffer_), offset_}; }
  std::byte* host() const override { return static_cast<std::byte*>(host_); }

 private:
  SharedContext context_;
  Ref buffer_;
  int64_t offset_;
  void* host_;
};

// Metal's validation aborts on a length that is too great, so it is never asked.
void require_room(const Gpu& gpu, int64_t bytes) {
  if (bytes <= gpu.limits.max_buffer_bytes) return;
  fail<OutOfMemory>("{}: can't make a buffer of {}: the most is {}", gpu.name, format_bytes(bytes),
                    format_bytes(gpu.limits.max_buffer_bytes));
}

Uint storage_for(const Gpu& gpu, StorageMode mode) {
  if (mode == StorageMode::device_private) return api::storage_private;
  return mode == StorageMode::managed && !gpu.unified_memory ? api::storage_managed : api::storage_shared;
}

}  // namespace

int64_t position_of(const Address& address) { return Positions::all().of(buffer_of(address)) + address.offset; }

Ref new_buffer(const Context& context, int64_t bytes, Uint storage) {
  require_room(context.gpu, bytes);
  const AutoreleasePool pool;
  Ref buffer = api::new_buffer(context.device, bytes, storage);
  if (buffer == nullptr) fail<OutOfMemory>("{}: can't allocate {}", context.gpu.name, format_bytes(bytes));
  return buffer;
}

std::unique_ptr<Memory> allocate(const SharedContext& context, int64_t bytes, StorageMode mode) {
  const AutoreleasePool pool;
  const Uint storage = storage_for(context->gpu, mode);
  const Ref buffer = new_buffer(*context, bytes, storage);
  auto memory = std::make_unique<MetalMemory>(context, buffer, 0,
                                              storage == api::storage_private ? nullptr : api::contents(buffer));
  if (storage == api::storage_managed) context->managed.add(buffer);
  return memory;
}

std::unique_ptr<Memory> register_host(const SharedContext& context, void* data, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto offset = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(data) % page);
  require_room(context->gpu, bytes);
  const int64_t length = round_up(offset + bytes, page);
  require_room(context->gpu, length);

  const AutoreleasePool pool;
  Ref buffer = api::new_buffer_over(context->device, static_cast<std::byte*>(data) - offset, length,
                                    api::storage_shared, nullptr);
  if (buffer == nullptr) {
    fail<DeviceError>("{}: can't map {} of host memory at {}", context->gpu.name, format_bytes(bytes), data);
  }
  return std::make_unique<MetalMemory>(context, std::move(buffer), offset, data);
}

}  // namespace baton::metal

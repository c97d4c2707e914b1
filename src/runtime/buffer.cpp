#include "core/text.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// Holds the owner of the caller's memory.
class OwnedMemory final : public Memory {
 public:
  OwnedMemory(void* native, std::shared_ptr<void> owner) : native_(native), owner_(std::move(owner)) {}

  /// The owner's destructor is the user's code, so it must not run under a lock.
  ~OwnedMemory() override {
    try {
      run_outside_locks([owner = std::move(owner_)] {});
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the owner has been destroyed here instead.
    }
  }

  Address address() const override { return {native_}; }
  std::byte* host() const override { return nullptr; }
  const std::shared_ptr<void>& owner() const { return owner_; }

 private:
  void* native_;
  std::shared_ptr<void> owner_;
};

int64_t checked_size(int64_t bytes) {
  if (bytes < 0) fail("a buffer can't have {} bytes", bytes);
  return bytes;
}

// Even an empty buffer has an address and room for an element, which Metal demands of whatever is bound.
int64_t allocation_size(int64_t bytes) { return std::max<int64_t>(checked_size(bytes), size_of(DType::i64)); }

}  // namespace

Buffer Internal::buffer_over(const Device& device, std::shared_ptr<Block> block, int64_t bytes) {
  Buffer buffer{device};
  const Address address = block->memory().address();
  buffer.native_ = address.base;
  buffer.native_offset_ = address.offset;
  buffer.position_ = state(device).backend().position_of(address);
  buffer.host_ = block->memory().host();
  buffer.size_ = bytes;
  buffer.mode_ = block->mode();
  buffer.block_ = std::move(block);
  return buffer;
}

Buffer::Buffer(const Device& device, int64_t bytes, StorageMode mode)
    : Buffer(Internal::buffer_over(device, Internal::state(device).pool().take(allocation_size(bytes), mode), bytes)) {}

Buffer Buffer::wrap(const Device& device, void* native, int64_t bytes, std::shared_ptr<void> owner) {
  if (native == nullptr && bytes != 0) fail("a buffer of {} bytes was given a null pointer", bytes);
  Buffer buffer{device};
  buffer.native_ = native;
  buffer.position_ = Internal::state(device).backend().position_of({native});
  buffer.size_ = checked_size(bytes);
  if (Internal::state(device).is_host()) buffer.host_ = static_cast<std::byte*>(native);
  if (owner)
    buffer.block_ =
        std::make_shared<Block>(std::make_unique<OwnedMemory>(native, std::move(owner)), bytes, buffer.mode_);
  return buffer;
}

Buffer allocate_for(const Queue& queue, const Device& device, int64_t bytes) {
  return Internal::buffer_over(
      device, Internal::state(device).pool().take(allocation_size(bytes), StorageMode::device_private, &queue), bytes);
}

Buffer allocate_unpooled(const Device& device, int64_t bytes) {
  return Internal::buffer_over(
      device, Internal::state(device).pool().allocate(allocation_size(bytes), StorageMode::device_private), bytes);
}

std::shared_ptr<void> owner_of(const Buffer& buffer) {
  const Block* const block = Internal::block(buffer);
  const auto* const memory = block == nullptr ? nullptr : dynamic_cast<const OwnedMemory*>(&block->memory());
  return memory == nullptr ? nullptr : memory->owner();
}

Buffer register_host(const Device& device, void* data, int64_t bytes) {
  if (data == nullptr || bytes <= 0)
    fail("register_host: needs a pointer and a positive size, but got {} bytes", bytes);
  std::unique_ptr<Memory> memory = Internal::state(device).backend().register_host(data, bytes);
  return Internal::buffer_over(device, std::make_shared<Block>(std::move(memory), bytes, StorageMode::shared), bytes);
}

}  // namespace baton

// Bytes on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "baton/device.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// A shared handle to memory. Memory that Baton allocated returns to the device's pool when the last handle is gone.
/// That is safe while queued work still uses it, because the next user is ordered after that work.
class Buffer {
 public:
  /// Uninitialised. Throws OutOfMemory.
  Buffer(const Device& device, std::int64_t bytes, StorageMode mode = StorageMode::device_private);

  /// The caller's memory: a pointer on the CPU and on CUDA. Baton holds `owner` for as long as it uses the memory.
  /// Without one, the caller keeps the memory alive until the work on it is done.
  static Buffer wrap(const Device& device, void* native, std::int64_t bytes, std::shared_ptr<void> owner = nullptr);

  const Device& device() const { return device_; }
  std::int64_t size() const { return size_; }
  StorageMode storage_mode() const { return mode_; }

  /// The platform's handle: a pointer on the CPU and on CUDA. Wait for Baton's work before using it on another stream.
  void* native() const { return native_; }

  /// The bytes as the host sees them, or null if it can't.
  std::byte* host() const { return host_; }

 private:
  friend Internal;
  explicit Buffer(const Device& device) : device_(device) {}

  Device device_;
  void* native_ = nullptr;
  std::int64_t native_offset_ = 0;
  std::int64_t position_ = 0;
  std::byte* host_ = nullptr;
  std::int64_t size_ = 0;
  StorageMode mode_ = StorageMode::device_private;
  std::shared_ptr<Block> block_;
};

}  // namespace baton
#pragma GCC visibility pop

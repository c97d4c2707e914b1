// Keeps freed blocks for reuse, because a GPU's allocator takes tens of microseconds and waits for the device.
#pragma once

#include <map>

#include "backend/backend.hpp"
#include "core/mutex.hpp"
#include "runtime/block.hpp"

namespace baton {

class BufferPool {
 public:
  explicit BufferPool(Backend& backend) : backend_(backend) {}

  /// A block of at least `bytes`, which comes back here when it is let go.
  std::shared_ptr<Block> take(int64_t bytes, StorageMode mode);

  /// A block of just that size, which is freed when it is let go: for what is large and lives long.
  std::unique_ptr<Block> allocate(int64_t bytes, StorageMode mode);

  void release_all() { release_down_to(0); }

 private:
  template <class ControlBlock>
  struct ControlBlockAllocator;

  struct FreeList {
    std::vector<std::unique_ptr<Block>> blocks;
    std::uint64_t last_use = 0;
  };

  void give_back(std::unique_ptr<Block> block) noexcept;
  void release_down_to(int64_t bytes);

  Backend& backend_;
  Mutex mutex_;
  std::map<std::pair<int64_t, StorageMode>, FreeList> free_lists_;
  int64_t idle_bytes_ = 0;
  std::uint64_t clock_ = 0;
};

}  // namespace baton

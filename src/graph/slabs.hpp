// A graph's memory on a GPU. CUDA rounds each large allocation up to a page, which would add a third to a
// transformer's weights, so constants share slabs, and a small arena can lie in one too.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/queue.hpp"
#include "baton/buffer.hpp"

namespace baton {

/// Some bytes of a buffer, which it keeps alive.
struct HeldBytes {
  std::shared_ptr<const Buffer> buffer;
  Address address;
};

HeldBytes all_of(const Buffer& buffer);

/// All that a plan reads of constants, and what it is about to ask for as its arena.
struct PlanBytes {
  int64_t constants = 0;
  int64_t arena = 0;
};

class Slabs {
 public:
  explicit Slabs(const Device& device) : device_(device) {}

  /// Room for each of a plan's new constants, in new slabs. Neighbours share a slab, which is freed with the last.
  std::vector<HeldBytes> rooms_for(std::span<const int64_t> sizes, const PlanBytes& plan);

  /// It lies in a slab if the room that was left there is free and large enough.
  Buffer arena(int64_t bytes);

 private:
  Device device_;
  std::mutex mutex_;
  std::weak_ptr<const Buffer> slab_with_room_;  ///< The room is at its start, so the two have one handle.
  int64_t room_bytes_ = 0;
  std::weak_ptr<void> tenant_;
};

}  // namespace baton

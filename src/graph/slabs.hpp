// A graph's constants on a GPU. CUDA rounds each large allocation up to a page, which would add a third to a
// transformer's weights, so constants share large allocations, called slabs.
#pragma once

#include <memory>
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

/// Memory for arrays of these sizes. Neighbours in the list share a slab, which is freed with the last of them.
std::vector<HeldBytes> allocate_in_slabs(const Device& device, std::span<const int64_t> sizes);

}  // namespace baton

#include "graph/slabs.hpp"

#include <algorithm>
#include <utility>

#include "runtime/device_state.hpp"

namespace baton {
namespace {

constexpr int64_t gpu_page_bytes = 2 << 20;
constexpr int64_t least_slab_bytes = 8 << 20;
constexpr int64_t slab_bytes_per_wasted_byte = 32;

bool is_full(int64_t used) {
  return used >= least_slab_bytes && round_up(used, gpu_page_bytes) - used <= used / slab_bytes_per_wasted_byte;
}

}  // namespace

HeldBytes all_of(const Buffer& buffer) { return {std::make_shared<const Buffer>(buffer), Inside::address(buffer)}; }

std::vector<HeldBytes> allocate_in_slabs(const Device& device, std::span<const int64_t> sizes) {
  std::vector<HeldBytes> arrays;
  std::vector<int64_t> offsets;
  int64_t used = 0;
  for (const int64_t bytes : sizes) {
    offsets.push_back(used);
    used = checked_add(used, round_up(std::max<int64_t>(bytes, 1), allocation_alignment));
    if (!is_full(used) && arrays.size() + offsets.size() < sizes.size()) continue;
    const HeldBytes slab = all_of(allocate_unpooled(device, std::exchange(used, 0)));
    for (const int64_t offset : std::exchange(offsets, {})) arrays.push_back({slab.buffer, slab.address + offset});
  }
  return arrays;
}

}  // namespace baton

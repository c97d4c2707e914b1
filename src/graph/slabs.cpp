#include "graph/slabs.hpp"

#include <algorithm>
#include <utility>

#include "runtime/device_state.hpp"

namespace baton {
namespace {

constexpr int64_t gpu_page_bytes = 2 << 20;
constexpr int64_t least_slab_bytes = 8 << 20;
constexpr int64_t slab_bytes_per_wasted_byte = 32;
/// Sharing saves at most a page, which is a sixteenth of this.
constexpr int64_t most_constants_beside_an_arena = 32 << 20;
/// The room lies idle if a later plan's arena is larger, or is wanted while the old one is still in use.
constexpr int64_t largest_room_bytes = 4 * gpu_page_bytes;

bool is_full(int64_t used) {
  return used >= least_slab_bytes && round_up(used, gpu_page_bytes) - used <= used / slab_bytes_per_wasted_byte;
}

}  // namespace

HeldBytes all_of(const Buffer& buffer) { return {std::make_shared<const Buffer>(buffer), Inside::address(buffer)}; }

std::vector<HeldBytes> Slabs::rooms_for(std::span<const int64_t> sizes, const PlanBytes& plan) {
  const bool is_small =
      plan.arena > 0 && plan.arena <= largest_room_bytes && plan.constants <= most_constants_beside_an_arena;
  std::unique_lock lock{mutex_};
  const bool leaves_room = is_small && slab_with_room_.expired();
  lock.unlock();

  std::vector<HeldBytes> rooms;
  std::vector<int64_t> offsets;
  int64_t used = leaves_room ? round_up(plan.arena, allocation_alignment) : 0;
  for (const int64_t bytes : sizes) {
    offsets.push_back(used);
    used = checked_add(used, round_up(std::max<int64_t>(bytes, 1), allocation_alignment));
    if (!is_full(used) && rooms.size() + offsets.size() < sizes.size()) continue;
    const HeldBytes slab = all_of(allocate_unpooled(device_, std::exchange(used, 0)));
    for (const int64_t offset : std::exchange(offsets, {})) rooms.push_back({slab.buffer, slab.address + offset});
  }

  if (leaves_room && !rooms.empty()) {
    lock.lock();
    slab_with_room_ = rooms.front().buffer;
    room_bytes_ = plan.arena;
  }
  return rooms;
}

Buffer Slabs::arena(int64_t bytes) {
  {
    const std::scoped_lock lock{mutex_};
    const std::shared_ptr<const Buffer> slab = slab_with_room_.lock();
    if (slab && tenant_.expired() && bytes > 0 && bytes <= room_bytes_) {
      // The arena lets go of its owner only once the work on it is done.
      const auto tenant = std::make_shared<std::shared_ptr<const Buffer>>(slab);
      tenant_ = tenant;
      return Buffer::wrap(device_, slab->native(), bytes, tenant);
    }
  }
  return allocate_unpooled(device_, bytes);
}

}  // namespace baton

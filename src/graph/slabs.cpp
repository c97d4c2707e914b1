#include "graph/slabs.hpp"

#include <algorithm>
#include <utility>

#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"

namespace baton {
namespace {

constexpr int64_t gpu_page_bytes = 2 << 20;
/// A new slab is this many times smaller than all the others, which bounds what stays unused at its end.
constexpr int64_t slab_divisor = 16;

}  // namespace

HeldBytes HeldBytes::of(Buffer buffer) {
  const auto held = std::make_shared<const Buffer>(std::move(buffer));
  return {held, Inside::address(*held), held->size()};
}

HeldBytes Slabs::take(int64_t bytes) {
  std::erase_if(slabs_, [](const Slab& slab) { return slab.buffer.expired(); });
  const int64_t room = round_up(std::max<int64_t>(bytes, 1), allocation_alignment);
  int64_t held = 0;
  for (Slab& slab : slabs_) {
    const std::shared_ptr<const Buffer> buffer = slab.buffer.lock();
    if (!buffer) continue;
    if (slab.used + room <= buffer->size())
      return {buffer, Inside::address(*buffer) + std::exchange(slab.used, slab.used + room), bytes};
    held += buffer->size();
  }
  const int64_t wanted = std::max(room, held / slab_divisor);
  HeldBytes first = HeldBytes::of(
      allocate_unpooled(device_, wanted > gpu_page_bytes / 2 ? round_up(wanted, gpu_page_bytes) : wanted));
  slabs_.push_back({first.buffer, room});
  first.bytes = bytes;
  return first;
}

}  // namespace baton

#include "graph/engine/weight_store.hpp"

#include <utility>

#include "core/text.hpp"
#include "runtime/device_state.hpp"
#include "runtime/stream_state.hpp"

namespace baton {
namespace {

constexpr int64_t least_slab_bytes = 8 << 20;

/// A slab is closed once it is large enough, and rounding it up to a page wastes at most 1/32 of it.
bool is_full_slab(int64_t bytes) {
  constexpr int64_t page_bytes = 2 << 20;
  return bytes >= least_slab_bytes && round_up(bytes, page_bytes) - bytes <= bytes / 32;
}

Weight whole_buffer(const Buffer& buffer) { return {buffer, Internal::address(buffer), buffer.size()}; }

}  // namespace

std::string WeightStore::Request::key() const {
  std::string text = source.constant->key();
  if (packings.empty()) return text;
  text += formatted("+{} {} {} {}", source.offset, operand.dtype, operand.shape, operand.strides);
  for (const Packing& packing : packings) text += formatted(" {} {}", packing.bytes, packing.format);
  return text;
}

std::vector<std::shared_ptr<const Weight>> WeightStore::get(std::span<const Request> requests,
                                                            const std::function<void(int64_t)>& check_total) {
  std::vector<std::string> keys;
  std::map<std::string, std::shared_ptr<const Weight>> held;
  // In order of size, because weights of one size mostly serve one route, and so leave their slab together.
  Missing missing;
  const std::scoped_lock lock{mutex_};
  std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
  std::set<const Constant*> visited;
  for (const Request& request : requests) count_snapshots(*request.source.constant, visited);
  int64_t total = resident_bytes();
  for (const Request& request : requests) {
    const std::string& key = keys.emplace_back(request.key());
    held[key] = weights_[key].lock();
    if (!held[key] && missing.try_emplace({request.bytes(), key}, &request).second)
      total = checked_add(total, added_bytes(request));
  }
  check_total(total);

  if (!missing.empty()) {
    const std::vector<Weight> rooms = allocate_in_slabs(missing);
    const Stream stream = Internal::state(device_).spare_stream();
    std::size_t number = 0;
    for (const auto& [size_and_key, request] : missing) {
      const Weight* const room = needs_room(*request) ? &rooms[number++] : nullptr;
      const std::string& key = size_and_key.second;
      held[key] = keep(make(*request, Internal::state(stream).queue(), room), added_bytes(*request));
      weights_[key] = held[key];
    }
  }
  std::vector<std::shared_ptr<const Weight>> weights;
  weights.reserve(keys.size());
  for (const std::string& key : keys) weights.push_back(held.at(key));
  return weights;
}

/// A recorded graph keeps its constants' snapshots beside their packed forms. Small constants are left out, since each
/// variant makes its own.
void WeightStore::count_snapshots(const Constant& constant, std::set<const Constant*>& visited) {
  constexpr int64_t least_counted_bytes = 4 << 10;
  if (!Internal::state(device_).is_host() || !visited.insert(&constant).second) return;
  if (constant.is_resident() && constant.size() >= least_counted_bytes && snapshots_.insert(constant.key()).second)
    *resident_bytes_ += constant.size();
  for (const Constant::Pointer& input : constant.inputs()) count_snapshots(*input.constant, visited);
}

/// On the host, a weight that is not packed is the snapshot itself.
int64_t WeightStore::added_bytes(const Request& request) const {
  return request.packings.empty() && snapshots_.contains(request.source.constant->key()) ? 0 : request.bytes();
}

/// On the host, a weight that is not packed stays where it was read to, and a large one where its recipe computed it.
bool WeightStore::needs_room(const Request& request) const {
  const bool is_small_recipe = !request.source.constant->inputs().empty() && request.bytes() < least_slab_bytes;
  return !request.packings.empty() || is_small_recipe || !Internal::state(device_).is_host();
}

/// One for each request that `needs_room`.
std::vector<Weight> WeightStore::allocate_in_slabs(const Missing& missing) const {
  std::vector<Weight> rooms;
  std::vector<std::pair<int64_t, int64_t>> places;
  int64_t used = 0;
  const auto close_slab = [&] {
    const Buffer slab = allocate_unpooled(device_, std::exchange(used, 0));
    for (const auto& [offset, bytes] : std::exchange(places, {}))
      rooms.push_back({slab, Internal::address(slab) + offset, bytes});
  };
  for (const auto& [size_and_key, request] : missing) {
    if (!needs_room(*request)) continue;
    places.emplace_back(used, request->bytes());
    used = checked_add(used, round_up(std::max<int64_t>(request->bytes(), 1), allocation_alignment));
    if (is_full_slab(used)) close_slab();
  }
  if (!places.empty()) close_slab();
  return rooms;
}

Weight WeightStore::make(const Request& request, Queue& queue, const Weight* room) {
  const auto allocate = [&] {
    return room != nullptr ? *room : whole_buffer(allocate_unpooled(device_, request.bytes()));
  };
  if (request.packings.empty()) {
    const Buffer host = request.source.constant->bytes();
    if (room == nullptr && Internal::state(device_).is_host()) return whole_buffer(host);
    Weight uploaded = allocate();
    if (host.size() > 0) queue.upload(uploaded.address, host.host(), host.size());
    queue.synchronize();
    return uploaded;
  }
  Request earlier = request;
  earlier.packings.pop_back();
  const Weight source = make(earlier, queue, nullptr);
  Weight packed = allocate();
  const std::array operands{source.address + (earlier.packings.empty() ? request.source.offset : 0), packed.address};
  request.packings.back().packer->launch({.operands = operands}, queue);
  queue.synchronize();
  return packed;
}

std::shared_ptr<const Weight> WeightStore::keep(Weight weight, int64_t counted_bytes) {
  auto owned = std::make_unique<Weight>(std::move(weight));
  auto release = [total = resident_bytes_, counted_bytes](const Weight* gone) {
    *total -= counted_bytes;
    delete gone;
  };
  *resident_bytes_ += counted_bytes;
  return {owned.release(), std::move(release)};
}

}  // namespace baton

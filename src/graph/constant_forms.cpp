#include "graph/constant_forms.hpp"

#include <set>
#include <utility>

#include "core/text.hpp"
#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"
#include "runtime/stream_state.hpp"

namespace baton {
namespace {

constexpr int64_t gpu_page_bytes = 2 << 20;
constexpr int64_t least_slab_bytes = 8 << 20;
constexpr int64_t slab_bytes_per_wasted_byte = 32;

HeldBytes all_of(const Buffer& buffer) { return {buffer, Inside::address(buffer)}; }

/// CUDA rounds each large allocation up to a page, which would add a third to a transformer's weights, so forms share
/// slabs. They go in order of size, since those of one size mostly serve one route, and so are freed together.
std::map<std::string, HeldBytes> rooms_for(const Device& device,
                                           const std::set<std::pair<int64_t, std::string>>& forms) {
  std::map<std::string, HeldBytes> rooms;
  std::map<std::string, int64_t> offsets;
  int64_t used = 0;
  for (const auto& [bytes, key] : forms) {
    offsets.emplace(key, used);
    used = checked_add(used, round_up(std::max<int64_t>(bytes, 1), allocation_alignment));
    const int64_t wasted = round_up(used, gpu_page_bytes) - used;
    const bool is_full = used >= least_slab_bytes && wasted <= used / slab_bytes_per_wasted_byte;
    if (!is_full && rooms.size() + offsets.size() < forms.size()) continue;
    const Buffer slab = allocate_unpooled(device, std::exchange(used, 0));
    for (const auto& [lodger, offset] : std::exchange(offsets, {}))
      rooms.emplace(lodger, HeldBytes{slab, Inside::address(slab) + offset});
  }
  return rooms;
}

}  // namespace

std::string ConstantForms::Request::key() const {
  std::string text = piece.constant->key();
  if (!packings.empty()) text += formatted("+{} {} {} {}", piece.offset, operand.dtype, operand.shape, operand.strides);
  for (const Packing& packing : packings) text += " " + packing.format;
  return text;
}

std::vector<ConstantForms::Form> ConstantForms::get(std::span<const Request> requests) {
  const std::scoped_lock lock{mutex_};
  if (forms_.size() >= next_sweep_) {
    std::erase_if(forms_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * (forms_.size() + 1);
  }

  std::set<std::pair<int64_t, std::string>> missing;
  for (const Request& request : requests) {
    if (!Inside::state(device_).is_host() && forms_[request.key()].expired())
      missing.emplace(request.bytes(), request.key());
  }
  const std::map<std::string, HeldBytes> rooms = rooms_for(device_, missing);

  const Stream stream = Inside::state(device_).spare_stream();
  std::vector<Form> made;
  made.reserve(requests.size());
  for (const Request& request : requests) {
    const auto room = rooms.find(request.key());
    made.push_back(make(request, Inside::state(stream).queue(), room == rooms.end() ? nullptr : &room->second));
  }
  return made;
}

ConstantForms::Form ConstantForms::make(const Request& request, Queue& queue, const HeldBytes* room) {
  const auto& [piece, operand, packings] = request;
  const auto allocate = [&] {
    return std::make_shared<HeldBytes>(room != nullptr ? *room : all_of(allocate_unpooled(device_, request.bytes())));
  };
  std::weak_ptr<const HeldBytes>& known = forms_[request.key()];
  std::shared_ptr<const HeldBytes> held = known.lock();
  if (!held) {
    if (!packings.empty()) {
      const Form source = make({piece, operand, {packings.begin(), packings.end() - 1}}, queue);
      held = allocate();
      const std::array operands{source.address, held->address};
      packings.back().packer->launch({.operands = operands}, queue);
      queue.synchronize();
    } else if (const Buffer host = piece.constant->bytes(); Inside::state(device_).is_host()) {
      held = std::make_shared<HeldBytes>(all_of(host));
    } else {
      held = allocate();
      if (host.size() > 0) queue.upload(held->address, host.host(), host.size());
      queue.synchronize();
    }
    known = held;
  }
  return {held, held->address + (packings.empty() ? piece.offset : 0)};
}

}  // namespace baton

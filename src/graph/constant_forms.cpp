#include "graph/constant_forms.hpp"

#include <set>
#include <utility>

#include "core/text.hpp"
#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"
#include "runtime/stream_state.hpp"

namespace baton {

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

  const std::map<std::string, HeldBytes> rooms = rooms_for_missing(requests);

  const Stream stream = Inside::state(device_).spare_stream();
  std::vector<Form> made;
  made.reserve(requests.size());
  for (const Request& request : requests) {
    const auto room = rooms.find(request.key());
    made.push_back(make(request, Inside::state(stream).queue(), room == rooms.end() ? nullptr : &room->second));
  }
  return made;
}

std::map<std::string, HeldBytes> ConstantForms::rooms_for_missing(std::span<const Request> requests) {
  if (Inside::state(device_).is_host()) return {};
  // They go in order of size, since those of one size mostly serve one route, and so are freed together.
  std::set<std::pair<int64_t, std::string>> wanted;
  for (const Request& request : requests) wanted.emplace(request.bytes(), request.key());
  std::vector<std::string> missing;
  std::vector<int64_t> sizes;
  for (const auto& [bytes, key] : wanted) {
    if (!forms_[key].expired()) continue;
    missing.push_back(key);
    sizes.push_back(bytes);
  }
  std::map<std::string, HeldBytes> rooms;
  for (const HeldBytes& room : allocate_in_slabs(device_, sizes)) rooms.emplace(missing[rooms.size()], room);
  return rooms;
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

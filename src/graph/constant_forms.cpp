#include "graph/constant_forms.hpp"

#include "core/text.hpp"
#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"
#include "runtime/stream_state.hpp"

namespace baton {
namespace {

HeldBytes all_of(const Buffer& buffer) { return {buffer, Inside::address(buffer)}; }

}  // namespace

std::string ConstantForms::Request::key() const {
  std::string text = piece.constant->key();
  if (!packings.empty()) text += formatted("+{} {} {} {}", piece.offset, operand.dtype, operand.shape, operand.strides);
  for (const Packing& packing : packings) text += " " + packing.format;
  return text;
}

std::vector<ConstantForms::Form> ConstantForms::get(std::span<const Request> requests) {
  const std::scoped_lock lock{mutex_};
  if (!stream_) stream_.emplace(device_);
  if (forms_.size() >= next_sweep_) {
    std::erase_if(forms_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * (forms_.size() + 1);
  }

  // CUDA rounds each large allocation up to 2 MiB, which would add a third to a transformer's weights, so on a GPU the
  // new forms share one.
  std::map<std::string, int64_t> offsets;
  int64_t slab_bytes = 0;
  for (const Request& request : requests) {
    const std::string key = request.key();
    if (!Inside::state(device_).is_host() && forms_[key].expired() && offsets.emplace(key, slab_bytes).second)
      slab_bytes = checked_add(slab_bytes, round_up(std::max<int64_t>(request.bytes(), 1), allocation_alignment));
  }
  std::shared_ptr<const Buffer> slab;
  if (slab_bytes > 0) slab = std::make_shared<Buffer>(allocate_unpooled(device_, slab_bytes));

  std::vector<Form> made;
  made.reserve(requests.size());
  for (const Request& request : requests) {
    const auto offset = offsets.find(request.key());
    made.push_back(offset == offsets.end() ? make(request)
                                           : make(request, HeldBytes{*slab, Inside::address(*slab) + offset->second}));
  }
  return made;
}

ConstantForms::Form ConstantForms::make(const Request& request, const std::optional<HeldBytes>& room) {
  const auto& [piece, operand, packings] = request;
  const auto allocate = [&] {
    return std::make_shared<HeldBytes>(room ? *room : all_of(allocate_unpooled(device_, request.bytes())));
  };
  std::weak_ptr<const HeldBytes>& known = forms_[request.key()];
  std::shared_ptr<const HeldBytes> held = known.lock();
  if (!held) {
    Queue& queue = Inside::state(*stream_).queue();
    if (!packings.empty()) {
      const Form source = make({piece, operand, {packings.begin(), packings.end() - 1}});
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

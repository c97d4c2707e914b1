#include "graph/constant_forms.hpp"

#include "core/text.hpp"
#include "runtime/device_state.hpp"
#include "runtime/inside.hpp"
#include "runtime/stream_state.hpp"

namespace baton {

ConstantForms::Form ConstantForms::get(const Constant::Piece& piece, const Operand& operand,
                                       std::span<const Packing> packings) {
  const std::scoped_lock lock{mutex_};
  if (!stream_) stream_.emplace(device_);
  if (forms_.size() >= next_sweep_) {
    std::erase_if(forms_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * (forms_.size() + 1);
  }
  return make(piece, operand, packings, true);
}

ConstantForms::Form ConstantForms::make(const Constant::Piece& piece, const Operand& operand,
                                        std::span<const Packing> packings, bool is_kept) {
  std::string key = piece.constant->key();
  if (!packings.empty()) key += formatted("+{} {} {} {}", piece.offset, operand.dtype, operand.shape, operand.strides);
  for (const Packing& packing : packings) key += " " + packing.format;

  const bool is_host = Inside::state(device_).is_host();
  const auto allocate = [&](int64_t bytes) {
    return std::make_shared<HeldBytes>(is_kept && !is_host ? slabs_.take(bytes)
                                                           : HeldBytes::of(allocate_unpooled(device_, bytes)));
  };
  std::shared_ptr<const HeldBytes> held = forms_[key].lock();
  if (!held) {
    Queue& queue = Inside::state(*stream_).queue();
    if (!packings.empty()) {
      const Form source = make(piece, operand, packings.first(packings.size() - 1), false);
      held = allocate(packings.back().bytes);
      const std::array operands{source.address, held->address};
      packings.back().packer->launch({.operands = operands}, queue);
      queue.synchronize();
    } else if (const Buffer host = piece.constant->bytes(); is_host) {
      held = std::make_shared<HeldBytes>(HeldBytes::of(host));
    } else {
      held = allocate(host.size());
      if (host.size() > 0) queue.upload(held->address, host.host(), host.size());
      queue.synchronize();
    }
    forms_[key] = held;
  }
  return {held, held->address + (packings.empty() ? piece.offset : 0)};
}

}  // namespace baton

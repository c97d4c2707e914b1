#include "check/guarded.hpp"

#include <algorithm>
#include <cstring>

namespace baton {
namespace {

constexpr int64_t guard_bytes = 1024;

}  // namespace

GuardedOperand::GuardedOperand(Backend& backend, const Operand& operand) : operand_(operand) {
  const Reach reach = reach_of(operand);
  const int element = size_of(operand.dtype);
  origin_ = round_up(guard_bytes - reach.first * element, allocation_alignment) + operand.alignment;
  initial_.assign(origin_ + reach.last * element + guard_bytes, std::byte{poison});
  memory_ = backend.allocate(std::ssize(initial_), StorageMode::device_private);
}

void GuardedOperand::reset(Queue& queue) const {
  queue.upload(memory_->address(), initial_.data(), std::ssize(initial_));
}

const std::byte* GuardedOperand::fetch(Queue& queue) {
  fetched_.resize(initial_.size());
  queue.download(fetched_.data(), memory_->address(), std::ssize(fetched_));
  queue.synchronize();
  return fetched_.data() + origin_;
}

std::optional<int64_t> GuardedOperand::first_change(bool elements_may_change) {
  if (elements_may_change) {
    for_each_element(operand_, [&](int64_t, int64_t offset) {
      std::memcpy(&fetched_[origin_ + offset], &initial_[origin_ + offset], size_of(operand_.dtype));
    });
  }
  if (std::memcmp(fetched_.data(), initial_.data(), initial_.size()) == 0) return std::nullopt;
  return std::ranges::mismatch(fetched_, initial_).in1 - fetched_.begin() - origin_;
}

}  // namespace baton

#include "check/guarded.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "core/text.hpp"

namespace baton {
namespace {

constexpr int64_t guard_bytes = 1024;

/// Maps `bytes`, a multiple of the page size, followed by a guard page that faults on any access.
std::shared_ptr<void> map_before_guard_page(int64_t bytes, int64_t page) {
  void* const start = mmap(nullptr, bytes + page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (start == MAP_FAILED || mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0)
    fail<OutOfMemory>("could not map {}", format_bytes(bytes));
  return {start, [=](void* mapped) { munmap(mapped, bytes + page); }};
}

}  // namespace

GuardedOperand::GuardedOperand(Backend& backend, const Operand& operand, Guard guard) : operand_(operand) {
  const Reach reach = reach_of(operand);
  const int element = size_of(operand.dtype);
  origin_ = round_up(guard_bytes - reach.first * element, allocation_alignment) + operand.alignment;
  int64_t bytes = origin_ + reach.last * element + guard_bytes;
  if (guard == Guard::page) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    bytes = round_up(bytes, page);
    origin_ = bytes - round_up(std::max<int64_t>(reach.last, 1) * element, operand.alignment);
    pages_ = map_before_guard_page(bytes, page);
  }
  initial_.assign(bytes, std::byte{poison});
  memory_ = pages_ ? backend.register_host(pages_.get(), bytes) : backend.allocate(bytes, StorageMode::device_private);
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

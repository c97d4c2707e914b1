// An operand on a device, between guard bytes that reveal out-of-bounds accesses, with a copy on the host.
#pragma once

#include "backend/backend.hpp"

namespace baton {

/// What follows an operand's last element.
enum class Guard : bool {
  bytes,
  page,  ///< A guard page, on which a stray read faults. The operand is then in registered host memory.
};

class GuardedOperand {
 public:
  /// Every bit starts set, which is NaN in each floating dtype, so a stray read spoils the result.
  static constexpr std::uint8_t poison = 0xFF;

  GuardedOperand(Backend& backend, const Operand& operand, Guard guard);

  const Operand& operand() const { return operand_; }

  /// Element 0 on the device, and in the host's copy of the initial contents.
  Address address() const { return memory_->address() + origin_; }
  std::byte* initial() { return initial_.data() + origin_; }

  /// Uploads the initial contents.
  void reset(Queue& queue) const;

  /// Fetches the device's bytes, and returns element 0 among them.
  const std::byte* fetch(Queue& queue);

  /// The offset from element 0 of the first fetched byte that differs from the initial contents, if any.
  std::optional<int64_t> first_change(bool elements_may_change);

 private:
  Operand operand_;
  int64_t origin_;
  std::vector<std::byte> initial_;
  std::vector<std::byte> fetched_;
  std::shared_ptr<void> pages_;
  std::unique_ptr<Memory> memory_;
};

/// Calls `visit` with the row-major position of each element, and its distance in bytes from element 0.
template <class Visit>
void for_each_element(const Operand& operand, const Visit& visit) {
  Dims index = Dims::filled(operand.rank(), 0);
  const int64_t count = element_count(operand.shape);
  for (int64_t position = 0; position < count; ++position, next_index(index, operand.shape)) {
    visit(position, offset_of(index, operand.strides) * size_of(operand.dtype));
  }
}

}  // namespace baton

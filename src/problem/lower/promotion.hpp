// PyTorch's rule for the dtype of an op on several tensors and numbers.
#pragma once

#include <array>
#include <optional>

#include "problem/symbolic.hpp"

namespace baton {

enum class Category : std::uint8_t { boolean, integer, floating };

constexpr Category category_of(DType dtype) {
  if (is_floating(dtype)) return Category::floating;
  return dtype == DType::boolean ? Category::boolean : Category::integer;
}

/// Tensors of rank 1 or more decide the dtype. Rank-0 tensors, and after them plain numbers, matter only if they are of
/// a higher category: an f16 matrix times 2.5 is f16, but an i32 matrix times 2.5 is f32.
class Promotion {
 public:
  void add(const SymOperand& operand) { add(operand.shape.empty() ? 1 : 2, operand.dtype); }
  void add_number(DType dtype) { add(0, dtype == DType::f64 ? DType::f32 : dtype); }

  DType dtype() const {
    std::optional<DType> chosen;
    for (const std::optional<DType>& tier : tiers_) {
      if (tier && (!chosen || category_of(*tier) >= category_of(*chosen))) chosen = tier;
    }
    return chosen.value();
  }

 private:
  void add(int tier, DType dtype) { tiers_[tier] = promote(tiers_[tier].value_or(dtype), dtype); }

  std::array<std::optional<DType>, 3> tiers_;
};

}  // namespace baton

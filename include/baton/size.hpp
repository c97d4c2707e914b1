// Sizes that depend on a graph's named axes.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>

#include "baton/opaque.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// A number, or a size that each run of a graph gives anew. `Tensor::extent` makes one, and `reshape`, `broadcast_to`,
/// `slice`, `select` and the elementwise ops take it. It can't be compared, because it has no value until a run.
class Size {
 public:
  template <std::integral Integer>
  Size(Integer number) : number_(static_cast<std::int64_t>(number)) {}

  /// Nothing if it depends on a named axis.
  std::optional<std::int64_t> fixed() const { return formula_ ? std::nullopt : std::optional{number_}; }

  friend Size operator+(const Size& left, const Size& right) { return combine('+', left, right); }
  friend Size operator-(const Size& left, const Size& right) { return combine('-', left, right); }
  friend Size operator*(const Size& left, const Size& right) { return combine('*', left, right); }
  /// Rounds down, as Python's `//` does, and so the remainder has the divisor's sign.
  friend Size operator/(const Size& left, const Size& right) { return combine('/', left, right); }
  friend Size operator%(const Size& left, const Size& right) { return combine('%', left, right); }
  Size operator-() const { return 0 - *this; }

 private:
  friend SizeFormula;
  static Size combine(char operation, const Size& left, const Size& right);

  std::int64_t number_ = 0;
  std::shared_ptr<const SizeFormula> formula_;
};

}  // namespace baton
#pragma GCC visibility pop

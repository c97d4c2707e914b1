// A single number passed by value.
#pragma once

#include <concepts>
#include <cstdint>

#include "baton/dtype.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// A bool, an integer or a real number. Like a Python number in PyTorch, it takes the dtype of the tensor beside it.
class Scalar {
 public:
  Scalar() = default;
  template <std::integral T>
  Scalar(T value)
      : real_(static_cast<double>(value)),
        integer_(static_cast<std::int64_t>(value)),
        dtype_(std::same_as<T, bool> ? DType::boolean : DType::i64) {}
  template <std::floating_point T>
  Scalar(T value) : real_(static_cast<double>(value)) {}

  /// boolean, i64 or f64.
  DType dtype() const { return dtype_; }

  double real() const { return real_; }

  /// The exact value of a bool or an integer, and 0 for a real number.
  std::int64_t integer() const { return integer_; }

  friend bool operator==(const Scalar&, const Scalar&) = default;

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  DType dtype_ = DType::f64;
};

}  // namespace baton
#pragma GCC visibility pop

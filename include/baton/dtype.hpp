// Element types, and the precision to which f32 work may be lowered (autocast).
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace baton {

/// The type of a tensor's elements. `f8e4m3` has no infinities. `boolean` takes one byte and is named "bool".
enum class DType : std::uint8_t { f64, f32, f16, bf16, f8e4m3, f8e5m2, i64, i32, i8, u8, boolean };

/// The lowest precision in which f32 data may be multiplied, and stored between steps. It is a permission: a device
/// that gains nothing from it stays in f32.
enum class Precision : std::uint8_t { f32, tf32, bf16, f16 };

/// The bytes in one element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::i64: return 8;
    case DType::f32:
    case DType::i32: return 4;
    case DType::f16:
    case DType::bf16: return 2;
    default: return 1;
  }
}

constexpr bool is_floating(DType dtype) { return dtype <= DType::f8e5m2; }

std::string_view to_string(DType dtype);
std::string_view to_string(Precision precision);

/// The inverses of `to_string`. They throw InvalidArgument, with the valid names, for any other text.
DType parse_dtype(std::string_view name);
Precision parse_precision(std::string_view name);

/// The bits of an IEEE half-precision number. It has no arithmetic: convert with `cast`.
struct Float16 {
  std::uint16_t bits;
};

/// The bits of a bfloat16 number. It has no arithmetic: convert with `cast`.
struct BFloat16 {
  std::uint16_t bits;
};

/// The dtype whose elements are the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  using Plain = std::remove_cv_t<T>;
  constexpr bool is_signed_integer = std::signed_integral<Plain>;
  if constexpr (std::same_as<Plain, double>) {
    return DType::f64;
  } else if constexpr (std::same_as<Plain, float>) {
    return DType::f32;
  } else if constexpr (std::same_as<Plain, Float16>) {
    return DType::f16;
  } else if constexpr (std::same_as<Plain, BFloat16>) {
    return DType::bf16;
  } else if constexpr (is_signed_integer && sizeof(Plain) == 8) {
    return DType::i64;
  } else if constexpr (is_signed_integer && sizeof(Plain) == 4) {
    return DType::i32;
  } else if constexpr (std::same_as<Plain, std::int8_t>) {
    return DType::i8;
  } else if constexpr (std::same_as<Plain, std::uint8_t>) {
    return DType::u8;
  } else {
    static_assert(std::same_as<Plain, bool>, "Baton has no dtype for this element type");
    return DType::boolean;
  }
}

}  // namespace baton
#pragma GCC visibility pop

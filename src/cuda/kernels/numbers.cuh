// The dtypes, and how each turns into bits and back. Kernels include no toolkit header.
#pragma once

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// These only name a format and its size. Their values are held in f32.
enum class f16 : u16 {};
enum class bf16 : u16 {};
enum class f8e4m3 : u8 {};
enum class f8e5m2 : u8 {};

template <class T, class U>
constexpr bool is_same = false;
template <class T>
constexpr bool is_same<T, T> = true;

template <bool condition, class Then, class Else>
struct Conditional {
  using Type = Then;
};
template <class Then, class Else>
struct Conditional<false, Then, Else> {
  using Type = Else;
};
template <bool condition, class Then, class Else>
using If = typename Conditional<condition, Then, Else>::Type;

template <class T>
constexpr bool is_fp8 = is_same<T, f8e4m3> || is_same<T, f8e5m2>;
template <class T>
constexpr bool is_narrow_float = is_same<T, f16> || is_same<T, bf16> || is_fp8<T>;
template <class T>
constexpr bool is_floating = is_same<T, f32> || is_same<T, f64> || is_narrow_float<T>;

/// The type in which values of `T` are held and computed with.
template <class T>
using Compute = If<is_narrow_float<T>, f32,
                   If<is_floating<T> || is_same<T, bool>, T, If<sizeof(T) == 8 || is_same<T, u32>, i64, i32>>>;

template <int bytes>
using Unsigned = If<bytes == 1, u8, If<bytes == 2, u16, If<bytes == 4, u32, u64>>>;

/// A register that holds one or more elements.
template <class T>
using Word = If<sizeof(T) == 8, u64, u32>;

/// The value of the low bits of `word`.
template <class T>
Compute<T> decode(Word<T> word) {
  if constexpr (is_same<T, f64>) {
    return __longlong_as_double(word);
  } else if constexpr (is_same<T, f32>) {
    return __uint_as_float(word);
  } else if constexpr (is_same<T, f16>) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(word)));
    return value;
  } else if constexpr (is_same<T, bf16>) {
    return __uint_as_float(word << 16);
  } else if constexpr (is_same<T, f8e5m2>) {
    return decode<f16>(word << 8);
  } else if constexpr (is_same<T, f8e4m3> && __CUDA_ARCH__ >= 890) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word)));
    return decode<f16>(pair);
  } else if constexpr (is_same<T, f8e4m3>) {
    // In an f16's fields, the exponent's bias is 8 too high.
    return (word & 0x7f) == 0x7f ? __uint_as_float(0x7fffffff)
                                 : decode<f16>((word & 0x80) << 8 | (word & 0x7f) << 7) * 256;
  } else if constexpr (is_same<T, bool>) {
    return u8(word) != 0;
  } else {
    return T(word);
  }
}

/// Rounds to nearest even. The hardware's conversions to fp8 saturate, and Turing has none to bf16.
template <int exponent_bits, int fraction_bits, bool has_infinity>
u32 encode_in_software(f32 value) {
  constexpr int bias = (1 << (exponent_bits - 1)) - 1;
  constexpr int dropped = 23 - fraction_bits;
  constexpr u32 sign = 1 << (exponent_bits + fraction_bits);
  constexpr u32 overflow = has_infinity ? sign - (1 << fraction_bits) : sign - 1;
  if (value != value) return sign - 1;
  const u32 magnitude = __float_as_uint(value) & 0x7fffffff;
  u32 bits = ((magnitude + (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped) -
             ((127 - bias) << fraction_bits);
  if constexpr (exponent_bits < 8) {
    const bool is_subnormal = magnitude < (128 - bias) << 23;
    if (is_subnormal) bits = __float2uint_rn(fabsf(value) * (1 << (bias - 1 + fraction_bits)));
  }
  return (__float_as_int(value) < 0 ? sign : 0) | min(bits, overflow);
}

/// Rounds or wraps `value`. The word's other bits are 0.
template <class T>
Word<T> encode(Compute<T> value) {
  if constexpr (is_same<T, f64>) {
    return __double_as_longlong(value);
  } else if constexpr (is_same<T, f32>) {
    return __float_as_uint(value);
  } else if constexpr (is_same<T, f16>) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  } else if constexpr (is_same<T, bf16> && __CUDA_ARCH__ >= 800) {
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  } else if constexpr (is_same<T, bf16>) {
    return encode_in_software<8, 7, true>(value);
  } else if constexpr (is_same<T, f8e4m3>) {
    return encode_in_software<4, 3, false>(value);
  } else if constexpr (is_same<T, f8e5m2>) {
    return encode_in_software<5, 2, true>(value);
  } else {
    return Unsigned<sizeof(T)>(value);
  }
}

/// Two 16-bit numbers in one word.
template <class T>
u32 encode_pair(f32 low, f32 high) {
  u32 word;
  if constexpr (__CUDA_ARCH__ < 800) {
    word = encode<T>(low) | encode<T>(high) << 16;
  } else if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

template <class T>
u16 saturated_fp8_pair(f32 low, f32 high) {
  u16 pair;
  if constexpr (__CUDA_ARCH__ < 890) {
    constexpr f32 largest = is_same<T, f8e4m3> ? 448 : 57344;
    const auto code = [](f32 x) { return encode<T>(x > largest ? largest : x < -largest ? -largest : x); };
    pair = code(low) | code(high) << 8;
  } else if constexpr (is_same<T, f8e4m3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// `word << 16`, with two saturated bytes below that. For integers, Hopper does all this in one instruction.
template <class T>
u32 shift_in_bytes(u32 word, f32 low, f32 high) {
  if constexpr (is_fp8<T>) {
    word = word << 16 | saturated_fp8_pair<T>(low, high);
  } else if constexpr (is_same<T, u8>) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  } else {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  }
  return word;
}

// The primitives of an Expr, under their own names, on the compute types.
#pragma once

#include "numbers.cuh"

namespace math {

/// Keeps enough of `value` that rounding the result to a narrower format is the same as rounding `value` to it.
inline f32 round_to_odd(f64 value) {
  const f32 cut = __double2float_rz(value);
  return __uint_as_float(__float_as_uint(cut) | (cut != value));
}

template <class To, class From>
Compute<To> cast(From value) {
  if constexpr (is_same<To, bool>) {
    return value != 0;
  } else if constexpr (is_narrow_float<To> && sizeof(From) >= 4 && !is_same<From, f32>) {
    return cast<To>(round_to_odd(f64(value)));
  } else if constexpr (is_floating<To> || !is_floating<From>) {
    return decode<To>(encode<To>(Compute<To>(value)));
  } else if constexpr (is_same<Compute<To>, i64>) {
    return To(value != value ? 0 : is_same<From, f32> ? __float2ll_rz(value) : __double2ll_rz(value));
  } else {
    return To(value != value ? 0 : is_same<From, f32> ? __float2int_rz(value) : __double2int_rz(value));
  }
}

/// The type in which arithmetic on `T` is defined for all values: integers wrap only if they are unsigned.
template <class T>
using Wrapping = If<is_floating<T>, T, Word<T>>;

template <class T>
T negate(T x) {
  return T(-Wrapping<T>(x));
}

template <class T>
T add(T x, T y) {
  return T(Wrapping<T>(x) + Wrapping<T>(y));
}

template <class T>
T subtract(T x, T y) {
  return T(Wrapping<T>(x) - Wrapping<T>(y));
}

template <class T>
T multiply(T x, T y) {
  return T(Wrapping<T>(x) * Wrapping<T>(y));
}

template <class T>
T multiply_add(T x, T y, T sum) {
  if constexpr (is_floating<T>) {
    return ::fma(x, y, sum);
  } else {
    return add(multiply(x, y), sum);
  }
}

template <class T>
T abs(T x) {
  if constexpr (is_floating<T>) {
    return ::fabs(x);
  } else {
    return x < T(0) ? negate(x) : x;
  }
}

template <class T>
T divide(T x, T y) {
  if constexpr (is_same<T, f32>) {
    return __fdiv_rn(x, y);
  } else if constexpr (is_floating<T>) {
    return x / y;
  } else {
    // Without a branch around it, the compiler can share a division that is repeated.
    const T quotient = x / (y == 0 || y == -1 ? 1 : y);
    return y == 0 ? 0 : y == -1 ? negate(x) : quotient;
  }
}

/// Within 2 ULP over the whole range, and without the subroutine call of the correctly rounded division.
inline f32 divide_approx(f32 x, f32 y) { return x / y; }

template <class T>
T remainder(T x, T y) {
  if constexpr (is_floating<T>) {
    return ::fmod(x, y);
  } else {
    return y == 0 || y == -1 ? 0 : x % y;
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (is_floating<T>) {
    return ::pow(base, exponent);
  } else {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    T product = 1;
    for (Wrapping<T> left = exponent; left != 0; left /= 2, base = multiply(base, base)) {
      if (left % 2 == 1) product = multiply(product, base);
    }
    return product;
  }
}

template <class T>
T bitwise_and(T x, T y) {
  return x & y;
}

template <class T>
T bitwise_or(T x, T y) {
  return x | y;
}

template <class T>
T bitwise_xor(T x, T y) {
  return x ^ y;
}

template <class T>
T shift_left(T x, T count) {
  return Word<T>(count) < 8 * sizeof(T) ? T(Word<T>(x) << count) : 0;
}

template <class T>
T shift_right(T x, T count) {
  return x >> (Word<T>(count) < 8 * sizeof(T) ? count : 8 * sizeof(T) - 1);
}

template <class T>
T minimum(T x, T y) {
  if constexpr (is_same<T, f32> && __CUDA_ARCH__ >= 800) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
  } else {
    return y < x || y != y ? y : x;
  }
}

template <class T>
T maximum(T x, T y) {
  if constexpr (is_same<T, f32> && __CUDA_ARCH__ >= 800) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
  } else {
    return x < y || y != y ? y : x;
  }
}

/// The maxima of the 16-bit numbers or the bytes that two words hold.
template <class T>
u32 maximum_of_words(u32 x, u32 y) {
  if constexpr (sizeof(T) == 1) {
    x = is_same<T, u8> ? __vmaxu4(x, y) : __vmaxs4(x, y);
  } else if constexpr (__CUDA_ARCH__ < 800) {
    x = encode_pair<T>(maximum(decode<T>(x), decode<T>(y)), maximum(decode<T>(x >> 16), decode<T>(y >> 16)));
  } else if constexpr (is_same<T, f16>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  }
  return x;
}

/// Within two units in the last place. What would be subnormal is 0.
inline f32 power_of_two(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The two halves of `x / (exp(y) + 1)`, as in sigmoid and SiLU. The error of the first grows by an ULP for each unit
/// of `y`, and the second gives 0 for a divisor above 2^126.
inline f32 exp_for_sigmoid(f32 y) { return power_of_two(y * 1.44269504f); }

inline f32 divide_for_sigmoid(f32 x, f32 divisor) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(divisor));
  return x * divisor;
}

f32 polynomial(f32 at, f32 sum, auto... coefficients) { return ((sum = ::fma(sum, at, coefficients)), ...); }

/// Minimax fits, within 9 unit roundoffs, in two thirds of the library's instructions.
inline f32 erf(f32 x) {
  const f32 size = ::fabs(x);
  const f32 near_zero = x * polynomial(x * x, -0.023901919f, 0.11228693f, -0.37609312f, 1.1283789f);
  const f32 complement = power_of_two(
      polynomial(size, -0.00238795788f, 0.0265254434f, -0.142345279f, -0.924610317f, -1.62512183f, -0.000475762557f));
  return size < 0.55f ? near_zero : ::copysign(1 - complement, x);
}

/// Only for `1 + erf(x)`, as in GELU, where the relative error of a tiny erf is lost. The absolute error is below 7e-7.
inline f32 erf_for_gelu(f32 x) {
  const f32 size = ::fabs(x);
  const f32 slope = polynomial(size, -0.00298744952f, 0.0297634061f, -0.148893714f, -0.91839695f, -1.62790537f);
  return ::copysign(1 - power_of_two(size * slope), x);
}

inline f64 erf(f64 x) { return ::erf(x); }

/// The error is about an ULP for each power of two in the result, and a few more. Whole powers stay exact.
inline f32 power_approx(f32 base, f32 exponent) {
  if (!(::fabs(exponent) <= 4) || exponent == ::rint(exponent)) return ::pow(base, exponent);
  const bool is_minus_infinity = __float_as_uint(base) == 0xff800000;
  return ::exp2(exponent * __log2f(is_minus_infinity ? -base : base));
}

using ::ceil, ::cos, ::exp, ::expm1, ::floor, ::log, ::log1p, ::sin, ::sqrt, ::tanh;

auto round(auto x) { return ::rint(x); }

/// `round(x) + whole`, exactly if both are below 2^22, and else some number that is as far beyond any 16-bit code. Past
/// 2^23 an f32 has no fraction, so the first addition rounds.
inline f32 round_and_add(f32 x, f32 whole) {
  constexpr f32 magic = 0x1.8p23f;
  return (x + magic) + (whole - magic);
}

/// The nearest finite number of the fp8 format `T`, or NaN.
template <class T>
f32 saturate(f32 x) {
  return decode<T>(saturated_fp8_pair<T>(x, 0));
}

inline f32 quantise(f32 x, f32 zero_point, f32 low, f32 high) {
  return minimum(maximum(round_and_add(x, zero_point), low), high);
}

bool equal(auto x, auto y) { return x == y; }
bool less(auto x, auto y) { return x < y; }
bool less_equal(auto x, auto y) { return x <= y; }
inline bool logical_not(bool x) { return !x; }
inline bool logical_and(bool x, bool y) { return x && y; }
inline bool logical_or(bool x, bool y) { return x || y; }

/// The least and the greatest value of dtype `T`, which for a floating type are infinite.
template <class T>
Compute<T> lowest() {
  if constexpr (is_floating<T>) {
    return __uint_as_float(0xff800000);
  } else {
    return is_same<T, u8> || is_same<T, bool> ? 0 : T(1ull << (8 * sizeof(T) - 1));
  }
}

template <class T>
Compute<T> highest() {
  if constexpr (is_floating<T>) {
    return -lowest<T>();
  } else {
    return T(~i64(lowest<T>()));
  }
}

}  // namespace math

// The exponential and its relatives in f32, for every argument: Highway's own give up outside a range, and lack erf.
#pragma once

#include <numbers>

#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

using Floats = Vector<float>;
using Integers = Vector<std::int32_t>;

/// The coefficients run from the highest power down.
template <std::size_t size>
HWY_INLINE Floats polynomial(Floats x, const std::array<float, size>& coefficients) {
  Floats sum = splat(coefficients[0]);
  BATON_UNROLLED
  for (std::size_t power = 1; power < size; ++power) sum = hn::MulAdd(sum, x, splat(coefficients[power]));
  return sum;
}

HWY_INLINE Floats power_of_two(Integers exponent) {
  return hn::BitCast(Tag<float>{}, hn::ShiftLeft<23>(hn::Add(exponent, splat(127))));
}

/// exp(x) = 2^exponent * (1 + fraction).
struct Exponential {
  Integers exponent;
  Floats real_exponent;
  Floats fraction;
};

HWY_INLINE Exponential split_exponential(Floats x) {
  // Adding this leaves the nearest integer in the low bits.
  const Floats rounder = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Floats exponent = hn::Sub(shifted, rounder);

  // ln 2 comes in two parts, the first so short that its multiples are exact.
  const Floats rest = hn::NegMulAdd(exponent, splat(-2.12194440e-4F), hn::NegMulAdd(exponent, splat(0.693359375F), x));

  // A least-squares fit on ±ln(2)/2, whose relative error is a quarter of a unit roundoff.
  static constexpr std::array tail{0.00139411942F, 0.00836681604F, 0.0416663519F, 0.166665407F, 0.5F};
  const Tag<std::int32_t> integers;
  return {hn::Sub(hn::BitCast(integers, shifted), hn::BitCast(integers, rounder)), exponent,
          hn::MulAdd(hn::Mul(rest, rest), polynomial(rest, tail), rest)};
}

HWY_INLINE Floats vector_exp(Floats x) {
  // Lanes that will underflow to 0 are masked out, because reaching zero by underflow takes some processors a hundred
  // cycles, and masked attention scores are full of them.
  const auto vanishes = hn::Lt(x, splat(-104.0F));
#if HWY_MAX_BYTES == 64
  const Exponential parts = split_exponential(hn::Min(splat(89.0F), x));
  return {
      _mm512_maskz_scalef_ps(hn::Not(vanishes).raw, hn::Add(parts.fraction, splat(1.0F)).raw, parts.real_exponent.raw)};
#else
  const Exponential parts = split_exponential(hn::IfThenZeroElse(vanishes, least(x, splat(89.0F))));

  // Scaling in two steps reaches the subnormals and infinity.
  const Integers half = hn::ShiftRight<1>(parts.exponent);
  const Floats scale = power_of_two(half);
  const Floats scaled = hn::Mul(hn::MulAdd(parts.fraction, scale, scale), power_of_two(hn::Sub(parts.exponent, half)));
  return hn::IfThenZeroElse(vanishes, scaled);
#endif
}

/// Beyond this, exp(x) or 1 is lost beside the other.
inline constexpr float expm1_limit = 20;

/// For an argument within ±expm1_limit.
HWY_INLINE Floats modest_expm1(Floats x) {
  const Exponential parts = split_exponential(x);
  const Floats scale = power_of_two(parts.exponent);
  return hn::MulAdd(parts.fraction, scale, hn::Sub(scale, splat(1.0F)));
}

HWY_INLINE Floats limited_expm1(Floats x) { return modest_expm1(clamped(x, splat(-expm1_limit), splat(expm1_limit))); }

HWY_INLINE Floats vector_expm1(Floats x) {
  return hn::IfThenElse(hn::Gt(x, splat(expm1_limit)), vector_exp(x), hn::CopySign(limited_expm1(x), x));
}

HWY_INLINE Floats vector_tanh(Floats x) {
  const Floats grown = limited_expm1(hn::Mul(hn::Abs(x), splat(2.0F)));
  return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, splat(2.0F))), x);
}

/// The first half of erf: the magnitude of log(1 - erf(|x|)), with the sign of x.
HWY_INLINE Floats erf_exponent(Floats x) {
  // A minimax fit of log(1 - erf(x))/x up to 4, where erf has rounded to 1. It keeps 1 - erf right, which GELU needs.
  static constexpr std::array slope{4.75009028e-06F, -7.47823797e-05F, 0.000473263353F,
                                    -0.00137033011F, -0.000131738911F, 0.0193019696F,
                                    -0.102813259F,   -0.636616349F,    -1.12837923F};
  const Floats size = clamped(hn::Abs(x), splat(0.0F), splat(4.0F));
  return hn::CopySign(hn::Mul(size, polynomial(size, slope)), x);
}

HWY_INLINE Floats erf_from_exponent(Floats exponent) {
  return hn::CopySign(modest_expm1(hn::Or(exponent, splat(-0.0F))), exponent);
}

// The activations, as problem/functions.cpp defines them.

HWY_INLINE Floats over_one_plus_exp(Floats x, Floats y) { return hn::Div(x, hn::Add(vector_exp(y), splat(1.0F))); }
HWY_INLINE Floats vector_sigmoid(Floats x) { return over_one_plus_exp(splat(1.0F), hn::Neg(x)); }
HWY_INLINE Floats vector_silu(Floats x) { return over_one_plus_exp(x, hn::Neg(x)); }

HWY_INLINE Floats vector_gelu_tanh(Floats x) {
  constexpr double factor = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Floats slope = hn::MulAdd(hn::Mul(x, x), splat<float>(0.044715 * factor), splat<float>(factor));
  return over_one_plus_exp(x, hn::Mul(x, slope));
}

HWY_INLINE Floats vector_hardswish(Floats x) {
  return hn::Mul(x, clamped(hn::Add(hn::Mul(x, splat<float>(1.0 / 6)), splat(0.5F)), splat(0.0F), splat(1.0F)));
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

// The exponential and its relatives in f32, for every argument: Highway's own give up outside a range, and lack erf.
#pragma once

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
  // Lanes that will vanish are set aside, because reaching zero by underflow takes some processors a hundred cycles,
  // and masked attention scores are full of them.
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

HWY_INLINE Floats limited_expm1(Floats x) {
  const Exponential parts = split_exponential(clamped(x, splat(-expm1_limit), splat(expm1_limit)));
  const Floats scale = power_of_two(parts.exponent);
  return hn::MulAdd(parts.fraction, scale, hn::Sub(scale, splat(1.0F)));
}

HWY_INLINE Floats vector_expm1(Floats x) {
  return hn::IfThenElse(hn::Gt(x, splat(expm1_limit)), vector_exp(x), hn::CopySign(limited_expm1(x), x));
}

HWY_INLINE Floats vector_tanh(Floats x) {
  const Floats grown = limited_expm1(hn::Mul(hn::Abs(x), splat(2.0F)));
  return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, splat(2.0F))), x);
}

HWY_INLINE Floats vector_erf(Floats x) {
  // A minimax fit of erf(x)/x in x² up to 3.92, where erf rounds to 1. Just past that the fit exceeds 1.
  static constexpr std::array above{2.05008746e-06F, 0.000284883194F, 0.0037656303F,
                                    0.0527487658F,   0.190406755F,    1.12837911F};
  static constexpr std::array below{3.80917409e-05F, 0.001162539F, 0.0149692437F, 0.114109233F, 0.502076328F, 1.0F};
  const Floats near = clamped(x, splat(-4.5F), splat(4.5F));
  const Floats square = hn::Mul(near, near);
  const Floats ratio = hn::Div(hn::Mul(near, polynomial(square, above)), polynomial(square, below));
  return clamped(ratio, splat(-1.0F), splat(1.0F));
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

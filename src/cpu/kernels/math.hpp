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
  Floats fraction;
};

HWY_INLINE Exponential split_exponential(Floats x) {
  // Adding this leaves the nearest integer in the low bits.
  const Floats rounder = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Floats exponent = hn::Sub(shifted, rounder);

  // ln 2 comes in two parts, the first so short that its multiples are exact.
  const Floats rest = hn::NegMulAdd(exponent, splat(-2.12194440e-4F), hn::NegMulAdd(exponent, splat(0.693359375F), x));

  // A least-squares fit on ±ln(2)/2, whose relative error is a quarter of a unit roundoff.
  static constexpr std::array tail{0.00139411942F, 0.00836681604F, 0.0416663519F, 0.166665407F, 0.5F};
  const Tag<std::int32_t> integers;
  return {hn::Sub(hn::BitCast(integers, shifted), hn::BitCast(integers, rounder)),
          hn::MulAdd(hn::Mul(rest, rest), polynomial(rest, tail), rest)};
}

HWY_INLINE Floats vector_exp(Floats x) {
  // Lanes that will underflow to 0 are masked out, because reaching zero by underflow takes some processors a hundred
  // cycles, and masked attention scores are full of them.
  const auto vanishes = hn::Lt(x, splat(-104.0F));
#if HWY_MAX_BYTES == 64
  // A vector is a table of 16 entries. With the exponent in sixteenths, a cubic is enough for the rest, which shortens
  // the chain of dependent instructions that bounds this function.
  alignas(cache_line) static constexpr float sixteenth_powers[16]{
      1.0F,        1.04427373F, 1.09050775F, 1.13878858F, 1.18920708F, 1.24185777F, 1.29683959F, 1.35425556F,
      1.41421354F, 1.47682619F, 1.54221082F, 1.61049032F, 1.68179286F, 1.75625217F, 1.8340081F,  1.91520655F};
  const Floats limited = hn::Min(splat(89.0F), x);
  const Floats rounder = splat(0x1.8p19F);
  const Floats shifted = hn::MulAdd(limited, splat(std::numbers::log2e_v<float>), rounder);
  const Floats exponent = hn::Sub(shifted, rounder);
  constexpr float ln2 = std::numbers::ln2_v<float>;
  const Floats rough_rest = hn::NegMulAdd(exponent, splat(ln2), limited);
  const Floats rest = hn::NegMulAdd(exponent, splat(static_cast<float>(std::numbers::ln2 - ln2)), rough_rest);
  const Floats power{
      _mm512_maskz_permutexvar_ps(0xFFFF, _mm512_castps_si512(shifted.raw), _mm512_load_ps(sixteenth_powers))};
  const Floats slope = polynomial(rough_rest, std::array{1.0F / 6, 0.5F, 1.0F});
  const Floats mantissa = hn::MulAdd(hn::Mul(power, rest), slope, power);
  return {_mm512_maskz_scalef_ps(hn::Not(vanishes).raw, mantissa.raw, exponent.raw)};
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

#if HWY_MAX_BYTES == 64
/// A vector is a table of 16 entries, so each quarter from 0 to 4 has a polynomial of its own. Those are least-squares
/// fits over the position in the quarter, within one unit roundoff of erf. From 4 on it has rounded to 1.
HWY_INLINE Floats vector_erf(Floats x) {
  alignas(cache_line) static constexpr float coefficients[6][16]{
      {0.000103369042F, 4.58429895e-05F, -2.63493566e-05F, -6.69014044e-05F, -5.85033522e-05F, -3.13419878e-05F,
       -3.97542181e-06F, 9.61373917e-06F, 1.01152928e-05F, 6.46770422e-06F, 6.81226174e-06F, 8.37031621e-07F,
       2.69830275e-06F, -8.81265464e-07F, -2.54900965e-06F, 5.18093543e-07F},
      {8.14080431e-06F, 0.000531424186F, 0.000751463347F, 0.000605763751F, 0.000256665749F, -3.842562e-05F,
       -0.000182529504F, -0.000188372782F, -0.000127915177F, -6.73302056e-05F, -3.90564055e-05F, -9.33482261e-06F,
       -9.49865171e-06F, 1.89703758e-06F, 6.89584886e-06F, -1.44702472e-06F},
      {-0.0058803875F, -0.00484783808F, -0.00230700569F, 0.000408041029F, 0.00217092875F, 0.00262334594F,
       0.00216983585F, 0.00140685763F, 0.000747267448F, 0.000333454664F, 0.000136824005F, 4.02649748e-05F,
       1.79690287e-05F, 1.16339642e-07F, -6.48037167e-06F, 1.52270593e-06F},
      {5.00249598e-07F, -0.0165592544F, -0.0274576098F, -0.0301340632F, -0.0259469803F, -0.0184787493F, -0.0111491578F,
       -0.00577099947F, -0.00258076796F, -0.00100203592F, -0.000343344989F, -9.96220333e-05F, -2.86227296e-05F,
       -4.65608991e-06F, 1.93970868e-06F, -8.19401862e-07F},
      {0.282094777F, 0.265003324F, 0.219695255F, 0.160732299F, 0.103777237F, 0.0591301732F, 0.0297323316F,
       0.0131934779F, 0.00516629498F, 0.00178518845F, 0.000545126561F, 0.000146376304F, 3.52666975e-05F,
       7.07142408e-06F, 7.92860305e-07F, 3.29911899e-07F},
      {0.0F, 0.276326388F, 0.520499885F, 0.711155653F, 0.842700779F, 0.92290014F, 0.966105163F, 0.986671686F,
       0.995322287F, 0.998537302F, 0.999593019F, 0.999899387F, 0.999977887F, 0.999995708F, 0.999999285F, 0.999999881F},
  };
  const Floats position = hn::Min(splat(0x1.fffffep3F), hn::Mul(hn::Abs(x), splat(4.0F)));
  const __m512i quarter = _mm512_maskz_cvttps_epi32(0xFFFF, position.raw);
  const Floats within = hn::Sub(position, hn::Trunc(position));
  Floats sum = splat(0.0F);
  BATON_UNROLLED
  for (int power = 0; power < 6; ++power) {
    const Floats coefficient{_mm512_maskz_permutexvar_ps(0xFFFF, quarter, _mm512_load_ps(coefficients[power]))};
    sum = power == 0 ? coefficient : hn::MulAdd(sum, within, coefficient);
  }
  return hn::CopySignToAbs(sum, x);
}
#else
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
#endif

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

// The instructions that multiply the four bytes of two words and add the products to a 32-bit sum. Highway 1.0.3 lacks
// them, and as inline assembly they need no compiler flags.
//
// Each struct has `add(sum, u, s)`, for unsigned bytes in `u` and signed ones in `s`. Unless it `takes_any_byte`, those
// of `u` must be below 128: `pmaddubsw` would saturate, and Arm's older instructions would take them as negative.
#pragma once

#include "cpu/kernels/arm_encodings.hpp"
#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

using Words = Vector<std::int32_t>;

#if HWY_ARCH_X86

/// `pmaddubsw` adds pairs of products in 16 bits, and `pmaddwd` adds pairs of those.
struct BaselineDot {
  static constexpr bool takes_any_byte = false;
  static constexpr int instructions = 3;

  static HWY_INLINE void add(Words& sum, Words u, Words s) {
#if HWY_MAX_BYTES == 64
    sum = hn::Add(sum, Words{_mm512_madd_epi16(_mm512_maddubs_epi16(u.raw, s.raw), _mm512_set1_epi16(1))});
#elif HWY_MAX_BYTES == 32
    sum = hn::Add(sum, Words{_mm256_madd_epi16(_mm256_maddubs_epi16(u.raw, s.raw), _mm256_set1_epi16(1))});
#else
    sum = hn::Add(sum, Words{_mm_madd_epi16(_mm_maddubs_epi16(u.raw, s.raw), _mm_set1_epi16(1))});
#endif
  }
};

/// AVX512_VNNI, which with AVX512VL also takes vectors of 256 bits.
struct EvexVnniDot {
  static constexpr bool takes_any_byte = true;
  static constexpr int instructions = 1;

  static HWY_INLINE void add(Words& sum, Words u, Words s) {
    auto raw = sum.raw;  // An operand that is part of a struct would keep the whole struct in memory.
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(u.raw), "v"(s.raw));
    sum = {raw};
  }
};

/// AVX-VNNI: the same instruction in the encoding that desktop processors without AVX-512 have.
struct VexVnniDot {
  static constexpr bool takes_any_byte = true;
  static constexpr int instructions = 1;

  static HWY_INLINE void add(Words& sum, Words u, Words s) {
    auto raw = sum.raw;
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(u.raw), "x"(s.raw));
    sum = {raw};
  }
};

#else

struct BaselineDot {
  static constexpr bool takes_any_byte = false;
  static constexpr int instructions = 5;

  static HWY_INLINE void add(Words& sum, Words u, Words s) {
    const int8x16_t x = vreinterpretq_s8_s32(u.raw);
    const int8x16_t y = vreinterpretq_s8_s32(s.raw);
    // Both factors can't be -128, so a pair of products fits in 16 bits.
    const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y));
    sum = Words{vpadalq_s16(sum.raw, pairs)};
  }
};

/// FEAT_DotProd.
struct SdotDot {
  static constexpr bool takes_any_byte = false;
  static constexpr int instructions = 1;

  static HWY_INLINE void add(Words& sum, Words u, Words s) {
    auto raw = sum.raw;
    asm volatile(BATON_SDOT : "+w"(raw) : "w"(u.raw), "w"(s.raw));
    sum = Words{raw};
  }
};

/// FEAT_I8MM.
struct UsdotDot {
  static constexpr bool takes_any_byte = true;
  static constexpr int instructions = 1;

  static HWY_INLINE void add(Words& sum, Words u, Words s) {
    auto raw = sum.raw;
    asm volatile(BATON_USDOT : "+w"(raw) : "w"(u.raw), "w"(s.raw));
    sum = Words{raw};
  }
};

#endif

/// `Dot::add` for any bytes in `u`. Those of `s` must be above -128.
template <class Dot>
HWY_INLINE void add_any_bytes(Words& sum, Words u, Words s) {
  if constexpr (Dot::takes_any_byte) {
    Dot::add(sum, u, s);
  } else {
    // The top bit stands for 128 on x86, which can't saturate alone, and for -128 on Arm.
    const Words low_bits = splat(0x7f7f7f7f);
    const Words negated = hn::BitCast(Tag<std::int32_t>{}, hn::Neg(hn::BitCast(Tag<std::int8_t>{}, s)));
    Dot::add(sum, hn::And(u, low_bits), s);
    Dot::add(sum, hn::AndNot(low_bits, u), HWY_ARCH_X86 ? s : negated);
  }
}

/// Calls `choose` with the struct for `dots`, or with the baseline if this folder's instruction set has no such one.
template <class Choose>
auto with_byte_dot([[maybe_unused]] ByteDots dots, const Choose& choose) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES > 16
  if (dots == ByteDots::evex_vnni) return choose(EvexVnniDot{});
#endif
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 32
  if (dots == ByteDots::vex_vnni) return choose(VexVnniDot{});
#endif
#if !HWY_ARCH_X86
  if (dots == ByteDots::sdot) return choose(SdotDot{});
  if (dots == ByteDots::usdot || dots == ByteDots::mmla) return choose(UsdotDot{});
#endif
  return choose(BaselineDot{});
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

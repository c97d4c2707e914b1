// How a lane dequantises its part of a panel of block-quantised weights. See problem/block_quantised.hpp.
#pragma once

#include "panel.cuh"

constexpr int group_words = bits / 4;

constexpr u32 both_halves = 0x10001;
constexpr u32 half_sign = 0x8000;

template <class Element>
u32 multiply_add_pairs(u32 x, u32 y, u32 z) {
  u32 result;
  if constexpr (is_same<Element, f16>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(y), "r"(z));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(y), "r"(z));
  }
  return result;
}

/// Whether two codes unpack, or also scale, with instructions that work on both halves of a register.
constexpr bool unpacks_in_pairs = bits == 4 && !is_floating<ZeroPoint>;
constexpr bool scales_in_pairs = unpacks_in_pairs && is_same<Scale, ElementA>;

/// A group of both columns, with the parameters of their block.
struct Weights {
  Lanes<u32, 2> words[group_words];
  Pack<Scale, 2> scales;
  Pack<ZeroPoint, 2> zero_points;

  /// Code `i` less its zero point. A code in the low bits of 2^23 converts without a conversion instruction.
  f32 level(int column, int i) const {
    constexpr int per_word = 32 / bits;
    const u32 word = i < per_word ? words[0][column] : words[group_words - 1][column];
    const f32 raised = __uint_as_float(0x4b000000 | (word >> (i % per_word * bits) & ((1 << bits) - 1)));
    const f32 zero = BATON_ZERO_POINTS ? f32(zero_points[column]) : f32(zero_point);
    return is_floating<ZeroPoint> ? (raised - 0x1p23f) - zero : raised - (0x1p23f + zero);
  }

  /// Levels `i` and `i + 4`, which lie 16 bits apart, as a pair of Elements.
  template <class Element>
  u32 levels(int column, int i) const {
    if constexpr (!unpacks_in_pairs) {
      return encode_pair<Element>(level(column, i), level(column, i + 4));
    } else if (is_same<Element, f16> && !BATON_ZERO_POINTS && i % 2 == 1) {
      return levels_at<Element, 4>(words[0][column] >> (4 * i - 4), column);
    } else {
      return levels_at<Element, 0>(words[0][column] >> (4 * i), column);
    }
  }

  /// The weights that have those levels.
  template <class Element>
  u32 pair(int column, int i) const {
    if constexpr (scales_in_pairs) return scaled<Element>(levels<Element>(column, i), column);
    return encode_pair<Element>(level(column, i) * scales[column], level(column, i + 4) * scales[column]);
  }

  /// Weights `2 * i` and `2 * i + 1`, where `i` may differ between lanes.
  template <class Element>
  u32 neighbours(int column, int i) const {
    if constexpr (scales_in_pairs) {
      const u32 codes = __byte_perm(words[0][column], words[0][column] >> 4, 0x4400 + 0x1111 * i);
      return scaled<Element>(levels_at<Element, 0>(codes, column), column);
    }
    return encode_pair<Element>(level(column, 2 * i) * scales[column], level(column, 2 * i + 1) * scales[column]);
  }

 private:
  /// The levels of the codes at bit `place` of each half. The same trick serves, with the power of two in which that
  /// bit is worth 1: 1024 or 64 in f16, and 128 in bf16. One `lop3` masks the codes and sets the exponent.
  template <class Element, int place>
  u32 levels_at(u32 codes, int column) const {
    constexpr u32 base = is_same<Element, f16> ? 0x6400 - place * 0x400 : 0x4300;
    constexpr u32 one = is_same<Element, f16> ? 0x3c00 : 0x3f80;
    const u32 zero = BATON_ZERO_POINTS ? zero_points.bits(column) & 0xff : zero_point;
    u32 raised;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;"
        : "=r"(raised)
        : "r"(codes), "n"((15 << place) * both_halves), "n"(base * both_halves));
    return multiply_add_pairs<Element>(raised, one * both_halves, (half_sign + base + (zero << place)) * both_halves);
  }

  template <class Element>
  u32 scaled(u32 levels, int column) const {
    const u32 scale = __byte_perm(scales.words[0], 0, column == 0 ? 0x1010 : 0x3232);
    return multiply_add_pairs<Element>(levels, scale, half_sign * both_halves);
  }
};

#ifdef BATON_MMA
/// Adds the product of one step to `sums`. `pair(column, i)` gives the weights of rows `i` and `i + 4` of the group.
/// The instruction does not care in which order k runs, so long as both operands agree, so `a` is permuted to match.
inline void multiply_step(f32 (&sums)[4], const auto& pair, const Pack<ElementA, group>& a) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32 low = a.words[half];
    const u32 high = a.words[half + 2];
    multiply_half_step(sums, {pair(0, 2 * half), pair(1, 2 * half), pair(0, 2 * half + 1), pair(1, 2 * half + 1)},
                       __byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632));
  }
}
#endif

// f32 products on the tensor cores. Each f32 is split exactly into three bf16 parts, and the six largest products of
// parts are added. The three that are left out come to about 2^-27 of the whole.
//
// There are two traps. Tensor cores truncate as they accumulate, so a kernel adds the smallest terms first, and moves
// each short sum into f32 registers. And the split fails for infinities, NaN and the ends of f32's range, so a kernel
// watches the magnitudes that it splits, and multiplies such data with ordinary f32 instructions.
#pragma once

#include "prelude.cuh"

constexpr int bf16_parts = 3;

/// Two numbers, as three words of two bf16 each. The high parts come first.
struct SplitPair {
  u32 words[bf16_parts];

  u32 operator[](int part) const { return words[part]; }
};

inline SplitPair split_pair(f32 x, f32 y) {
  SplitPair parts;
#pragma unroll
  for (int part = 0; part < bf16_parts; ++part) {
    parts.words[part] = encode_pair<bf16>(x, y);
    x -= decode<bf16>(parts[part]);
    y -= __uint_as_float(parts[part] & 0xffff0000);
  }
  return parts;
}

/// Calls `visit(part_of_a, part_of_b, is_first)` for the six terms, the smallest first.
void for_each_term(const auto& visit) {
  visit(2, 0, true), visit(0, 2, false), visit(1, 1, false), visit(1, 0, false), visit(0, 1, false), visit(0, 0, false);
}

/// The range of the numbers that a thread has split.
class Magnitudes {
 public:
  void include(f32 x) {
    highest_ = math::maximum(highest_, fabsf(x));
    // Doubling drops the sign, and subtracting 1 makes a zero the largest.
    lowest_ = min(lowest_, __float_as_uint(x) * 2 - 1);
  }

  /// The least biased exponent of the numbers that are not zero. It is 0 if one is so large that products might
  /// overflow, or is NaN.
  u32 least_exponent() const { return highest_ < 0x1p60f ? lowest_ >> 24 : 0; }

 private:
  f32 highest_ = 0;
  u32 lowest_ = ~0u;
};

/// Whether every part of two operands with these `least_exponent`s is a normal number, and so is every term that
/// counts.
inline bool is_split_exact(u32 exponent_of_a, u32 exponent_of_b) {
  constexpr u32 bias = 127, least = 100;
  return min(exponent_of_a, exponent_of_b) >= bias - least && exponent_of_a + exponent_of_b >= 2 * bias - least;
}

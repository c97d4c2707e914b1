// Transposes one block in registers.
#pragma once

#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

/// Makes each 128-bit block of a vector from another row, which leaves only shuffles within blocks to a transposition.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* from, int64_t pitch) {
  if constexpr (hn::MaxLanes(D{}) * sizeof(*from) == 16) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    const int64_t split = hn::MaxLanes(half);
    return hn::Combine(d, load_blocks(half, from + split * pitch, pitch), load_blocks(half, from, pitch));
  }
}

/// Transposes `strips` times 16 bytes from each of a vector's worth of rows. All of a row is loaded before the next,
/// since at a power-of-two pitch the rows evict each other from L1. Column `i` goes to `to + place(i)`.
template <int strips, class D, class T, class Place>
HWY_INLINE void transpose_strips(D d, const T* from, int64_t from_pitch, T* to, Place place) {
  constexpr int width = 16 / sizeof(T);
  hn::Vec<D> rows[strips][width];
  BATON_UNROLLED
  for (int row = 0; row < width; ++row) {
    BATON_UNROLLED
    for (int strip = 0; strip < strips; ++strip)
      rows[strip][row] = load_blocks(d, from + row * from_pitch + strip * width, from_pitch);
  }
  BATON_UNROLLED
  for (int strip = 0; strip < strips; ++strip) {
    BATON_UNROLLED
    for (int round = 1; round < width; round *= 2) {
      hn::Vec<D> mixed[width];
      BATON_UNROLLED
      for (int row = 0; row < width / 2; ++row) {
        mixed[2 * row] = hn::InterleaveLower(d, rows[strip][row], rows[strip][row + width / 2]);
        mixed[2 * row + 1] = hn::InterleaveUpper(d, rows[strip][row], rows[strip][row + width / 2]);
      }
      BATON_UNROLLED
      for (int row = 0; row < width; ++row) rows[strip][row] = mixed[row];
    }
    BATON_UNROLLED
    for (int row = 0; row < width; ++row) hn::StoreU(rows[strip][row], d, to + place(strip * width + row));
  }
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

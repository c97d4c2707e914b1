// The microkernel's inner loop on Arm's matrix instructions: `smmla`, `usmmla` and `bfmmla`.
//
// Each multiplies two rows by two columns over two words of k, which is twice the work of a dot product. The operands
// keep the layout that the dot products read. Two loads join the rows of A, and a `zip` the two words of B's columns.
// A 6x16 microtile then takes 24 matrix instructions and 11 permutations, in place of 48 dot products.
#pragma once

#include "cpu/kernels/accumulators.hpp"

#if HWY_ARCH_X86

namespace baton::cpu::BATON_ISA {
template <class Product, int height, int width, class Edge>
class MatrixTile;
}  // namespace baton::cpu::BATON_ISA

#else

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

/// A microtile's sums as 2x2 squares. `Product::add_square(sums, a, b)` is the instruction.
template <class Product, int height, int width, class Edge>
class MatrixTile {
 public:
  using T = typename Product::Word;
  using Tile = Accumulators<T, height, width, Edge>;

  HWY_INLINE MatrixTile() {
    BATON_UNROLLED
    for (int square = 0; square < row_pairs * 2 * width; ++square)
      squares_[square / (2 * width)][square % (2 * width)] = splat(T{0});
  }

  /// Adds `depth` words of the rows `a` times those of `b`, and returns where `b` ends. It advances the prefetcher once
  /// for each `unrolling` words.
  template <int unrolling>
  HWY_INLINE const T* multiply(const Tile& tile, const std::byte* const* a, int64_t depth, const T* b, int64_t pitch,
                               auto& ahead) {
    int64_t k = 0;
    BATON_NOT_UNROLLED
    for (; k + 2 <= depth; k += 2, b += 2 * pitch) {
      if (k % unrolling == 2) ahead.advance();
      add<2>(tile, a, k, b, pitch);
    }
    if (k == depth) return b;
    add<1>(tile, a, k, b, pitch);
    return b + pitch;
  }

  HWY_INLINE void copy_to(Tile& tile) const {
    BATON_FOR_TILE(row, vector) {
      const Vector<T> left = squares_[row / 2][2 * vector];
      const Vector<T> right = squares_[row / 2][2 * vector + 1];
      tile.sums[row][vector] =
          row % 2 == 0 ? hn::ConcatLowerLower(Tag<T>{}, right, left) : hn::ConcatUpperUpper(Tag<T>{}, right, left);
    }
  }

 private:
  static constexpr int row_pairs = (height + 1) / 2;

  /// A last single word is padded with zeros in both operands, and an odd last row is taken twice.
  template <int words>
  HWY_INLINE void add(const Tile& tile, const std::byte* const* a, int64_t k, const T* b, int64_t pitch) {
    const auto words_of = [&](int row) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, a[std::min(row, height - 1)] + k * sizeof(T), words * sizeof(T));
      return vcreate_u64(bits);
    };
    Vector<T> rows[row_pairs];
    BATON_UNROLLED
    for (int pair = 0; pair < row_pairs; ++pair)
      rows[pair] =
          hn::BitCast(Tag<T>{}, Vector<std::uint64_t>{vcombine_u64(words_of(2 * pair), words_of(2 * pair + 1))});
    BATON_UNROLLED
    for (int vector = 0; vector < width; ++vector) {
      const Vector<T> first = tile.load(b, vector);
      const Vector<T> second = words == 2 ? tile.load(b + pitch, vector) : splat(T{0});
      const Vector<T> columns[]{hn::InterleaveLower(Tag<T>{}, first, second),
                                hn::InterleaveUpper(Tag<T>{}, first, second)};
      BATON_UNROLLED
      for (int square = 0; square < 2 * row_pairs; ++square)
        Product::add_square(squares_[square / 2][2 * vector + square % 2], rows[square / 2], columns[square % 2]);
    }
  }

  Vector<T> squares_[row_pairs][2 * width];
};

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

#endif

// A tile of sums in registers, and the linear epilogue that takes it to memory.
#pragma once

#include "cpu/kernels/simd.hpp"

/// Runs the statement after it for each `row` and `vector` of a tile `height` by `width`.
#define BATON_FOR_TILE(row, vector)                         \
  BATON_UNROLLED for (int row = 0; (row) < height; ++(row)) \
      BATON_UNROLLED for (int vector = 0; (vector) < width; ++(vector))

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

/// `height` rows of `width` vectors. `Edge` is Whole or Ragged.
template <class T, int height, int width, class Edge>
struct Accumulators {
  Vector<T> sums[height][width];
  Edge edge;

  HWY_INLINE Accumulators(T start, Edge edge) : edge(edge) {
    BATON_FOR_TILE(row, vector) sums[row][vector] = splat(start);
  }

  HWY_INLINE void add(const T* terms, int64_t pitch, T factor) {
    BATON_FOR_TILE(row, vector) {
      const Vector<T> term = edge.load(terms + row * pitch + vector * lanes<T>);
      sums[row][vector] = hn::MulAdd(term, splat(factor), sums[row][vector]);
    }
  }

  /// The tile's corner is at `top` and `left` of the matrices in `finish`.
  HWY_INLINE void finish(const Finish& finish, int64_t top, int64_t left) {
    if constexpr (std::is_floating_point_v<T>) {
      if (finish.alpha != 1) {
        BATON_FOR_TILE(row, vector) sums[row][vector] = hn::Mul(sums[row][vector], splat<T>(finish.alpha));
      }
      if (finish.bias != nullptr) add(as<T>(finish.bias) + left, 0, 1);
      if (finish.addend.data != nullptr) add(element<T>(finish.addend, top, left), finish.addend.pitch, finish.beta);
      if (finish.clamps) {
        BATON_FOR_TILE(row, vector) {
          sums[row][vector] = clamped(sums[row][vector], splat<T>(finish.low), splat<T>(finish.high));
        }
      }
    }
    T* const out = element<T>(finish.out, top, left);
    const int64_t pitch = finish.out.pitch;
    BATON_FOR_TILE(row, vector) edge.store(sums[row][vector], out + row * pitch + vector * lanes<T>);
  }
};

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

// A microtile of accumulators in registers, and the post-ops that are applied as it is stored.
#pragma once

#include "cpu/kernels/arm_encodings.hpp"
#include "cpu/kernels/simd.hpp"

/// Runs the statement after it for each `row` and `vector` of a tile `height` by `width`.
// NOLINTBEGIN(bugprone-macro-parentheses): it declares its arguments.
#define BATON_FOR_TILE(row, vector)                         \
  BATON_UNROLLED for (int row = 0; (row) < height; ++(row)) \
      BATON_UNROLLED for (int vector = 0; (vector) < width; ++(vector))
// NOLINTEND(bugprone-macro-parentheses)

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

/// `height` rows of `width` vectors. `Edge`, which is Full or Tail, loads and stores the last vector of each row.
template <class T, int height, int width, class Edge>
struct Accumulators {
  Vector<T> sums[height][width];
  Edge edge;

  HWY_INLINE Accumulators(T start, Edge edge) : edge(edge) {
    BATON_FOR_TILE(row, vector) sums[row][vector] = splat(start);
  }

  HWY_INLINE Vector<T> load(const T* row, int vector) const {
    return vector + 1 == width ? edge.load(row + vector * lanes<T>) : Full<T>{}.load(row + vector * lanes<T>);
  }

  HWY_INLINE void store(Vector<T> value, T* row, int vector) const {
    if (vector + 1 == width) return edge.store(value, row + vector * lanes<T>);
    Full<T>{}.store(value, row + vector * lanes<T>);
  }

#if HWY_MAX_BYTES == 64
  HWY_INLINE __mmask16 mask_of(int vector) const { return vector + 1 == width ? (1U << edge.count) - 1 : 0xFFFF; }

  HWY_INLINE Vector<T> load(const BFloat16* row, int vector) const {
    const hn::Vec256<std::uint16_t> bits{_mm256_maskz_loadu_epi16(mask_of(vector), row + vector * lanes<T>)};
    return hn::BitCast(Tag<T>{}, hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>{}, bits)));
  }

  HWY_INLINE void store(Vector<T> value, BFloat16* row, int vector) const {
    __m256i bits;
    asm("vcvtneps2bf16 %1, %0" : "=v"(bits) : "v"(value.raw));
    _mm256_mask_storeu_epi16(row + vector * lanes<T>, mask_of(vector), bits);
  }
#elif !HWY_ARCH_X86
  HWY_INLINE int64_t count_of(int vector) const { return vector + 1 == width ? edge.count : lanes<T>; }

  HWY_INLINE Vector<T> load(const BFloat16* row, int vector) const {
    const auto* const from = reinterpret_cast<const std::uint16_t*>(row) + vector * lanes<T>;
    const auto bits = load_up_to(hn::Rebind<std::uint16_t, Tag<T> >{}, from, count_of(vector));
    return hn::BitCast(Tag<T>{}, hn::ShiftLeft<16>(hn::PromoteTo(Tag<std::uint32_t>{}, bits)));
  }

  HWY_INLINE void store(Vector<T> value, BFloat16* row, int vector) const {
    uint16x4_t bits;
    asm(BATON_BFCVTN : "=w"(bits) : "w"(value.raw));
    store_up_to(hn::Vec64<std::uint16_t>{bits}, hn::Rebind<std::uint16_t, Tag<T> >{},
                reinterpret_cast<std::uint16_t*>(row) + vector * lanes<T>, count_of(vector));
  }
#endif

  /// Adds each lane of `part` to the lane that is `places` further on in its group, with wrap-around. For f32.
  HWY_INLINE void add_rotated(const Accumulators& part, int group, int places) {
    const auto lane = hn::Iota(Tag<std::int32_t>{}, 0);
    const auto within_group = splat<std::int32_t>(group - 1);
    const auto source = hn::Or(hn::AndNot(within_group, lane), hn::And(hn::Sub(lane, splat(places)), within_group));
    const auto rotation = hn::IndicesFromVec(Tag<T>{}, source);
    BATON_FOR_TILE(row, vector) {
      sums[row][vector] = hn::Add(sums[row][vector], hn::TableLookupLanes(part.sums[row][vector], rotation));
    }
  }

  template <class Stored>
  HWY_INLINE void add_rows(const PostOpRows& terms, int64_t top, int64_t left, T scale) {
    const Stored* line = element<Stored>(terms, top, left);
    const int64_t pitch = terms.pitch;
    BATON_FOR_TILE(row, vector) {
      if constexpr (std::is_floating_point_v<T>) {
        add_product(sums[row][vector], load(line, vector), splat(scale));
      } else {
        sums[row][vector] = hn::Add(sums[row][vector], load(line, vector));
      }
      if (vector + 1 == width) line += pitch;
    }
  }

  template <class Stored>
  HWY_INLINE void add_bias(const PostOpRows& bias, int64_t left) {
    const Stored* const line = element<Stored>(bias, 0, left);
    BATON_FOR_TILE(row, vector) sums[row][vector] = hn::Add(sums[row][vector], load(line, vector));
  }

  template <class Stored>
  HWY_INLINE void store_rows(const PostOpRows& out, int64_t top, int64_t left) const {
    Stored* line = element<Stored>(out, top, left);
    const int64_t pitch = out.pitch;
    BATON_FOR_TILE(row, vector) {
      store(sums[row][vector], line, vector);
      if (vector + 1 == width) line += pitch;
    }
  }

  HWY_INLINE void scale(const PostOps& post_ops) {
    if (post_ops.alpha == 1) return;
    BATON_FOR_TILE(row, vector) sums[row][vector] = hn::Mul(sums[row][vector], splat<T>(post_ops.alpha));
  }

  HWY_INLINE void clamp(const PostOps& post_ops) {
    if (!post_ops.clamps) return;
    BATON_FOR_TILE(row, vector) {
      sums[row][vector] = clamped(sums[row][vector], splat<T>(post_ops.low), splat<T>(post_ops.high));
    }
  }

  /// The tile's corner is at `top` and `left` of the matrices in `post_ops`. `Narrow` is T where none of them is bf16.
  template <class Narrow = T>
  HWY_INLINE void apply(const PostOps& post_ops, int64_t top, int64_t left) {
    constexpr bool may_be_narrow = !std::is_same_v<Narrow, T>;
    if constexpr (std::is_floating_point_v<T>) {
      scale(post_ops);
      if (may_be_narrow && post_ops.bias.is_bf16) {
        add_bias<Narrow>(post_ops.bias, left);
      } else if (post_ops.bias.data != nullptr) {
        add_bias<T>(post_ops.bias, left);
      }
    }
    if (may_be_narrow && post_ops.addend.is_bf16) {
      add_rows<Narrow>(post_ops.addend, top, left, post_ops.beta);
    } else if (post_ops.addend.data != nullptr) {
      add_rows<T>(post_ops.addend, top, left, post_ops.beta);
    }
    if constexpr (std::is_floating_point_v<T>) clamp(post_ops);
    if (may_be_narrow && post_ops.out.is_bf16) return store_rows<Narrow>(post_ops.out, top, left);
    store_rows<T>(post_ops.out, top, left);
  }
};

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

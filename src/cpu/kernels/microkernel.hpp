// The GEMM microkernel, which serves matrix products and convolutions, and the two loops around it.
//
// A *strip* is up to six rows of A. It is multiplied by each packed panel of B in iteration, and B streams from the L2
// cache. Unlike in BLIS, A is never packed: the kernel broadcasts one word at a time from where it lies.
//
// The accumulators fill nearly all vector registers, so a small change to the inner loop can make the compiler spill
// them. Look at the assembly after any edit.
#pragma once

#include "cpu/kernels/accumulators.hpp"
#include "cpu/kernels/matrix_tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

/// Words along k in one iteration of the inner loop.
inline constexpr int unrolling = 4;

/// Issues a block's Prefetch a few cache lines at a time, spread evenly over the iterations of its inner loops.
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const Prefetch& next, int64_t iterations)
      : next_(next), at_(address_of(next.data)), run_end_(at_ + next.run_bytes), runs_left_(next.runs) {
    if (next.runs > 0 && iterations > 0)
      lines_ = std::min(ceil_div(next.runs * ceil_div(next.run_bytes, cache_line), iterations), most_lines);
  }

  HWY_INLINE void advance() {
    if (lines_ == 0) return;
    std::uintptr_t at = at_;
    for (const std::uintptr_t end = at + lines_ * cache_line; at != end; at += cache_line) prefetch_far(at);
    at_ = at;
    if (at < run_end_) [[likely]]
      return;
    run_end_ += next_.stride_bytes;
    at_ = run_end_ - next_.run_bytes;
    if (--runs_left_ == 0) lines_ = 0;
  }

 private:
  /// As many lines of B as one iteration reads.
  static constexpr int64_t most_lines = unrolling * panel_vectors * HWY_MAX_BYTES / cache_line;

  const Prefetch& next_;
  std::uintptr_t at_;
  std::uintptr_t run_end_;
  int64_t runs_left_;
  int64_t lines_ = 0;
};

/// For a Product that multiplies two words with one instruction. One that needs several sets `planes` to their number,
/// and finds A's operand for each `plane_words` after that of the one before.
struct WholeWords {
  static constexpr int planes = 1;
  static constexpr int64_t plane_words = 0;

  template <class V>
  static HWY_INLINE V for_plane(V b, int /*plane*/) {
    return b;
  }
};

/// `Product` gives the type `Word`, which is also that of the sums, the type `Narrow` of Accumulators::apply, the
/// function `add(sum, a, b)`, and what WholeWords has. With `add_square` in place of `add`, see MatrixTile.
template <class Product>
class Microkernel {
 public:
  static void multiply(const GemmBlock& block) {
    static constexpr std::array<decltype(&multiply_strips<1>), microtile_rows> kernels{
        multiply_strips<1>, multiply_strips<2>, multiply_strips<3>,
        multiply_strips<4>, multiply_strips<5>, multiply_strips<6>};
    const auto [rows, columns] = block.extent;
    const int64_t strips = ceil_div(rows, microtile_rows);
    Prefetcher ahead{block.next,
                     strips * ceil_div(columns, panel_columns) * block.segments * (block.depth / unrolling)};

    // The strips get equal heights, because one of one or two rows has too few accumulators to hide the FMA latency.
    int64_t height = microtile_rows;
    while ((height - 1) * strips >= rows) --height;
    const int64_t tall_rows = (rows - (height - 1) * strips) * height;
    kernels[height - 1](block, 0, tall_rows, ahead);
    if (tall_rows < rows) kernels[height - 2](block, tall_rows, rows, ahead);
  }

 private:
  using T = typename Product::Word;
  static constexpr int64_t panel_columns = panel_vectors * lanes<T>;

  /// With a smaller k, a microtile is finished before its prefetches could arrive. A tall block, whose output is
  /// unlikely to be in the cache, then prefetches for a later strip.
  static constexpr int64_t shortest_prefetching_depth = 32;
  static constexpr int64_t tall_block = 16 * microtile_rows;

  /// A word of narrow elements may lie at any alignment.
  static HWY_INLINE Vector<T> broadcast(const std::byte* word) {
    T value;
    std::memcpy(&value, word, sizeof(T));
    return splat(value);
  }

  template <int height, int width, class Edge>
  static HWY_INLINE void multiply_add(Accumulators<T, height, width, Edge>& tile, const std::byte* const* a, int64_t k,
                                      const T* b) {
    BATON_UNROLLED
    for (int plane = 0; plane < Product::planes; ++plane, k += Product::plane_words) {
      Vector<T> b_row[width];
      BATON_UNROLLED
      for (int vector = 0; vector < width; ++vector) b_row[vector] = Product::for_plane(tile.load(b, vector), plane);
      BATON_FOR_TILE(row, vector)
      Product::add(tile.sums[row][vector], broadcast(a[row] + k * sizeof(T)), b_row[vector]);
    }
  }

  /// Prefetches the cache lines that the post-ops will touch, so that they arrive during the loop over k.
  template <int height, int width>
  static HWY_INLINE void prefetch_tile(const PostOpRows& terms, int64_t top, int64_t left) {
    const int64_t size = !std::is_same_v<typename Product::Narrow, T> && terms.is_bf16 ? 2 : sizeof(T);
    std::uintptr_t line = address_of(terms.data) + (top * terms.pitch + left) * size;
    for (int row = 0; row < height; ++row, line += terms.pitch * size) {
      BATON_UNROLLED
      for (int byte = 0; byte < width * HWY_MAX_BYTES; byte += cache_line) prefetch_near(line + byte);
    }
  }

  /// Four iterations read one cache line of each row, and prefetch one line of each row of the next strip. They start
  /// at that strip's far end, because at a power-of-two pitch the lines straight below would evict those in use.
  template <int height>
  static HWY_INLINE void prefetch_next_strip(const GemmBlock& block, const std::byte* first_row, int64_t k) {
    const std::uintptr_t line = address_of(first_row) + (block.depth - unrolling - k) * sizeof(T);
    const int64_t iteration = k / unrolling;
    prefetch_far(line + (height + (iteration & 3)) * block.a_pitch);
    prefetch_far(line + (height + 4 + (iteration & 1)) * block.a_pitch);
  }

  template <int height>
  static HWY_INLINE void find_rows(const GemmBlock& block, int64_t segment, int64_t top,
                                   const std::byte* (&a)[height]) {
    if (block.a_table != nullptr) {
      BATON_UNROLLED
      for (int row = 0; row < height; ++row) a[row] = block.a_table[segment * block.extent.rows + top + row];
    } else {
      BATON_UNROLLED
      for (int row = 0; row < height; ++row) a[row] = block.a + (top + row) * block.a_pitch;
    }
  }

  template <int height>
  static HWY_INLINE bool lies_on_padding(const GemmBlock& block, const std::byte* const (&a)[height]) {
    BATON_UNROLLED
    for (int row = 0; row < height; ++row) {
      if (a[row] != block.padding) return false;
    }
    return true;
  }

  template <int height, int width, class Edge>
  static HWY_INLINE void add_segments(Accumulators<T, height, width, Edge>& tile, const GemmBlock& block, int64_t top,
                                      bool is_last_panel, const T* b, Prefetcher& ahead) {
    const int64_t depth = block.depth;
    const int64_t pitch = block.b_pitch;
    int64_t segment = 0;
    do {
      const std::byte* a[height];
      find_rows(block, segment, top, a);
      if (lies_on_padding(block, a)) {
        b += depth * pitch;
        continue;
      }
      int64_t k = 0;
      // Short strips in a partial panel are rare, so they skip the unrolled loop to keep the code small.
      if constexpr (height >= microtile_rows - 1 || std::is_same_v<Edge, Full<T>>) {
        for (; k + unrolling <= depth; k += unrolling) {
          ahead.advance();
          if (is_last_panel) prefetch_next_strip<height>(block, a[0], k);
          BATON_UNROLLED
          for (int step = 0; step < unrolling; ++step, b += pitch) multiply_add(tile, a, k + step, b);
        }
      }
      BATON_NOT_UNROLLED
      for (; k < depth; ++k, b += pitch) multiply_add(tile, a, k, b);
    } while (++segment < block.segments);
  }

  template <int height, int width, class Edge>
  static HWY_INLINE void multiply_tile(const GemmBlock& block, int64_t top, int64_t left, const T* b, Prefetcher& ahead,
                                       Edge edge) {
    if (block.depth * block.segments >= shortest_prefetching_depth) {
      if (block.post_ops.addend.data != nullptr) prefetch_tile<height, width>(block.post_ops.addend, top, left);
      prefetch_tile<height, width>(block.post_ops.out, top, left);
    } else if (block.extent.rows >= tall_block) {
      prefetch_tile<height, width>(block.post_ops.out, top + 4 * height, left);
    }
    Accumulators<T, height, width, Edge> tile{0, edge};
    if constexpr (requires { &Product::add_square; }) {
      MatrixTile<Product, height, width, Edge> squares;
      for (int64_t segment = 0; segment < block.segments; ++segment) {
        const std::byte* a[height];
        find_rows(block, segment, top, a);
        b = squares.template multiply<unrolling>(tile, a, block.depth, b, block.b_pitch, ahead);
      }
      squares.copy_to(tile);
    } else {
      add_segments(tile, block, top, left + panel_columns >= block.extent.columns, b, ahead);
    }
    tile.template apply<typename Product::Narrow>(block.post_ops, top, left);
  }

  template <int height, int width = panel_vectors>
  static HWY_INLINE void multiply_edge(const GemmBlock& block, int64_t top, int64_t left, const T* b,
                                       Prefetcher& ahead) {
    const int64_t last = block.extent.columns - left - (width - 1) * lanes<T>;
    if constexpr (width > 1) {
      if (last <= 0) return multiply_edge<height, width - 1>(block, top, left, b, ahead);
    }
    multiply_tile<height, width>(block, top, left, b, ahead, Tail<T>{last});
  }

  template <int height>
  static HWY_NOINLINE void multiply_strips(const GemmBlock& block, int64_t top, int64_t bottom, Prefetcher& ahead) {
    const int64_t columns = block.extent.columns;
    for (; top < bottom; top += height) {
      const T* b = as<T>(block.b);
      int64_t left = 0;
      for (; left + panel_columns <= columns; left += panel_columns, b += block.panel_stride) {
        multiply_tile<height, panel_vectors>(block, top, left, b, ahead, Full<T>{});
      }
      if (left < columns) multiply_edge<height>(block, top, left, b, ahead);
    }
  }
};

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

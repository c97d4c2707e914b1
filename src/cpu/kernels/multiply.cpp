// The microkernel of matrix products and convolutions.
//
// A strip of up to six rows of A stays in the first-level cache while it meets each panel of B, which streams from the
// second. A is read where it lies, one broadcast element at a time, so it never needs an interleaved copy.
#include "cpu/kernels/accumulators.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

constexpr int unrolling = 4;

/// What a tile fetches for later ones while it multiplies.
struct Lookahead {
  int64_t a_row;          ///< A row of the next strip.
  std::uintptr_t b;       ///< This strip's share of a panel of the next block.
  std::uintptr_t b_step;  ///< In bytes, for each `unrolling` steps along k.
};

template <class T, int height, int width, class Edge>
HWY_INLINE void multiply_add(Accumulators<T, height, width, Edge>& tile, const T* const* a, int64_t k, const T* b) {
  Vector<T> b_row[width];
  BATON_UNROLLED
  for (int vector = 0; vector < width; ++vector) b_row[vector] = tile.edge.load(b + vector * lanes<T>);
  BATON_FOR_TILE(row, vector) {
    tile.sums[row][vector] = hn::MulAdd(splat(a[row][k]), b_row[vector], tile.sums[row][vector]);
  }
}

/// Asks for the lines that the epilogue will touch, which then arrive during the multiplying.
template <class T, int height, int width>
HWY_INLINE void prefetch_tile(const Rows& rows, int64_t top, int64_t left) {
  if (rows.data == nullptr) return;
  BATON_UNROLLED
  for (int row = 0; row < height; ++row) {
    BATON_UNROLLED
    for (int byte = 0; byte < width * HWY_MAX_BYTES; byte += cache_line) {
      prefetch_near(address_of(element<T>(rows, top + row, left)) + byte);
    }
  }
}

template <class T, int height, int width, class Edge>
HWY_INLINE void multiply_tile(const Multiplication& block, int64_t top, int64_t left, const T* b, Lookahead ahead,
                              Edge edge) {
  // The tiles at the edges are too rare to be worth their code.
  constexpr bool is_hot = width == panel_vectors && height >= strip_height - 2;
  if constexpr (is_hot) {
    prefetch_tile<T, height, width>(block.finish.addend, top, left);
    prefetch_tile<T, height, width>(block.finish.out, top, left);
  }

  Accumulators<T, height, width, Edge> tile{0, edge};
  const int64_t depth = block.depth;
  const int64_t pitch = block.b_pitch;
  for (int64_t segment = 0; segment < block.segments; ++segment) {
    const std::byte* const* const starts = block.a + segment * block.extent.rows;
    const T* a[height];
    BATON_UNROLLED
    for (int row = 0; row < height; ++row) a[row] = as<T>(starts[top + row]);

    int64_t k = 0;
    if constexpr (is_hot) {
      const std::uintptr_t next_a = address_of(starts[ahead.a_row]);
      for (; k + unrolling <= depth; k += unrolling, ahead.b += ahead.b_step) {
        prefetch_far(next_a + k * sizeof(T));
        BATON_UNROLLED
        for (int byte = 0; byte < width * HWY_MAX_BYTES; byte += cache_line) prefetch_far(ahead.b + byte);
        BATON_UNROLLED
        for (int step = 0; step < unrolling; ++step, b += pitch) multiply_add(tile, a, k + step, b);
      }
    }
    for (; k < depth; ++k, b += pitch) multiply_add(tile, a, k, b);
  }
  tile.finish(block.finish, top, left);
}

template <class T, int height>
HWY_NOINLINE void multiply_strip(const Multiplication& block, int64_t top, Lookahead ahead) {
  const auto [rows, columns] = block.extent;
  const T* b = as<T>(block.b);
  int64_t left = 0;
  for (; left + panel_vectors * lanes<T> <= columns; left += panel_vectors * lanes<T>) {
    multiply_tile<T, height, panel_vectors>(block, top, left, b, ahead, Whole<T>{});
    b += block.panel_stride;
    ahead.b += block.panel_stride * sizeof(T);
    ahead.a_row = std::min({ahead.a_row + 1, top + height + strip_height - 1, rows - 1});
  }
  if (panel_vectors > 2 && left + 2 * lanes<T> <= columns) {
    multiply_tile<T, height, 2>(block, top, left, b, ahead, Whole<T>{});
    left += 2 * lanes<T>;
    b += 2 * lanes<T>;
  }
  if (left + lanes<T> <= columns) {
    multiply_tile<T, height, 1>(block, top, left, b, ahead, Whole<T>{});
    left += lanes<T>;
    b += lanes<T>;
  }
  if (left < columns) multiply_tile<T, height, 1>(block, top, left, b, ahead, Ragged<T>{columns - left});
}

template <class T>
void multiply_reals(const Multiplication& block) {
  static constexpr std::array strip_kernels{multiply_strip<T, 1>, multiply_strip<T, 2>, multiply_strip<T, 3>,
                                            multiply_strip<T, 4>, multiply_strip<T, 5>, multiply_strip<T, 6>};
  static_assert(strip_kernels.size() == strip_height);

  const int64_t rows = block.extent.rows;
  const int64_t strips = ceil_div(rows, strip_height);
  Lookahead ahead{.b = address_of(block.b)};
  if (block.next_b != nullptr) {
    ahead.b = address_of(block.next_b);
    ahead.b_step = ceil_div(unrolling * block.b_pitch * sizeof(T), std::max<int64_t>(strips, unrolling));
  }
  const std::uintptr_t share = ahead.b_step * block.segments * (block.depth / unrolling);

  // The rows are spread evenly over the strips, because a last strip of one or two would wait on its own sums.
  int64_t height = strip_height;
  for (int64_t top = 0, strips_left = strips; top < rows; top += height, --strips_left, ahead.b += share) {
    while ((height - 1) * strips_left >= rows - top) --height;
    ahead.a_row = std::min(top + height, rows - 1);
    strip_kernels[height - 1](block, top, ahead);
  }
}

template <class T>
void multiply_integers(const Multiplication& block) {
  constexpr int64_t panel_columns = panel_vectors * lanes<T>;
  const Finish& finish = block.finish;
  for (int64_t row = 0; row < block.extent.rows; ++row) {
    for (int64_t left = 0; left < block.extent.columns; left += panel_columns) {
      const int64_t width = std::min(panel_columns, block.extent.columns - left);
      T sums[panel_columns]{};
      if (finish.addend.data != nullptr) std::copy_n(element<T>(finish.addend, row, left), width, sums);
      const T* b = as<T>(block.b) + left / panel_columns * block.panel_stride;
      for (int64_t segment = 0; segment < block.segments; ++segment) {
        const T* a = as<T>(block.a[segment * block.extent.rows + row]);
        for (int64_t k = 0; k < block.depth; ++k, b += block.b_pitch) {
          BATON_VECTORISED
          for (int64_t column = 0; column < width; ++column) sums[column] += a[k] * b[column];
        }
      }
      std::copy_n(sums, width, element<T>(finish.out, row, left));
    }
  }
}

template <class T>
struct Multiplies {
  static Multiply get() {
    if constexpr (std::is_floating_point_v<T>) {
      return multiply_reals<T>;
    } else {
      return multiply_integers<T>;
    }
  }
};

}  // namespace

Multiply multiply(DType type) { return for_held_type<Multiplies>(type); }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

// Plain f32 products of a few hundred cycles. Each height and width has its own kernel, which has no size to branch on.
#include "cpu/kernels/accumulators.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

constexpr int tallest_strip = register_count == 32 ? 8 : 6;

/// A row is `width` vectors of `count` lanes. The last strip overlaps the one before, unless the rows divide evenly.
template <int count, int width, int height>
void multiply_tiny(const TinyShape& shape, const float* a, const float* b, float* out) {
  using D = hn::CappedTag<float, count>;
  const D d;
  const int64_t last = shape.extent.columns - (width - 1) * count;
  const int64_t a_pitch = shape.a_pitch;
  const int64_t out_pitch = shape.out_pitch;
  for (int64_t next = 0; next < shape.extent.rows; next += height) {
    const int64_t top = std::min(next, shape.extent.rows - height);
    hn::Vec<D> sums[height][width];
    BATON_FOR_TILE(row, vector) sums[row][vector] = hn::Zero(d);
    const float* b_row = b;
    BATON_NOT_UNROLLED
    for (const float *column = a + top * a_pitch, *end = column + shape.depth; column != end; ++column) {
      hn::Vec<D> b_vectors[width];
      BATON_UNROLLED
      for (int vector = 0; vector < width; ++vector) {
        b_vectors[vector] =
            vector + 1 < width ? hn::LoadU(d, b_row + vector * count) : load_up_to(d, b_row + vector * count, last);
      }
      BATON_FOR_TILE(row, vector) add_product(sums[row][vector], hn::Set(d, column[row * a_pitch]), b_vectors[vector]);
      b_row += shape.b_pitch;
    }
    float* const corner = out + top * out_pitch;
    BATON_FOR_TILE(row, vector) {
      store_up_to(sums[row][vector], d, corner + row * out_pitch + vector * count, vector + 1 < width ? count : last);
    }
  }
}

template <int count, int width, int height = tallest_strip>
TinyGemmKernel of_height(int64_t wanted) {
  if constexpr (height > 1) {
    if (wanted < height) return of_height<count, width, height - 1>(wanted);
  }
  return multiply_tiny<count, width, height>;
}

}  // namespace

TinyGemmKernel tiny(Extent extent) {
  const int64_t height = ceil_div(extent.rows, ceil_div(extent.rows, tallest_strip));
  constexpr int half = std::max(lanes<float> / 2, 4);
  if (extent.columns <= half) return of_height<half, 1>(height);
  if (extent.columns <= lanes<float>) return of_height<lanes<float>, 1>(height);
  return extent.columns <= 2 * lanes<float> ? of_height<lanes<float>, 2>(height) : nullptr;
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

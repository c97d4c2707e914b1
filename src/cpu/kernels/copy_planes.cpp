// Copies of many small matrices of f32, which may take or fill only every few columns.
#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

// Each of these copies one row, as this one does where the columns are contiguous on both sides.
using WholeRow = RunCopier<float>;

/// For a `step` that is a power of two.
template <int step>
struct EvenColumns : WholeRow {
  HWY_INLINE explicit EvenColumns(int64_t columns) : WholeRow(columns) {}

  /// It reads no more than `count` elements if `is_last`.
  template <bool is_last, int vectors = step>
  static HWY_INLINE Vector<float> take(const float* from, int64_t count) {
    if constexpr (vectors == 1) {
      return is_last ? Tail<float>{std::clamp<int64_t>(count, 0, lanes<float>)}.load(from) : Full<float>{}.load(from);
    } else {
      constexpr int64_t half = vectors / 2 * lanes<float>;
      return hn::ConcatEven(Tag<float>{}, take<is_last, vectors / 2>(from + half, count - half),
                            take<is_last, vectors / 2>(from, count));
    }
  }

  HWY_INLINE void copy(const float* from, float* to) const {
    for (int64_t column = 0; column < whole; column += lanes<float>)
      Full<float>{}.store(take<false>(from + column * step, 0), to + column);
    tail.store(take<true>(from + whole * step, (tail.count - 1) * step + 1), to + whole);
  }
};

/// A vector of columns comes from `step` vectors, each of which is permuted into the lanes that want it.
struct EveryFewColumns : WholeRow {
  int64_t step;

  HWY_INLINE EveryFewColumns(int64_t columns, int64_t step) : WholeRow(columns), step(step) {}

  HWY_INLINE Vector<float> take(const float* from, int64_t count) const {
    const auto places = hn::Mul(hn::Iota(Tag<std::int32_t>{}, 0), splat(static_cast<std::int32_t>(step)));
    const auto within_vector = hn::IndicesFromVec(Tag<float>{}, hn::And(places, splat<std::int32_t>(lanes<float> - 1)));
    const int64_t span = (count - 1) * step + 1;
    Vector<float> values = splat(0.0F);
    for (int64_t first = 0; first < span; first += lanes<float>) {
      const auto wants = hn::RebindMask(Tag<float>{}, hn::Gt(places, splat(static_cast<std::int32_t>(first - 1))));
      const Tail<float> edge{std::min<int64_t>(lanes<float>, span - first)};
      values = hn::IfThenElse(wants, hn::TableLookupLanes(edge.load(from + first), within_vector), values);
    }
    return values;
  }

  HWY_INLINE void copy(const float* from, float* to) const {
    for (int64_t column = 0; column < whole; column += lanes<float>)
      Full<float>{}.store(take(from + column * step, lanes<float>), to + column);
    tail.store(take(from + whole * step, tail.count), to + whole);
  }
};

struct AnyColumns {
  int64_t columns;
  int64_t from_step;
  int64_t to_step;

  HWY_INLINE void copy(const float* from, float* to) const {
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column) to[column * to_step] = from[column * from_step];
  }
};

template <class Row>
HWY_INLINE void copy_each_row(const Planes from, const Planes to, int64_t planes, int64_t rows, const Row row) {
  for (int64_t plane = 0; plane < planes; ++plane) {
    const float* source = from.data + plane * from.plane_stride;
    float* target = to.data + plane * to.plane_stride;
    for (int64_t left = rows; left > 0; --left, source += from.row_stride, target += to.row_stride)
      row.copy(source, target);
  }
}

}  // namespace

void copy_planes(const Planes& from, const Planes& to, int64_t planes, Extent extent) {
  if (planes * extent.count() == 0) return;
  const int64_t step = from.column_stride;
  if (from.row_stride == extent.columns * step && to.row_stride == extent.columns * to.column_stride)
    extent = {1, extent.count()};
  if (extent.rows == 1 && from.plane_stride == extent.columns * step &&
      to.plane_stride == extent.columns * to.column_stride)
    extent.columns *= std::exchange(planes, 1);
  const auto [rows, columns] = extent;
  if (to.column_stride != 1 || step < 1 || 2 * step > lanes<float>)
    return copy_each_row(from, to, planes, rows, AnyColumns{columns, step, to.column_stride});
  if (step == 1) return copy_each_row(from, to, planes, rows, WholeRow{columns});
  if (step == 2) return copy_each_row(from, to, planes, rows, EvenColumns<2>{columns});
  if (step == 4) return copy_each_row(from, to, planes, rows, EvenColumns<4>{columns});
  copy_each_row(from, to, planes, rows, EveryFewColumns{columns, step});
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

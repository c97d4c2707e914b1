// Adds one matrix to another: the overlap-add of a col2im convolution.
#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

/// Adds rows that are shorter than a vector. A load that partly overlaps a recent store, even in lanes that are masked
/// out, waits for that store. So neighbouring rows are kept apart in time, or else added as scalars.
template <class T>
HWY_INLINE void add_short_rows(const Rows from, const Rows to, Extent extent) {
  if (extent.columns >= 4) {
    const Tail<T> tail{extent.columns};
    const int64_t step = ceil_div(lanes<T>, to.pitch);
    for (int64_t first = 0; first < step; ++first) {
      for (int64_t row = first; row < extent.rows; row += step) {
        T* const target = element<T>(to, row, 0);
        tail.store(hn::Add(tail.load(target), tail.load(element<T>(from, row, 0))), target);
      }
    }
    return;
  }
  for (int64_t column = 0; column < extent.columns; ++column) {
    const T* source = element<T>(from, 0, column);
    T* target = element<T>(to, 0, column);
    for (int64_t row = 0; row < extent.rows; ++row, source += from.pitch, target += to.pitch) *target += *source;
  }
}

template <class T>
void add_matrix(const Rows& given_from, const Rows& given_to, Extent extent) {
  const Rows from = given_from;  // Local copies, which the stores can't alias.
  const Rows to = given_to;
  const Full<T> full;
  const int64_t whole_columns = extent.columns - extent.columns % lanes<T>;
  // Rows that overlap in parts of a vector are kept apart in time, as short ones are.
  const int64_t step =
      to.pitch % lanes<T> == 0 ? std::min<int64_t>(whole_columns, 1) : ceil_div(whole_columns, to.pitch);
  for (int64_t first = 0; first < step; ++first) {
    for (int64_t row = first; row < extent.rows; row += step) {
      const T* const source = element<T>(from, row, 0);
      T* const target = element<T>(to, row, 0);
      for (int64_t column = 0; column < whole_columns; column += lanes<T>)
        full.store(hn::Add(full.load(target + column), full.load(source + column)), target + column);
    }
  }
  const int64_t done = whole_columns * sizeof(T);
  add_short_rows<T>({from.data + done, from.pitch}, {to.data + done, to.pitch},
                    {extent.rows, extent.columns - whole_columns});
}

template <class T>
struct AccumulateKernels {
  static AccumulateKernel get() { return add_matrix<T>; }
};

}  // namespace

AccumulateKernel accumulate(DType type) { return for_held_type<AccumulateKernels>(type); }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

// Adds one matrix to another: the overlap-add of a col2im convolution.
#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

/// A masked load that overlaps the masked store before it waits for that store, so short rows are added as scalars.
template <class T>
HWY_INLINE void add_scalars(const Rows from, const Rows to, Extent extent) {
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
  for (int64_t row = 0; row < extent.rows && whole_columns > 0; ++row) {
    const T* const source = element<T>(from, row, 0);
    T* const target = element<T>(to, row, 0);
    for (int64_t column = 0; column < whole_columns; column += lanes<T>) {
      full.store(hn::Add(full.load(target + column), full.load(source + column)), target + column);
    }
  }
  const int64_t done = whole_columns * sizeof(T);
  add_scalars<T>({from.data + done, from.pitch}, {to.data + done, to.pitch},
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

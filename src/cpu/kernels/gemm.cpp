// GEMM in the held types: the microkernel for f32 and f64, and plain loops for i32 and i64.
#include "cpu/kernels/microkernel.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <class T>
struct Reals : WholeWords {
  using Word = T;
  using Narrow = T;

  static HWY_INLINE void add(Vector<T>& sum, Vector<T> a, Vector<T> b) { add_product(sum, a, b); }
};

template <class T>
void multiply_integers(const GemmBlock& block) {
  constexpr int64_t panel_columns = panel_vectors * lanes<T>;
  const PostOps& post_ops = block.post_ops;
  for (int64_t row = 0; row < block.extent.rows; ++row) {
    for (int64_t left = 0; left < block.extent.columns; left += panel_columns) {
      const int64_t width = std::min(panel_columns, block.extent.columns - left);
      T sums[panel_columns]{};
      if (post_ops.addend.data != nullptr) std::copy_n(element<T>(post_ops.addend, row, left), width, sums);
      const T* b = as<T>(block.b) + left / panel_columns * block.panel_stride;
      for (int64_t segment = 0; segment < block.segments; ++segment) {
        const T* a = as<T>(block.a_table != nullptr ? block.a_table[segment * block.extent.rows + row]
                                                    : block.a + row * block.a_pitch);
        for (int64_t k = 0; k < block.depth; ++k, b += block.b_pitch) {
          BATON_VECTORISED
          for (int64_t column = 0; column < width; ++column) sums[column] += a[k] * b[column];
        }
      }
      std::copy_n(sums, width, element<T>(post_ops.out, row, left));
    }
  }
}

template <class T>
struct GemmKernels {
  static GemmKernel get() {
    if constexpr (std::is_floating_point_v<T>) {
      return Microkernel<Reals<T>>::multiply;
    } else {
      return multiply_integers<T>;
    }
  }
};

}  // namespace

GemmKernel gemm(DType type) { return for_held_type<GemmKernels>(type); }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

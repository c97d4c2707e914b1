// GEMM with the bf16 dot products of AVX512_BF16 and Arm's FEAT_BF16. Highway 1.0.3 lacks them, and as inline assembly
// they need no compiler flags.
#include "cpu/kernels/microkernel.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

namespace {

template <class Element>
void interleave_rows(const Rows from, const Rows to, Extent extent) {
  constexpr int group = 4 / sizeof(Element);
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Element* const elements = element<Element>(from, row * group, 0);
    auto* const words = element<std::uint32_t>(to, row, 0);
    BATON_VECTORISED
    for (int64_t column = 0; column < extent.columns; ++column) {
      std::uint32_t word = 0;
      BATON_UNROLLED
      for (int place = 0; place < group; ++place) {
        word |= std::uint32_t{elements[place * from.pitch + column]} << (place * 8 * sizeof(Element));
      }
      words[column] = word;
    }
  }
}

}  // namespace

void interleave(int group, const Rows& from, const Rows& to, Extent extent) {
  (group == 2 ? interleave_rows<std::uint16_t> : interleave_rows<std::uint8_t>)(from, to, extent);
}

#if HWY_MAX_BYTES == 64 || !HWY_ARCH_X86

namespace {

struct Bf16DotProduct : WholeWords {
  using Word = float;
  using Narrow = BFloat16;

  static HWY_INLINE void add(Vector<Word>& sum, Vector<Word> a, Vector<Word> b) {
    auto raw = sum.raw;
#if HWY_ARCH_X86
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
#else
    asm volatile(BATON_BFDOT : "+w"(raw) : "w"(a.raw), "w"(b.raw));
#endif
    sum = Vector<Word>{raw};
  }
};

#if !HWY_ARCH_X86
struct Bf16MatrixProduct {
  using Word = float;
  using Narrow = BFloat16;

  static HWY_INLINE void add_square(Vector<Word>& sums, Vector<Word> a, Vector<Word> b) {
    auto raw = sums.raw;
    asm volatile(BATON_BFMMLA : "+w"(raw) : "w"(a.raw), "w"(b.raw));
    sums = Vector<Word>{raw};
  }
};
#endif

}  // namespace

GemmKernel bf16_gemm(Bf16Dots dots) {
#if !HWY_ARCH_X86
  if (dots == Bf16Dots::mmla) return Microkernel<Bf16MatrixProduct>::multiply;
#endif
  return dots == Bf16Dots::dot ? Microkernel<Bf16DotProduct>::multiply : nullptr;
}

#else

GemmKernel bf16_gemm(Bf16Dots /*dots*/) { return nullptr; }

#endif

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

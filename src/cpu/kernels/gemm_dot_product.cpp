// GEMM with the dot-product instructions of AVX512_BF16 and AVX512_VNNI. Highway 1.0.3 lacks them, and as inline
// assembly they need no compiler flags.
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

#if HWY_MAX_BYTES == 64

namespace {

struct Bf16DotProduct : WholeWords {
  using Word = float;
  using Narrow = BFloat16;

  static HWY_INLINE void add(Vector<Word>& sum, Vector<Word> a, Vector<Word> b) {
    auto raw = sum.raw;
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    sum = {raw};
  }
};

struct VnniDotProduct : WholeWords {
  using Word = std::int32_t;
  using Narrow = Word;

  static HWY_INLINE void add(Vector<Word>& sum, Vector<Word> a, Vector<Word> b) {
    auto raw = sum.raw;
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    sum = {raw};
  }
};

}  // namespace

GemmKernel dot_product_gemm(DotProduct product) {
  if (product == DotProduct::bf16)
    return __builtin_cpu_supports("avx512bf16") ? Microkernel<Bf16DotProduct>::multiply : nullptr;
  return __builtin_cpu_supports("avx512vnni") ? Microkernel<VnniDotProduct>::multiply : nullptr;
}

#else

GemmKernel dot_product_gemm(DotProduct /*product*/) { return nullptr; }

#endif

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

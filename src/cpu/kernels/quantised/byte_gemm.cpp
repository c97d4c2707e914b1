// GEMM of 8-bit integers by a dot-product or a matrix instruction.
#include "cpu/kernels/microkernel.hpp"
#include "cpu/kernels/quantised/byte_dots.hpp"
#include "cpu/kernels/quantised/entries.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <class Dot>
struct ByteProduct : WholeWords {
  using Word = std::int32_t;
  using Narrow = Word;

  static HWY_INLINE void add(Words& sum, Words a, Words b) { Dot::add(sum, a, b); }
};

#if !HWY_ARCH_X86
template <bool is_a_signed>
struct ByteMatrixProduct {
  using Word = std::int32_t;
  using Narrow = Word;

  static HWY_INLINE void add_square(Words& sums, Words a, Words b) {
    auto raw = sums.raw;
    if constexpr (is_a_signed) {
      asm volatile(BATON_SMMLA : "+w"(raw) : "w"(a.raw), "w"(b.raw));
    } else {
      asm volatile(BATON_USMMLA : "+w"(raw) : "w"(a.raw), "w"(b.raw));
    }
    sums = Words{raw};
  }
};
#endif

}  // namespace

void interleave_planes(const Rows& planes, Extent extent, std::byte* words) {
  // The last plane stands in for those that are missing, and is masked off.
  const auto plane = [&](int64_t row) { return element<std::uint8_t>(planes, std::min(row, extent.rows - 1), 0); };
  const std::uint8_t* const from[]{plane(0), plane(1), plane(2), plane(3)};
  const std::uint32_t mask = ~std::uint32_t{0} >> (32 - 8 * extent.rows);
  auto* const to = as<std::uint32_t>(words);
  BATON_VECTORISED
  for (int64_t x = 0; x < extent.columns; ++x)
    to[x] = (from[0][x] | from[1][x] << 8 | from[2][x] << 16 | std::uint32_t{from[3][x]} << 24) & mask;
}

GemmKernel byte_dot_gemm(ByteDots dots, DType a, DType b) {
#if !HWY_ARCH_X86
  if (dots == ByteDots::mmla && b == DType::i8) {
    return a == DType::i8 ? Microkernel<ByteMatrixProduct<true>>::multiply
                          : Microkernel<ByteMatrixProduct<false>>::multiply;
  }
  if (dots != ByteDots::none && a == DType::i8 && b == DType::i8) return Microkernel<ByteProduct<SdotDot>>::multiply;
#endif
  return with_byte_dot(dots, [&]<class Dot>(Dot) -> GemmKernel {
    if constexpr (Dot::takes_any_byte) {
      if (a == DType::u8 && b == DType::i8) return Microkernel<ByteProduct<Dot>>::multiply;
    }
    return nullptr;
  });
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

// GEMM of 8-bit integers without VNNI. x86's `pmaddubsw` would be the obvious instruction, but it saturates. So the
// even bytes of each word and then the odd ones are widened to 16 bits and multiplied in pairs (`pmaddwd`), which is
// exact. A strip of A is widened once, into an even and an odd plane. B is widened in registers, and stays 8-bit in
// memory.
#include "cpu/kernels/microkernel.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

using Words = Vector<std::int32_t>;

/// The two planes of a strip stay in the first-level cache.
constexpr int64_t widened_words = 384;

template <bool is_signed>
HWY_INLINE Words widened(Words words, int plane) {
  auto halves = hn::BitCast(Tag<std::conditional_t<is_signed, std::int16_t, std::uint16_t>>{}, words);
  if (plane == 0) halves = hn::ShiftLeft<8>(halves);
  return hn::BitCast(Tag<std::int32_t>{}, hn::ShiftRight<8>(halves));
}

template <bool is_b_signed>
struct Int16DotProduct {
  using Word = std::int32_t;
  using Narrow = Word;

  static constexpr int planes = 2;
  static constexpr int64_t plane_words = widened_words;

  static HWY_INLINE Words for_plane(Words b, int plane) { return widened<is_b_signed>(b, plane); }

  static HWY_INLINE void add(Words& sum, Words a, Words b) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES > 16
    auto raw = sum.raw;
    decltype(raw) pairs;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(raw), "=v"(pairs) : "v"(a.raw), "v"(b.raw));
    sum = {raw};
#else
    const Tag<std::int16_t> halves;
    Words second = splat(0);
    const Words first =
        hn::ReorderWidenMulAccumulate(Tag<Word>{}, hn::BitCast(halves, a), hn::BitCast(halves, b), splat(0), second);
    sum = hn::Add(sum, hn::RearrangeToOddPlusEven(first, second));
#endif
  }
};

/// `from` has any alignment.
template <bool is_signed>
HWY_INLINE void widen_run(const std::byte* from, int64_t count, std::int32_t* planes) {
  constexpr int64_t step = lanes<std::int32_t>;
  for (int64_t done = 0; done < count; done += step) {
    std::uint8_t last[HWY_MAX_BYTES]{};
    const auto* bytes = as<std::uint8_t>(from) + 4 * done;
    if (count - done < step) bytes = static_cast<std::uint8_t*>(std::memcpy(last, bytes, 4 * (count - done)));
    const Words words = hn::BitCast(Tag<std::int32_t>{}, hn::LoadU(Tag<std::uint8_t>{}, bytes));
    for (const int plane : {0, 1}) {
      Tail<std::int32_t>{std::min(step, count - done)}.store(widened<is_signed>(words, plane),
                                                             planes + plane * widened_words + done);
    }
  }
}

/// The words of a row are counted through its segments.
template <bool is_signed>
HWY_INLINE void widen_row(const GemmBlock& block, int64_t row, int64_t first, int64_t count, std::int32_t* planes) {
  for (int64_t done = 0, run = 0; done < count; done += run) {
    const int64_t segment = (first + done) / block.depth;
    const int64_t word = (first + done) % block.depth;
    run = std::min(count - done, block.depth - word);
    const std::byte* const start =
        block.a_table != nullptr ? block.a_table[segment * block.extent.rows + row] : block.a + row * block.a_pitch;
    widen_run<is_signed>(start + 4 * word, run, planes + done);
  }
}

template <bool is_a_signed, bool is_b_signed>
void multiply_widened(const GemmBlock& block) {
  alignas(cache_line) std::int32_t strip[microtile_rows][2 * widened_words];
  const int64_t strips = ceil_div(block.extent.rows, microtile_rows);
  const int64_t words = block.segments * block.depth;
  for (int64_t number = 0; number < strips; ++number) {
    const auto share = [&](int64_t count, int64_t part) { return count * part / strips; };
    const int64_t top = share(block.extent.rows, number);
    GemmBlock part{.extent = {share(block.extent.rows, number + 1) - top, block.extent.columns},
                   .a = reinterpret_cast<const std::byte*>(strip),
                   .a_pitch = sizeof strip[0],
                   .b_pitch = block.b_pitch,
                   .panel_stride = block.panel_stride,
                   .next = block.next,
                   .post_ops = block.post_ops};
    part.next.data += share(block.next.runs, number) * block.next.stride_bytes;
    part.next.runs = share(block.next.runs, number + 1) - share(block.next.runs, number);
    for (PostOpRows* terms : {&part.post_ops.out, &part.post_ops.addend}) {
      if (terms->data != nullptr) terms->data += 4 * top * terms->pitch;
    }
    int64_t first = 0;
    do {
      part.depth = std::min(widened_words, words - first);
      part.b = block.b + 4 * first * block.b_pitch;
      for (int64_t row = 0; row < part.extent.rows; ++row)
        widen_row<is_a_signed>(block, top + row, first, part.depth, strip[row]);
      Microkernel<Int16DotProduct<is_b_signed>>::multiply(part);
      part.post_ops.addend = part.post_ops.out;
      part.next = {};
    } while ((first += widened_words) < words);
  }
}

}  // namespace

GemmKernel int8_gemm(DType a, DType b) {
  if (a == DType::i8) return b == DType::i8 ? multiply_widened<true, true> : multiply_widened<true, false>;
  return b == DType::i8 ? multiply_widened<false, true> : multiply_widened<false, false>;
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

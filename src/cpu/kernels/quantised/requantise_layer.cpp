// The two Requantisations that nearly all layers of a quantised network have, as straight-line code: scale the sums and
// quantise them, and then perhaps add a quantised residual and quantise again. That is twice as fast as choosing each
// operation in turn, and a narrow layer spends more time here than on its product.
//
// One instruction both rounds and converts. That gives the same codes only if the zero points are whole numbers and
// nothing is NaN or huge, so anything else is left to the general kernel.
#include <cmath>

#include "cpu/kernels/accumulators.hpp"
#include "cpu/kernels/quantised/requantising_parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

/// Rounds to the nearest, for values in range.
HWY_INLINE Integers nearest_integers(Reals value) {
#if HWY_MAX_BYTES == 64
  return {_mm512_cvt_roundps_epi32(value.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
#else
  return whole_numbers(hn::Round(value));
#endif
}

/// The operand's value, if it is the same everywhere and so small that its product with a code fits an i32.
std::optional<float> modest_number(const RequantisingOperand& operand) {
  const bool is_number = operand.data == nullptr;
  if (!is_number && (operand.varies_by_column || operand.dtype != DType::f32)) return std::nullopt;
  const float value = is_number ? std::bit_cast<float>(operand.bits) : *as<float>(operand.data);
  return std::abs(value) < 0x1p18F ? std::optional{value} : std::nullopt;
}

/// A `quantise` operation, with limits for the value before its zero point is added.
struct Quantiser {
  float zero_point;
  float low;
  float high;

  static std::optional<Quantiser> of(const RequantisingOp& op) {
    const auto is_whole = [](std::optional<float> x) { return x && std::abs(*x) < 1024 && *x == static_cast<int>(*x); };
    const std::array numbers{modest_number(op.x), modest_number(op.y), modest_number(op.z)};
    if (op.kind != OpKind::quantise || !std::ranges::all_of(numbers, is_whole) || *numbers[1] > *numbers[2])
      return std::nullopt;
    return Quantiser{*numbers[0], *numbers[1] - *numbers[0], *numbers[2] - *numbers[0]};
  }
};

/// Keeps the compiler from reordering. A vector's operations form a long chain, and one after another they would fill
/// the processor's scheduler with instructions that wait.
HWY_INLINE Reals in_order(Reals value) {
#if HWY_ARCH_X86
  auto raw = value.raw;
  asm volatile("" : "+v"(raw));
  value = Reals{raw};
#endif
  return value;
}

/// The values lie within the range of an i32.
template <int width>
HWY_INLINE void store_codes(const Reals (&values)[width], const Quantiser& quantiser, std::uint8_t* out) {
#if HWY_MAX_BYTES == 64
  if constexpr (width == 4) {
    // Saturating packs clamp four vectors at a time. They interleave those in fours of elements.
    const auto steps = [&](int vector) HWY_ATTR { return nearest_integers(values[vector]).raw; };
    const auto byte = [](float whole) { return static_cast<char>(static_cast<int>(whole)); };
    const __m512i low = _mm512_set1_epi16(static_cast<std::int16_t>(quantiser.low));
    const __m512i above_low = _mm512_packus_epi16(_mm512_subs_epi16(_mm512_packs_epi32(steps(0), steps(1)), low),
                                                  _mm512_subs_epi16(_mm512_packs_epi32(steps(2), steps(3)), low));
    const __m512i codes =
        _mm512_add_epi8(_mm512_min_epu8(above_low, _mm512_set1_epi8(byte(quantiser.high - quantiser.low))),
                        _mm512_set1_epi8(byte(quantiser.low + quantiser.zero_point)));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_storeu_si512(out, _mm512_permutexvar_epi32(order, codes));
  }
#endif
  BATON_UNROLLED
  for (int vector = 0; vector < width; ++vector) {
    const Integers steps =
        nearest_integers(hn::Min(hn::Max(values[vector], splat(quantiser.low)), splat(quantiser.high)));
    store_bytes(hn::Add(steps, splat(static_cast<std::int32_t>(quantiser.zero_point))), out + vector * lanes<float>,
                Full<std::int32_t>{});
  }
}

struct LayerOps {
  const RequantisingOp* offset = nullptr;  ///< Null if there is none.
  const RequantisingOp* scaling = nullptr;
  Quantiser last{};

  // With a residual: `rounded sums * factor + shift + residual * residual_factor` is what is quantised last.
  const RequantisingOperand* residual = nullptr;
  Quantiser first{};
  float factor = 0;
  float shift = 0;
  float residual_factor = 0;

  static std::optional<LayerOps> of(const Requantisation& work) {
    std::span ops = work.ops;
    if (!work.stores_bytes || ops.empty() || work.in.dtype != DType::i32 || !work.in.varies_by_column)
      return std::nullopt;
    LayerOps layer;
    if (ops.front().kind == OpKind::add_integer) {
      layer.offset = ops.data();
      ops = ops.subspan(1);
    }
    if ((ops.size() != 3 && ops.size() != 6) || ops[0].kind != OpKind::to_real || ops[1].kind != OpKind::multiply_add)
      return std::nullopt;
    layer.scaling = &ops[1];
    const std::optional<Quantiser> first = Quantiser::of(ops[2]);
    const std::optional<Quantiser> last = ops.size() == 3 ? first : Quantiser::of(ops.back());
    if (!first || !last) return std::nullopt;
    layer.first = *first;
    layer.last = *last;
    if (ops.size() == 3) return layer;

    if (ops[3].kind != OpKind::multiply_add || ops[4].kind != OpKind::add_converted_rows) return std::nullopt;
    const std::array numbers{modest_number(ops[3].x), modest_number(ops[3].y), modest_number(ops[3].z),
                             modest_number(ops[4].y)};
    if (!std::ranges::all_of(numbers, [](std::optional<float> x) { return x.has_value(); }) ||
        size_of(ops[4].x.dtype) != 1 || !ops[4].x.varies_by_column)
      return std::nullopt;
    layer.residual = &ops[4].x;
    layer.factor = *numbers[0] * *numbers[1];
    layer.shift = std::fma(first->zero_point, layer.factor, *numbers[2]);
    layer.residual_factor = *numbers[3];
    return std::abs(layer.factor) < 0x1p18F ? std::optional{layer} : std::nullopt;
  }
};

/// `width` vectors of every row. `Residual` is the residual's byte, or void. It holds copies of all that it needs,
/// since a store of bytes might change anything that is behind a pointer.
template <int width, class Residual>
class Band {
 public:
  /// False if a scaled sum might not fit an i32.
  static HWY_NOINLINE bool run(const Requantisation& work, const LayerOps& layer, int64_t left) {
    const Band band{work, layer, left};
    if (!band.is_bounded()) return false;
    int64_t top = 0;
    for (; top + rows_at_once <= band.rows_; top += rows_at_once) band.run_rows<rows_at_once>(top);
    if (top < band.rows_) band.run_rows<1>(top);
    return true;
  }

 private:
  static constexpr int rows_at_once = register_count / 16;
  static constexpr int step = lanes<float>;
  static constexpr bool has_residual = !std::is_void_v<Residual>;
  static constexpr Full<std::int32_t> full{};

  HWY_INLINE Band(const Requantisation& work, const LayerOps& layer, int64_t left)
      : ops_(layer),
        rows_(work.extent.rows),
        sums_(as<std::int32_t>(work.in.data) + left),
        sums_pitch_(work.in.pitch),
        residual_(has_residual ? layer.residual->data + left : nullptr),
        residual_pitch_(has_residual ? layer.residual->pitch : 0),
        out_(element<std::uint8_t>(work.out, 0, left)),
        out_pitch_(work.out.pitch) {
    BATON_UNROLLED
    for (int vector = 0; vector < width; ++vector) {
      Reals operands[3];
      if (layer.offset != nullptr) set_invariants(*layer.offset, left + vector * step, full, operands);
      offsets_[vector] = layer.offset != nullptr ? as_integers(operands[0]) : splat(0);
      set_invariants(*layer.scaling, left + vector * step, full, operands);
      scales_[vector] = operands[0];
      shifts_[vector] = operands[2];
    }
  }

  HWY_INLINE bool is_bounded() const {
    Reals bound = splat(0.0F);
    BATON_UNROLLED
    for (int vector = 0; vector < width; ++vector)
      bound = hn::Add(bound, hn::MulAdd(hn::Abs(scales_[vector]), splat(0x1p31F), hn::Abs(shifts_[vector])));
    return hn::AllTrue(Tag<float>{}, hn::Lt(bound, splat(0x1.fp30F)));
  }

  template <int height>
  HWY_INLINE void run_rows(int64_t top) const {
    Reals values[height][width];
    BATON_FOR_TILE(row, vector) {
      const Integers sums = full.load(sums_ + (top + row) * sums_pitch_ + vector * step);
      values[row][vector] = in_order(hn::ConvertTo(Tag<float>{}, hn::Add(sums, offsets_[vector])));
    }
    BATON_FOR_TILE(row, vector)
    values[row][vector] = in_order(hn::MulAdd(values[row][vector], scales_[vector], shifts_[vector]));
    if constexpr (has_residual) add_residual(values, top);
    BATON_UNROLLED
    for (int row = 0; row < height; ++row) {
      // The next group of rows has its whole product's time to arrive.
      prefetch_far(address_of(out_) + (top + row + rows_) * out_pitch_);
      prefetch_near(address_of(out_) + (top + row) * out_pitch_ + cache_line);
      if constexpr (has_residual) prefetch_far(address_of(residual_) + (top + row + rows_) * residual_pitch_);
      if constexpr (has_residual) prefetch_near(address_of(residual_) + (top + row) * residual_pitch_ + cache_line);
      store_codes(values[row], ops_.last, out_ + (top + row) * out_pitch_);
    }
  }

  template <int height>
  HWY_INLINE void add_residual(Reals (&values)[height][width], int64_t top) const {
    BATON_FOR_TILE(row, vector) values[row][vector] = in_order(hn::Max(values[row][vector], splat(ops_.first.low)));
    BATON_FOR_TILE(row, vector) values[row][vector] = in_order(hn::Min(values[row][vector], splat(ops_.first.high)));
    BATON_FOR_TILE(row, vector) values[row][vector] = in_order(hn::Round(values[row][vector]));
    BATON_FOR_TILE(row, vector) {
      const Integers term = load_bytes(as<Residual>(residual_) + (top + row) * residual_pitch_ + vector * step, full);
      const Reals rest = hn::MulAdd(hn::ConvertTo(Tag<float>{}, term), splat(ops_.residual_factor), splat(ops_.shift));
      values[row][vector] = in_order(hn::MulAdd(values[row][vector], splat(ops_.factor), rest));
    }
  }

  LayerOps ops_;
  int64_t rows_;
  const std::int32_t* sums_;
  int64_t sums_pitch_;
  const std::byte* residual_;
  int64_t residual_pitch_;
  std::uint8_t* out_;
  int64_t out_pitch_;
  Integers offsets_[width];
  Reals scales_[width];
  Reals shifts_[width];
};

template <class Residual, int width = panel_vectors>
HWY_INLINE int64_t requantise_bands(const Requantisation& work, const LayerOps& layer, int64_t left) {
  constexpr int64_t columns = width * lanes<float>;
  while (left + columns <= work.extent.columns && Band<width, Residual>::run(work, layer, left)) left += columns;
  if constexpr (width > 1) return requantise_bands<Residual, width / 2>(work, layer, left);
  return left;
}

}  // namespace

int64_t requantise_layer(const Requantisation& work) {
  const std::optional<LayerOps> layer = LayerOps::of(work);
  if (!layer) return 0;
  if (layer->residual == nullptr) return requantise_bands<void>(work, *layer, 0);
  return layer->residual->dtype == DType::u8 ? requantise_bands<std::uint8_t>(work, *layer, 0)
                                             : requantise_bands<std::int8_t>(work, *layer, 0);
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

// The steps of norms and of softmax, each as one loop over the rows of a tile. A row's statistics stay in registers, so
// nothing is broadcast through memory, and rows of any length are read and written where they lie.
#include "cpu/kernels/math.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

HWY_INLINE const float* row_of(const Strided& matrix, int64_t row) {
  return as<float>(matrix.data) + row * matrix.row_stride;
}

/// One row of the input, less its two shifts.
struct ShiftedRow {
  const float* in;
  Floats first;
  Floats second;

  HWY_INLINE ShiftedRow(const RowBlock& block, int64_t row)
      : in(row_of(block.in, row)),
        first(splat(*row_of(block.shifts[0], row))),
        second(splat(*row_of(block.shifts[1], row))) {}

  template <class Edge>
  HWY_INLINE Floats at(int64_t column, Edge edge) const {
    return hn::Sub(hn::Sub(edge.load(in + column), first), second);
  }
};

/// A product that the compiler can't fuse with a later addition, so that it rounds as a call of its own would.
HWY_INLINE Floats rounded_product(Floats x, Floats y) { return hn::MulAdd(x, y, splat(-0.0F)); }

template <bool has_factors, bool has_terms>
struct AffineRow : ShiftedRow {
  const float* factors;
  const float* terms;
  Floats scale;
  Floats factor;
  Floats term;
  Floats low;

  HWY_INLINE AffineRow(const RowBlock& block, int64_t row)
      : ShiftedRow(block, row),
        factors(row_of(block.factor, row)),
        terms(row_of(block.term, row)),
        scale(splat(*row_of(block.scale, row))),
        factor(splat(*factors)),
        term(splat(*terms)),
        low(splat(block.low)) {}

  template <class Edge>
  HWY_INLINE Floats value(int64_t column, Edge edge) const {
    const Floats scaled = hn::Mul(at(column, edge), scale);
    const Floats product = rounded_product(scaled, has_factors ? edge.load(factors + column) : factor);
    const Floats sum = hn::Add(product, has_terms ? edge.load(terms + column) : term);
    return HWY_ARCH_X86 ? hn::Max(low, sum) : hn::IfThenElse(hn::Lt(sum, low), low, sum);  // Both keep a NaN.
  }
};

struct ExponentialRow : ShiftedRow {
  HWY_INLINE ExponentialRow(const RowBlock& block, int64_t row) : ShiftedRow(block, row) {}

  template <class Edge>
  HWY_INLINE Floats value(int64_t column, Edge edge) const {
    return vector_exp(at(column, edge));
  }
};

template <class Row>
void map_rows(const RowBlock& given) {
  const RowBlock block = given;  // A local copy, which the stores can't alias.
  const Full<float> full;
  const Tail<float> tail{block.extent.columns % lanes<float>};
  const int64_t whole = block.extent.columns - tail.count;
  for (int64_t number = 0; number < block.extent.rows; ++number) {
    const Row row{block, number};
    float* const out = element<float>(block.out, number, 0);
    for (int64_t column = 0; column < whole; column += lanes<float>) {
      if constexpr (std::is_same_v<Row, ExponentialRow>) {
        // This is the one loop of a softmax that is long enough to hide the reading of the next tile.
        prefetch_far(address_of(row.in + column) + block.extent.rows * block.in.row_stride * sizeof(float));
      }
      full.store(row.value(column, full), out + column);
    }
    if (tail.count > 0) tail.store(row.value(whole, tail), out + whole);
  }
}

void affine(const RowBlock& block) {
  static constexpr std::array<RowKernel, 4> kernels{map_rows<AffineRow<false, false>>, map_rows<AffineRow<false, true>>,
                                                    map_rows<AffineRow<true, false>>, map_rows<AffineRow<true, true>>};
  kernels[2 * block.factor.column_stride + block.term.column_stride](block);
}

template <RowOp op>
struct RowReduction {
  struct Combined {
    template <class V>
    HWY_INLINE V operator()(V x, V y) const {
      return op == RowOp::max ? greatest(x, y) : hn::Add(x, y);
    }
  };
  static constexpr Combined combined{};

  template <class Edge>
  static HWY_INLINE Floats value(const ShiftedRow& row, int64_t column, Edge edge) {
    if (op == RowOp::max) return edge.load(row.in + column);
    const Floats shifted = row.at(column, edge);
    return op == RowOp::sum_of_squares ? hn::Mul(shifted, shifted) : shifted;
  }

  static void run(const RowBlock& given) {
    constexpr int chain_count = 4;  // To hide the latency of a long row's additions.
    const RowBlock block = given;
    const Floats identity = splat(op == RowOp::max ? -std::numeric_limits<float>::infinity() : 0.0F);
    const Full<float> full;
    const Tail<float> tail{block.extent.columns % lanes<float>};
    const int64_t whole = block.extent.columns - tail.count;
    const int64_t chained = whole - whole % (chain_count * lanes<float>);
    for (int64_t number = 0; number < block.extent.rows; ++number) {
      const ShiftedRow row{block, number};
      Floats all = identity;
      if (tail.count > 0) all = hn::IfThenElse(first_lanes(Tag<float>{}, tail.count), value(row, whole, tail), all);
      if (chained > 0) {
        Floats chains[chain_count]{all, identity, identity, identity};
        for (int64_t column = 0; column < chained; column += chain_count * lanes<float>) {
          BATON_UNROLLED
          for (int chain = 0; chain < chain_count; ++chain)
            chains[chain] = combined(chains[chain], value(row, column + chain * lanes<float>, full));
        }
        all = combined(combined(chains[0], chains[1]), combined(chains[2], chains[3]));
      }
      for (int64_t column = chained; column < whole; column += lanes<float>)
        all = combined(all, value(row, column, full));
      as<float>(block.out.data)[number] = reduce_lanes(Tag<float>{}, all, combined);
    }
  }
};

}  // namespace

RowKernel row_function(RowOp op) {
  static constexpr std::array<RowKernel, 5> kernels{affine, map_rows<ExponentialRow>, RowReduction<RowOp::sum>::run,
                                                    RowReduction<RowOp::sum_of_squares>::run,
                                                    RowReduction<RowOp::max>::run};
  return kernels[static_cast<int>(op)];
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

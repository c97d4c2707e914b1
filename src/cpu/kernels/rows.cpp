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
  float* stored;
  Floats first;
  Floats second;
  int64_t next_tile;  ///< In bytes. Only a loop of exponentials is long enough to hide the reading of that.

  HWY_INLINE ShiftedRow(const RowBlock& block, int64_t row)
      : in(row_of(block.in, row)),
        stored(element<float>(block.stored, row, 0)),
        first(splat(*row_of(block.shifts[0], row))),
        second(splat(*row_of(block.shifts[1], row))),
        next_tile(block.extent.rows * block.in.row_stride * int64_t{sizeof(float)}) {}

  template <class Edge>
  HWY_INLINE Floats at(int64_t column, Edge edge) const {
    return hn::Sub(hn::Sub(edge.load(in + column), first), second);
  }

  /// For the exponentials, which have no first shift.
  template <class Edge>
  HWY_INLINE Floats shifted_once(int64_t column, Edge edge) const {
    return hn::Sub(edge.load(in + column), second);
  }

  template <class Edge>
  HWY_INLINE Floats exp_at(int64_t column, Edge edge) const {
    prefetch_far(address_of(in + column) + next_tile);
    return vector_exp(shifted_once(column, edge));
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

/// The parts of an AffineRow that end a log-softmax, and a softmax.
template <bool scales>
struct PlainRow : ShiftedRow {
  Floats factor;

  HWY_INLINE PlainRow(const RowBlock& block, int64_t row)
      : ShiftedRow(block, row), factor(splat(*row_of(block.factor, row))) {}

  template <class Edge>
  HWY_INLINE Floats value(int64_t column, Edge edge) const {
    return scales ? hn::Mul(edge.load(in + column), factor) : at(column, edge);
  }
};

struct ExponentialRow : ShiftedRow {
  HWY_INLINE ExponentialRow(const RowBlock& block, int64_t row) : ShiftedRow(block, row) {}

  template <class Edge>
  HWY_INLINE Floats value(int64_t column, Edge edge) const {
    return exp_at(column, edge);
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
    for (int64_t column = 0; column < whole; column += lanes<float>) full.store(row.value(column, full), out + column);
    if (tail.count > 0) tail.store(row.value(whole, tail), out + whole);
  }
}

HWY_INLINE bool is_all(const Strided& operand, float value) {
  return operand.row_stride == 0 && operand.column_stride == 0 &&
         std::bit_cast<std::uint32_t>(*as<float>(operand.data)) == std::bit_cast<std::uint32_t>(value);
}

void affine(const RowBlock& block) {
  if (block.low == -std::numeric_limits<float>::infinity() && is_all(block.term, -0.0F) && is_all(block.scale, 1)) {
    if (is_all(block.factor, 1)) return map_rows<PlainRow<false>>(block);
    if (block.factor.column_stride == 0 && is_all(block.shifts[0], 0) && is_all(block.shifts[1], 0))
      return map_rows<PlainRow<true>>(block);
  }
  static constexpr std::array<RowKernel, 4> kernels{map_rows<AffineRow<false, false>>, map_rows<AffineRow<false, true>>,
                                                    map_rows<AffineRow<true, false>>, map_rows<AffineRow<true, true>>};
  kernels[2 * block.factor.column_stride + block.term.column_stride](block);
}

template <RowOp op>
struct RowReduction {
  struct Combined {
    template <class V>
    HWY_INLINE V operator()(V x, V y) const {
      return op == RowOp::max ? hn::Max(x, y) : hn::Add(x, y);
    }
  };
  static constexpr Combined combined{};

  template <class Edge>
  static HWY_INLINE Floats value(const ShiftedRow& row, int64_t column, Edge edge) {
    if (op == RowOp::max || op == RowOp::sum) prefetch_near(address_of(row.in + column) + 64 * cache_line);
    if (op == RowOp::max) return edge.load(row.in + column);
    const auto is_zero = hn::Eq(row.shifted_once(column, edge), splat(0.0F));
    if (op == RowOp::count_of_zeros) return hn::IfThenElseZero(is_zero, splat(1.0F));
    if (op == RowOp::sum_of_other_exps) {
      prefetch_far(address_of(row.stored + column));
      return hn::IfThenZeroElse(is_zero, row.exp_at(column, edge));
    }
    if (op == RowOp::sum_of_stored_exps) {
      const Floats exps = row.exp_at(column, edge);
      edge.store(exps, row.stored + column);
      return exps;
    }
    const Floats shifted = row.at(column, edge);
    return op == RowOp::sum_of_squares ? hn::Mul(shifted, shifted) : shifted;
  }

  /// Four running results, which hide the latency of each other's additions.
  struct Chains {
    Floats values[4];

    /// A maximum that may lose a NaN is twice as fast, so NaNs are looked for beside it.
    hn::Mask<Tag<float>> has_nan;

    static HWY_INLINE Floats identity() {
      return splat(op == RowOp::max ? -std::numeric_limits<float>::infinity() : 0.0F);
    }

    HWY_INLINE Chains()
        : values{identity(), identity(), identity(), identity()}, has_nan(first_lanes(Tag<float>{}, 0)) {}

    template <class Edge>
    HWY_INLINE void add(int chain, const ShiftedRow& row, int64_t column, Edge edge) {
      Floats more = value(row, column, edge);
      if (std::is_same_v<Edge, Tail<float>>)
        more = hn::IfThenElse(first_lanes(Tag<float>{}, edge.count), more, identity());
      values[chain] = combined(values[chain], more);
      if (op == RowOp::max) has_nan = hn::Or(has_nan, hn::IsNaN(more));
    }
  };

  static HWY_INLINE float of_long_row(const ShiftedRow& row, int64_t columns) {
    Chains chains;
    int64_t column = 0;
    for (; column + 4 * lanes<float> <= columns; column += 4 * lanes<float>) {
      BATON_UNROLLED
      for (int chain = 0; chain < 4; ++chain) chains.add(chain, row, column + chain * lanes<float>, Full<float>{});
    }
    for (; column < columns; column += lanes<float>)
      chains.add(0, row, column, Tail<float>{std::min<int64_t>(lanes<float>, columns - column)});
    const Floats all =
        combined(combined(chains.values[0], chains.values[1]), combined(chains.values[2], chains.values[3]));
    return hn::AllFalse(Tag<float>{}, chains.has_nan) ? reduce_lanes(Tag<float>{}, all, combined)
                                                      : std::numeric_limits<float>::quiet_NaN();
  }

  /// Combines a vector's blocks of four lanes.
  template <class D>
  static HWY_INLINE auto of_blocks(D /*d*/, hn::Vec<D> vector) {
    if constexpr (hn::MaxLanes(D{}) == 4) {
      return vector;
    } else {
      const hn::Half<D> half;
      return of_blocks(half, combined(hn::LowerHalf(half, vector), hn::UpperHalf(half, vector)));
    }
  }

  /// Short rows would be mostly the reduction of their lanes, so four share that. Returns false if it meets a NaN in a
  /// maximum.
  static HWY_INLINE bool of_four_rows(const RowBlock& block, int64_t first, int64_t count) {
    const Tag<float> d;
    const int64_t columns = block.extent.columns;
    const auto row_at = [&](int64_t place) { return first + std::min(place, count - 1); };
    const ShiftedRow rows[4]{{block, first}, {block, row_at(1)}, {block, row_at(2)}, {block, row_at(3)}};
    // The last row stands in for missing ones, unless this op stores, perhaps over the row itself.
    const auto is_taken = [&](int chain) { return op != RowOp::sum_of_stored_exps || chain < count; };
    Chains chains;
    int64_t column = 0;
    for (; column + lanes<float> <= columns; column += lanes<float>) {
      BATON_UNROLLED
      for (int chain = 0; chain < 4; ++chain) {
        if (is_taken(chain)) chains.add(chain, rows[chain], column, Full<float>{});
      }
    }
    if (column < columns) {
      BATON_UNROLLED
      for (int chain = 0; chain < 4; ++chain) {
        if (is_taken(chain)) chains.add(chain, rows[chain], column, Tail<float>{columns - column});
      }
    }
    const Floats* const values = chains.values;
    const Floats even =
        combined(hn::InterleaveLower(d, values[0], values[2]), hn::InterleaveUpper(d, values[0], values[2]));
    const Floats odd =
        combined(hn::InterleaveLower(d, values[1], values[3]), hn::InterleaveUpper(d, values[1], values[3]));
    const Floats all = combined(hn::InterleaveLower(d, even, odd), hn::InterleaveUpper(d, even, odd));
    store_up_to(of_blocks(d, all), hn::FixedTag<float, 4>{}, as<float>(block.out.data) + first, count);
    return hn::AllFalse(d, chains.has_nan);
  }

  static void run(const RowBlock& given) {
    constexpr int64_t longest_short_row = 24 * lanes<float>;
    const RowBlock block = given;
    const auto [rows, columns] = block.extent;
    for (int64_t first = 0; first < rows; first += 4) {
      const int64_t count = std::min<int64_t>(4, rows - first);
      if (columns <= longest_short_row && of_four_rows(block, first, count)) continue;
      for (int64_t row = first; row < first + count; ++row)
        as<float>(block.out.data)[row] = of_long_row({block, row}, columns);
    }
  }
};

}  // namespace

RowKernel row_function(RowOp op) {
  static constexpr std::array<RowKernel, 8> kernels{affine,
                                                    map_rows<ExponentialRow>,
                                                    RowReduction<RowOp::sum>::run,
                                                    RowReduction<RowOp::sum_of_squares>::run,
                                                    RowReduction<RowOp::max>::run,
                                                    RowReduction<RowOp::sum_of_stored_exps>::run,
                                                    RowReduction<RowOp::count_of_zeros>::run,
                                                    RowReduction<RowOp::sum_of_other_exps>::run};
  return kernels[static_cast<int>(op)];
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

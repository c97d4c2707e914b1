// Weighted sums of a few loads, as Resize interpolates: each output is stored once, whatever the number of taps.
#include "cpu/kernels/permutation.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

using Floats = Vector<float>;

/// Null where an index is out of range.
HWY_INLINE const float* source_row(const BlendTap& tap, int64_t row) {
  const int64_t index = tap.row_indices[row * tap.row_index_step];
  return static_cast<std::uint64_t>(index) < tap.row_limit ? tap.first + index * tap.row_stride : nullptr;
}

HWY_INLINE Floats row_weight(const BlendTap& tap, int64_t row) { return splat(tap.weights[row * tap.weight_step]); }

void copy_runs(const BlendBlock& block) {
  const BlendTap tap = block.taps.front();
  const auto [rows, columns] = block.extent;
  const Rows out = block.out;
  const Full<float> full;
  const Tail<float> tail{columns % lanes<float>};
  const int64_t whole = columns - tail.count;
  for (int64_t row = 0; row < rows; ++row) {
    const float* const from = source_row(tap, row);
    float* const to = element<float>(out, row, 0);
    if (from == nullptr) {
      std::fill_n(to, columns, 0.0F);
      continue;
    }
    for (int64_t column = 0; column < whole; column += lanes<float>) full.store(full.load(from + column), to + column);
    if (tail.count > 0) tail.store(tail.load(from + whole), to + whole);
  }
}

/// One row's taps. One that is out of range reads the same vector of zeros for every column.
template <int count>
struct Runs {
  const float* from[count];
  int64_t masks[count];
  Floats weights[count];

  HWY_INLINE Runs(const BlendTap* taps, int64_t row) {
    static constexpr float zeros[lanes<float>]{};
    BATON_UNROLLED
    for (int tap = 0; tap < count; ++tap) {
      const float* const source = source_row(taps[tap], row);
      from[tap] = source != nullptr ? source : zeros;
      masks[tap] = source != nullptr ? -1 : 0;
      weights[tap] = row_weight(taps[tap], row);
    }
  }

  template <class Edge>
  HWY_INLINE void store(float* to, int64_t column, bool adds, Edge edge) const {
    Floats sum = adds ? edge.load(to + column) : splat(-0.0F);
    BATON_UNROLLED
    for (int tap = 0; tap < count; ++tap)
      sum = hn::MulAdd(edge.load(from[tap] + (column & masks[tap])), weights[tap], sum);
    edge.store(sum, to + column);
  }
};

/// Applies `count` taps from number `first` on, and adds to what the earlier ones gave.
template <int count>
void blend_runs(const BlendBlock& block, std::size_t first) {
  BlendTap taps[count];
  std::copy_n(&block.taps[first], count, taps);
  const auto [rows, columns] = block.extent;
  const Rows out = block.out;
  const Tail<float> tail{columns % lanes<float>};
  const int64_t whole = columns - tail.count;
  for (int64_t row = 0; row < rows; ++row) {
    const Runs<count> runs{taps, row};
    float* const to = element<float>(out, row, 0);
    for (int64_t column = 0; column < whole; column += lanes<float>) runs.store(to, column, first > 0, Full<float>{});
    if (tail.count > 0) runs.store(to, whole, first > 0, tail);
  }
}

/// One tap's share of a vector of columns.
struct Columns {
  BlendTap tap;
  Permutation permutation;
  Floats weights;

  HWY_INLINE Columns() {}  // As Permutation's, it needs the instruction set.

  HWY_INLINE void set(const BlendBlock& block, const BlendTap& given, int64_t left, Tail<float> edge) {
    tap = given;
    permutation.set(tap.column_indices + left, edge.count, block.column_limit);
    weights = tap.column_weights != nullptr ? edge.load(tap.column_weights + left) : splat(1.0F);
  }
};

HWY_NOINLINE void gather_lanes(const BlendBlock& block, const float* from, const int64_t* indices, int64_t count,
                               float* to) {
  const std::uint64_t limit = from != nullptr ? block.column_limit : 0;
  const int64_t stride = block.column_stride;
  for (int64_t lane = 0; lane < count; ++lane)
    to[lane] = static_cast<std::uint64_t>(indices[lane]) < limit ? from[indices[lane] * stride] : 0;
}

/// It does little but store, so it sets up several vectors of columns first, and then stores each row in one run.
void copy_columns(const BlendBlock& block) {
  constexpr int64_t most_vectors = 16;
  const BlendTap tap = block.taps.front();
  const auto [rows, columns] = block.extent;
  const Rows out = block.out;
  for (int64_t left = 0; left < columns; left += most_vectors * lanes<float>) {
    const int64_t width = std::min(most_vectors * lanes<float>, columns - left);
    const int64_t last = (width - 1) / lanes<float>;
    const Tail<float> edge{width - last * lanes<float>};
    const int64_t* const indices = tap.column_indices + left;
    Permutation permutations[most_vectors];
    bool permutes = true;
    for (int64_t vector = 0; vector <= last; ++vector) {
      permutations[vector].set(indices + vector * lanes<float>, vector < last ? lanes<float> : edge.count,
                               block.column_limit);
      permutes &= permutations[vector].fits;
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float* const from = source_row(tap, row);
      float* const to = element<float>(out, row, left);
      if (!permutes || from == nullptr) {
        gather_lanes(block, from, indices, width, to);
        continue;
      }
      // Behind so many stores, a load that misses the cache would start late. Later rows mostly follow in memory.
      for (int64_t vector = 0; vector <= last; ++vector)
        prefetch_near(address_of(from + permutations[vector].first) + 32 * cache_line);
      for (int64_t vector = 0; vector < last; ++vector)
        Full<float>{}.store(permutations[vector].apply(from), to + vector * lanes<float>);
      edge.store(permutations[last].apply(from), to + last * lanes<float>);
    }
  }
}

template <int count>
void blend_columns(const BlendBlock& block, std::size_t first) {
  const auto [rows, columns] = block.extent;
  const Rows out = block.out;
  for (int64_t left = 0; left < columns; left += lanes<float>) {
    const Tail<float> edge{std::min<int64_t>(lanes<float>, columns - left)};
    Columns taps[count];
    bool permutes = block.column_stride == 1;
    BATON_UNROLLED
    for (int tap = 0; tap < count; ++tap) {
      taps[tap].set(block, block.taps[first + tap], left, edge);
      permutes &= taps[tap].permutation.fits;
    }
    for (int64_t row = 0; row < rows; ++row) {
      float* const to = element<float>(out, row, left);
      Floats sum = first > 0 ? edge.load(to) : splat(-0.0F);
      BATON_UNROLLED
      for (const Columns& one : taps) {
        const float* const from = source_row(one.tap, row);
        Floats values;
        if (permutes && from != nullptr) [[likely]] {
          values = one.permutation.apply(from);
        } else {
          float gathered[lanes<float>];
          gather_lanes(block, from, one.tap.column_indices + left, edge.count, gathered);
          values = edge.load(gathered);
        }
        sum = hn::MulAdd(hn::Mul(values, one.weights), row_weight(one.tap, row), sum);
      }
      edge.store(sum, to);
    }
  }
}

}  // namespace

void blend(const BlendBlock& block) {
  const bool gathers = block.taps.front().column_indices != nullptr;
  if (block.taps.size() == 1) return gathers ? copy_columns(block) : copy_runs(block);
  std::size_t done = 0;
  for (; done + 4 <= block.taps.size(); done += 4) (gathers ? blend_columns<4> : blend_runs<4>)(block, done);
  if (done < block.taps.size()) (gathers ? blend_columns<2> : blend_runs<2>)(block, done);
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

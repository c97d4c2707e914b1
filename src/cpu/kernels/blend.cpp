// Weighted sums of a few loads, as Resize interpolates: each output is stored once, whatever the number of taps.
#include "cpu/kernels/accumulators.hpp"
#include "cpu/kernels/permutation.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

using Floats = Vector<float>;

/// Behind so many stores, an access that misses the cache would start late. Later rows mostly follow in memory.
HWY_INLINE void prefetch_later_row(const float* place) { prefetch_near(address_of(place) + 32 * cache_line); }

/// Null where an index is out of range.
HWY_INLINE const float* source_row(const BlendTap& tap, int64_t row) {
  return tap.row_offsets[row] >= 0 ? tap.first + tap.row_offsets[row] : nullptr;
}

HWY_INLINE Floats row_weight(const BlendTap& tap, int64_t row) { return splat(tap.weights[row * tap.weight_step]); }

/// How many of up to `most` rows each start where the one before ends.
HWY_INLINE int64_t abutting_rows(const int64_t* offsets, int64_t most, int64_t columns) {
  const Full<int64_t> full;
  int64_t count = 1;
  for (; count + full.count <= most; count += full.count) {
    const auto steps = hn::Sub(full.load(offsets + count), full.load(offsets + count - 1));
    const auto gap = hn::FindFirstTrue(Tag<int64_t>{}, hn::Ne(steps, splat(columns)));
    if (gap >= 0) return count + gap;
  }
  while (count < most && offsets[count] - offsets[count - 1] == columns) ++count;
  return count;
}

/// Rows that follow each other on both sides, as those inside a padded image do, are copied as one.
void copy_runs(const BlendBlock& block) {
  const BlendTap tap = block.taps.front();
  const auto [rows, columns] = block.extent;
  const int64_t pitch = block.out.pitch;
  const RunCopier<float> one_row{columns};
  for (int64_t plane = 0; plane < block.planes; ++plane) {
    const float* const source = tap.first + plane * block.source_plane_stride;
    float* to = element<float>(block.out, 0, plane * block.out_plane_stride);
    for (int64_t row = 0; row < rows; ++row, to += pitch) {
      const int64_t offset = tap.row_offsets[row];
      if (offset < 0) [[unlikely]] {
        std::fill_n(to, columns, 0.0F);
      } else if (row + 1 < rows && tap.row_offsets[row + 1] == offset + columns && pitch == columns) {
        const int64_t count = abutting_rows(tap.row_offsets + row, rows - row, columns);
        RunCopier<float>{count * columns}.copy(source + offset, to);
        row += count - 1;
        to += (count - 1) * pitch;
      } else {
        one_row.copy(source + offset, to);
      }
    }
  }
}

/// What a tap that is out of range reads.
constexpr float zero_row[2 * lanes<float>]{};

/// One row's taps. One that is out of range reads the same vector of zeros for every column.
template <int count>
struct Runs {
  const float* from[count];
  int64_t masks[count];
  Floats weights[count];

  HWY_INLINE Runs(const BlendTap* taps, int64_t row, int64_t offset) {
    BATON_UNROLLED
    for (int tap = 0; tap < count; ++tap) {
      const float* const source = source_row(taps[tap], row);
      from[tap] = source != nullptr ? source + offset : zero_row;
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
    prefetch_later_row(to + column);
    edge.store(sum, to + column);
  }
};

/// Rows of `width` vectors, the last of which is `edge`. They are too short to repay setting up each row's Runs.
template <int count, int width>
HWY_INLINE void blend_short_rows(const BlendTap* taps, int64_t offset, int64_t rows, float* to, int64_t pitch,
                                 bool adds, Tail<float> edge) {
  for (int64_t row = 0; row < rows; ++row, to += pitch) {
    Accumulators<float, 1, width, Tail<float>> tile{-0.0F, edge};
    BATON_UNROLLED
    for (int vector = 0; vector < width; ++vector) {
      if (adds) tile.sums[0][vector] = tile.load(to, vector);
    }
    BATON_UNROLLED
    for (int tap = 0; tap < count; ++tap) {
      const int64_t start = taps[tap].row_offsets[row];
      const float* const from = start >= 0 ? taps[tap].first + offset + start : zero_row;
      BATON_UNROLLED
      for (int vector = 0; vector < width; ++vector)
        tile.sums[0][vector] = hn::MulAdd(tile.load(from, vector), row_weight(taps[tap], row), tile.sums[0][vector]);
    }
    BATON_UNROLLED
    for (int vector = 0; vector < width; ++vector) {
      prefetch_later_row(to + vector * lanes<float>);
      tile.store(tile.sums[0][vector], to, vector);
    }
  }
}

/// Applies `count` taps from number `first` on, and adds to what the earlier ones gave.
template <int count>
void blend_runs(const BlendBlock& block, std::size_t first) {
  BlendTap taps[count];
  std::copy_n(&block.taps[first], count, taps);
  const auto [rows, columns] = block.extent;
  const Rows out = block.out;
  const Tail<float> tail{columns % lanes<float>};
  const int64_t whole = columns - tail.count;
  for (int64_t plane = 0; plane < block.planes; ++plane) {
    if (columns <= 2 * lanes<float>) {
      const int64_t offset = plane * block.source_plane_stride;
      float* const to = element<float>(out, 0, plane * block.out_plane_stride);
      if (columns <= lanes<float>) {
        blend_short_rows<count, 1>(taps, offset, rows, to, out.pitch, first > 0, {columns});
      } else {
        blend_short_rows<count, 2>(taps, offset, rows, to, out.pitch, first > 0, {columns - lanes<float>});
      }
      continue;
    }
    for (int64_t row = 0; row < rows; ++row) {
      const Runs<count> runs{taps, row, plane * block.source_plane_stride};
      float* const to = element<float>(out, row, plane * block.out_plane_stride);
      for (int64_t column = 0; column < whole; column += lanes<float>) runs.store(to, column, first > 0, Full<float>{});
      if (tail.count > 0) runs.store(to, whole, first > 0, tail);
    }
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

/// The permutations of a stretch of columns. All load equally many elements, and the last overlaps the one before it.
struct Stretch {
  static constexpr int64_t most_vectors = 16;

  int64_t vectors;
  int64_t last;  ///< The column at which the last vector starts.
  Tail<float> edge;
  int64_t loaded = 0;
  bool fits = true;
  int64_t starts[most_vectors];
  Vector<std::int32_t> places[most_vectors];

  HWY_INLINE Stretch(const int64_t* indices, int64_t width, int64_t limit)
      : vectors(ceil_div(width, lanes<float>)), last(std::max<int64_t>(width - lanes<float>, 0)), edge{width - last} {
    Permutation all[most_vectors];
    for (int64_t vector = 0; vector < vectors; ++vector) {
      all[vector].set(indices + std::min(vector * lanes<float>, last), edge.count, limit);
      fits &= all[vector].fits;
      loaded = std::max(loaded, all[vector].loaded);
    }
    for (int64_t vector = 0; vector < vectors; ++vector) {
      starts[vector] = std::min(all[vector].first, limit - loaded);
      places[vector] =
          hn::Add(all[vector].places, splat(static_cast<std::int32_t>(all[vector].first - starts[vector])));
    }
  }
};

template <int sources, int copies, class Edge>
HWY_INLINE void permute_vector(const float* from, Tail<float> last_source, Vector<std::int32_t> places, float* to,
                               int64_t pitch, Edge edge) {
  prefetch_later_row(from);
  const Floats values = permuted<sources>(from, last_source, places);
  BATON_UNROLLED
  for (int copy = 0; copy < copies; ++copy) {
    prefetch_later_row(to + copy * pitch);
    edge.store(values, to + copy * pitch);
  }
}

/// Writes `copies` rows that have the same source.
template <int sources, int copies>
HWY_INLINE void permute_row(const Stretch& stretch, const float* from, Tail<float> last_source, float* to,
                            int64_t pitch) {
  const int64_t whole = stretch.vectors - 1;
  BATON_NOT_UNROLLED
  for (int64_t vector = 0; vector < whole; ++vector) {
    permute_vector<sources, copies>(from + stretch.starts[vector], last_source, stretch.places[vector],
                                    to + vector * lanes<float>, pitch, Full<float>{});
  }
  permute_vector<sources, copies>(from + stretch.starts[whole], last_source, stretch.places[whole], to + stretch.last,
                                  pitch, stretch.edge);
}

template <int sources>
HWY_INLINE void permute_rows(const BlendBlock& given, int64_t left, const Stretch& stretch) {
  const BlendBlock block = given;  // A local copy, which the stores can't alias.
  const BlendTap tap = block.taps.front();
  const int64_t rows = block.extent.rows;
  const Tail<float> last_source{stretch.loaded - (sources - 1) * lanes<float>};
  for (int64_t plane = 0; plane < block.planes; ++plane) {
    const int64_t offset = plane * block.source_plane_stride;
    float* to = element<float>(block.out, 0, plane * block.out_plane_stride + left);
    for (int64_t row = 0; row < rows; ++row, to += block.out.pitch) {
      const int64_t start = tap.row_offsets[row];
      if (start < 0) [[unlikely]] {
        std::fill_n(to, stretch.last + stretch.edge.count, 0.0F);
      } else if (sources == 1 && row + 1 < rows && tap.row_offsets[row + 1] == start) {
        permute_row<sources, 2>(stretch, tap.first + start + offset, last_source, to, block.out.pitch);
        ++row;
        to += block.out.pitch;
      } else {
        permute_row<sources, 1>(stretch, tap.first + start + offset, last_source, to, 0);
      }
    }
  }
}

HWY_NOINLINE void gather_rows(const BlendBlock& block, int64_t left, int64_t width) {
  const BlendTap& tap = block.taps.front();
  const int64_t* const indices = tap.column_indices + left;
  const auto is_inside = [&](int64_t index) { return static_cast<std::uint64_t>(index) < block.column_limit; };
  const bool are_inside = std::all_of(indices, indices + width, is_inside);
  for (int64_t plane = 0; plane < block.planes; ++plane) {
    for (int64_t row = 0; row < block.extent.rows; ++row) {
      const float* from = source_row(tap, row);
      if (from != nullptr) from += plane * block.source_plane_stride;
      float* const to = element<float>(block.out, row, plane * block.out_plane_stride + left);
      if (from == nullptr || !are_inside) {
        gather_lanes(block, from, indices, width, to);
        continue;
      }
#pragma GCC unroll 8
      for (int64_t column = 0; column < width; ++column) to[column] = from[indices[column]];
    }
  }
}

/// It does little but store, so it sets up several vectors of columns first, and then stores each row in one run.
void copy_columns(const BlendBlock& block) {
  constexpr int64_t widest = Stretch::most_vectors * lanes<float>;
  for (int64_t left = 0; left < block.extent.columns; left += widest) {
    const int64_t width = std::min(widest, block.extent.columns - left);
    const Stretch stretch{block.taps.front().column_indices + left, width, block.column_limit};
    if (!stretch.fits) {
      gather_rows(block, left, width);
    } else {
      stretch.loaded <= lanes<float> ? permute_rows<1>(block, left, stretch) : permute_rows<2>(block, left, stretch);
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
    for (int64_t plane = 0; plane < block.planes; ++plane) {
      for (int64_t row = 0; row < rows; ++row) {
        float* const to = element<float>(out, row, plane * block.out_plane_stride + left);
        Floats sum = first > 0 ? edge.load(to) : splat(-0.0F);
        BATON_UNROLLED
        for (const Columns& one : taps) {
          const float* const from = source_row(one.tap, row);
          const int64_t offset = plane * block.source_plane_stride;
          Floats values;
          if (permutes && from != nullptr) [[likely]] {
            values = one.permutation.apply(from + offset);
          } else {
            float gathered[lanes<float>];
            gather_lanes(block, from != nullptr ? from + offset : nullptr, one.tap.column_indices + left, edge.count,
                         gathered);
            values = edge.load(gathered);
          }
          sum = hn::MulAdd(hn::Mul(values, one.weights), row_weight(one.tap, row), sum);
        }
        edge.store(sum, to);
      }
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

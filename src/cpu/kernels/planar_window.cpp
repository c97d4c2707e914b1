// Convolution and pooling with a pixel in each lane. routes/planar_window.cpp lays the image out so that each tap of a
// run of outputs is a run of the band, which leaves one loop over a list of offsets for every size, stride and
// dilation.
#include "cpu/kernels/accumulators.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <WindowOp op>
inline constexpr float pool_identity = op == WindowOp::max ? -std::numeric_limits<float>::infinity() : 0;

template <WindowOp op>
HWY_INLINE Vector<float> pooled(Vector<float> earlier, Vector<float> value) {
  return op == WindowOp::max ? greatest(earlier, value) : hn::Add(earlier, value);
}

/// `height` filters of one group, which share each load of pixels.
template <WindowOp op, int height>
struct PlanarStrip {
  static constexpr bool has_weights = op == WindowOp::grouped;
  static constexpr int widest = height == 1 ? PlanarBlock::widest_tile : (height == 2 ? 2 : 1) * panel_vectors;

  const float* band;
  const float* weights;
  float bias[height];
  float* out;

  /// A load of a whole cache line nearly always straddles two here, and few filters would wait for those. So taps that
  /// lie within a vector of each other share their loads.
  static constexpr bool shares_loads = HWY_MAX_BYTES == cache_line && height <= 3;

  template <int width>
  HWY_INLINE void add_tap(Accumulators<float, height, width, Full<float>>& tile, const Vector<float>* pixels,
                          const PlanarTap& tap, int64_t filter_stride) const {
    BATON_FOR_TILE(row, vector) {
      Vector<float>& sum = tile.sums[row][vector];
      if constexpr (has_weights) {
        add_product(sum, pixels[vector], splat(weights[tap.weight + row * filter_stride]));
      } else {
        sum = pooled<op>(sum, pixels[vector]);
      }
    }
  }

  template <int width>
  HWY_INLINE void add_taps(Accumulators<float, height, width, Full<float>>& tile, const PlanarBlock& block,
                           int64_t first) const {
    const int64_t filter_stride = block.filter_stride;
    const PlanarTap* const end = block.taps.data() + block.taps.size();
    for (const PlanarTap* tap = block.taps.data(); tap != end;) {
      const std::int32_t start = tap->pixel;
      constexpr int loaded = shares_loads ? width + 1 : width;
      Vector<float> pixels[width + 1];
      BATON_UNROLLED
      for (int vector = 0; vector < loaded; ++vector)
        pixels[vector] = Full<float>{}.load(band + first + start + vector * lanes<float>);
      add_tap(tile, pixels, *tap++, filter_stride);
#if HWY_MAX_BYTES == 64
      for (; shares_loads && tap != end && static_cast<std::uint32_t>(tap->pixel - start) < lanes<float>; ++tap) {
        const auto places = hn::Add(hn::Iota(Tag<std::int32_t>{}, 0), splat(tap->pixel - start));
        Vector<float> shifted[width];
        BATON_UNROLLED
        for (int vector = 0; vector < width; ++vector)
          shifted[vector] = {_mm512_permutex2var_ps(pixels[vector].raw, places.raw, pixels[vector + 1].raw)};
        add_tap(tile, shifted, *tap, filter_stride);
      }
#endif
    }
  }

  template <int width>
  HWY_INLINE void compute_tile(const PlanarBlock& block, int64_t first) const {
    Accumulators<float, height, width, Full<float>> tile{pool_identity<op>, {}};
    add_taps(tile, block, first);
    const PostOps& post_ops = block.post_ops;
    if constexpr (op == WindowOp::average) {
      BATON_FOR_TILE(row, vector)
      tile.sums[row][vector] = hn::Div(tile.sums[row][vector], tile.load(block.divisors + first, vector));
    }
    tile.scale(post_ops);
    if (post_ops.bias.data != nullptr) {
      BATON_FOR_TILE(row, vector) tile.sums[row][vector] = hn::Add(tile.sums[row][vector], splat(bias[row]));
    }
    tile.clamp(post_ops);
    tile.template store_rows<float>({{reinterpret_cast<std::byte*>(out), post_ops.out.pitch}}, 0, first);
  }

  /// The last tile overlaps the one before it, if there is one.
  HWY_INLINE void compute(const PlanarBlock& block) const {
    constexpr int64_t whole = widest * lanes<float>;
    const int64_t pixels = block.pixels;
    int64_t done = 0;
    for (; done + whole / 2 < pixels; done += whole)
      compute_tile<widest>(block, std::max<int64_t>(std::min(done, pixels - whole), 0));
    if (done < pixels) compute_tile<widest / 2>(block, std::max<int64_t>(pixels - whole / 2, 0));
  }

  /// For the filters from `first` on, in every group.
  static HWY_NOINLINE void run(const PlanarBlock& block, int64_t first) {
    const auto* const bias = as<float>(block.post_ops.bias.data);
    for (int64_t group = 0; group < block.groups; ++group) {
      const int64_t filter = group * block.filters + first;
      PlanarStrip strip{block.band + group * block.band_stride,
                        block.weights + filter * block.filter_stride,
                        {},
                        element<float>(block.post_ops.out, filter, 0)};
      for (int row = 0; bias != nullptr && row < height; ++row)
        strip.bias[row] = bias[block.filters_per_bias == 1 ? filter + row : (filter + row) / block.filters_per_bias];
      strip.compute(block);
    }
  }
};

void convolve_planes(const PlanarBlock& block) {
  constexpr WindowOp op = WindowOp::grouped;
  static constexpr std::array<void (*)(const PlanarBlock&, int64_t), 7> strips{
      nullptr, PlanarStrip<op, 1>::run, PlanarStrip<op, 2>::run, PlanarStrip<op, 3>::run, PlanarStrip<op, 4>::run,
      nullptr, PlanarStrip<op, 6>::run};
  // For each number of filters that are left. Short strips load more for each product, so 8 is not cut into 6 and 2.
  static constexpr std::array heights{0, 1, 2, 3, 4, 3, 6, 4, 4, 6};
  for (int64_t done = 0; done < block.filters;) {
    const int height = heights[std::min<int64_t>(block.filters - done, std::ssize(heights) - 1)];
    strips[height](block, done);
    done += height;
  }
}

template <WindowOp op, int width, class Edge>
HWY_INLINE void pool_columns(const float* from, int64_t rows, int64_t row_stride, float* to, Edge edge) {
  Accumulators<float, 1, width, Edge> tile{pool_identity<op>, edge};
  BATON_NOT_UNROLLED
  for (; rows > 0; --rows, from += row_stride) {
    BATON_UNROLLED
    for (int vector = 0; vector < width; ++vector)
      tile.sums[0][vector] = pooled<op>(tile.sums[0][vector], tile.load(from, vector));
  }
  BATON_UNROLLED
  for (int vector = 0; vector < width; ++vector) tile.store(tile.sums[0][vector], to, vector);
}

/// A line is `whole` columns in tiles of four vectors, and then `last_width` vectors.
template <WindowOp op, int last_width>
void pool_lines_of(const Planes from, std::span<const PooledLine> lines, const Planes to, Extent extent,
                   int64_t whole) {
  const Tail<float> tail{extent.columns - whole - (last_width - 1) * lanes<float>};
  for (int64_t plane = 0; plane < extent.rows; ++plane) {
    float* target = to.data + plane * to.plane_stride;
    for (const auto [offset, rows] : lines) {
      const float* const source = from.data + plane * from.plane_stride + offset;
      for (int64_t column = 0; column < whole; column += 4 * lanes<float>)
        pool_columns<op, 4>(source + column, rows, from.row_stride, target + column, Full<float>{});
      pool_columns<op, last_width>(source + whole, rows, from.row_stride, target + whole, tail);
      target += to.row_stride;
    }
  }
}

template <WindowOp op>
constexpr std::array line_poolers{pool_lines_of<op, 1>, pool_lines_of<op, 2>, pool_lines_of<op, 3>,
                                  pool_lines_of<op, 4>};

}  // namespace

void pool_lines(WindowOp op, const Planes& from, std::span<const PooledLine> lines, const Planes& to, Extent extent) {
  const int64_t last = (extent.columns - 1) / lanes<float>;
  const auto& poolers = op == WindowOp::max ? line_poolers<WindowOp::max> : line_poolers<WindowOp::average>;
  poolers[last % 4](from, lines, to, extent, (last - last % 4) * lanes<float>);
}

void planar_window(WindowOp op, const PlanarBlock& block) {
  if (op == WindowOp::max) return PlanarStrip<WindowOp::max, 1>::run(block, 0);
  if (op == WindowOp::average) return PlanarStrip<WindowOp::average, 1>::run(block, 0);
  convolve_planes(block);
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

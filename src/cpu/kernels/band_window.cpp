// Pooling and depthwise convolution over a band: a padded piece of an image that holds one vector of channels for each
// pixel. No window needs a test for the padding, so a tile is any few neighbouring outputs, even across lines, and one
// loop serves every size, stride and dilation. Narrow groups rotate their sums, as in window.cpp.
#include "cpu/kernels/accumulators.hpp"
#include "cpu/kernels/transpose_block.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <WindowOp op, bool is_paired = false>
struct Banded {
  /// Each pixel of a tile takes a general register for its address, and x86 has few. A pair shares one, but holds a
  /// pixel in a vector register.
  static constexpr int height = is_paired ? (register_count == 32 ? 12 : 8) : 10;
  static constexpr int width = 1;
  static constexpr bool has_weights = op == WindowOp::depthwise || op == WindowOp::grouped;

  using Tile = Accumulators<float, height, width, Tail<float>>;

  static HWY_INLINE void add_paired_taps(Tile& tile, const BandBlock& block, const float* const* windows,
                                         const float* weights) {
    const Full<float> full;
    for (std::size_t first = 0; first < block.taps.size(); first += block.paired_taps) {
      int64_t offset = block.taps[first];
      Vector<float> shared[height / 2];
      BATON_UNROLLED
      for (int pair = 0; pair < height / 2; ++pair) shared[pair] = full.load(windows[2 * pair] + offset);
      BATON_NOT_UNROLLED
      for (const float* const end = weights + block.paired_taps * lanes<float>; weights != end;
           weights += lanes<float>) {
        const Vector<float> weight = full.load(weights);
        offset += lanes<float>;
        BATON_UNROLLED
        for (int pair = 0; pair < height / 2; ++pair) {
          add_product(tile.sums[2 * pair][0], shared[pair], weight);
          shared[pair] = full.load(windows[2 * pair] + offset);
          add_product(tile.sums[2 * pair + 1][0], shared[pair], weight);
        }
      }
    }
  }

  static HWY_INLINE void add_taps(Tile& tile, const BandBlock& block, const float* const* windows,
                                  const float* weights) {
    if constexpr (is_paired) return add_paired_taps(tile, block, windows, weights);
    const Full<float> full;
    BATON_NOT_UNROLLED
    for (const std::int32_t offset : block.taps) {
      const Vector<float> weight = has_weights ? full.load(weights) : splat(0.0F);
      weights += has_weights ? lanes<float> : 0;
      BATON_UNROLLED
      for (int pixel = 0; pixel < height; ++pixel) {
        const Vector<float> value = full.load(windows[pixel] + offset);
        Vector<float>& sum = tile.sums[pixel][0];
        if constexpr (has_weights) {
          sum = hn::MulAdd(value, weight, sum);
        } else {
          sum = op == WindowOp::max ? greatest(sum, value) : hn::Add(sum, value);
        }
      }
    }
  }

  static HWY_INLINE void add_groups(Tile& tile, const BandBlock& block, const float* const* windows) {
    for (int places = 0; places < block.group; ++places) {
      Tile part{0, tile.edge};
      add_taps(part, block, windows, block.weights + places * block.taps.size() * lanes<float>);
      tile.add_rotated(part, block.group, places);
    }
  }

  /// Stores the first pixels of a tile that runs past the last.
  static HWY_NOINLINE void store_some(const float* sums, const BandBlock& block, int64_t first) {
    for (int64_t pixel = first; pixel < block.extent.rows; ++pixel, sums += lanes<float>) {
      Accumulators<float, 1, 1, Tail<float>> one{0, {block.extent.columns}};
      one.sums[0][0] = Full<float>{}.load(sums);
      one.apply(block.post_ops, pixel, 0);
    }
  }

  static void run(const BandBlock& block) {
    if constexpr (has_weights && !is_paired) {
      if (block.paired_taps > 0) return Banded<op, true>::run(block);
    }
    for (int64_t first = 0; first < block.extent.rows; first += height) {
      const float* windows[height];
      BATON_UNROLLED
      for (int pixel = 0; pixel < height; ++pixel) windows[pixel] = block.band + block.windows[first + pixel];
      Tile tile{op == WindowOp::max ? -std::numeric_limits<float>::infinity() : 0, {block.extent.columns}};
      if constexpr (op == WindowOp::grouped) {
        add_groups(tile, block, windows);
      } else {
        add_taps(tile, block, windows, block.weights);
      }
      if constexpr (op == WindowOp::average) {
        BATON_FOR_TILE(row, vector)
        tile.sums[row][vector] = hn::Div(tile.sums[row][vector], splat(block.divisors[first + row]));
      }
      if (first + height <= block.extent.rows) {
        tile.apply(block.post_ops, first, 0);
        continue;
      }
      float sums[height][lanes<float>];
      BATON_FOR_TILE(row, vector) Full<float>{}.store(tile.sums[row][vector], sums[row]);
      store_some(sums[0], block, first);
    }
  }

  static_assert(height <= BandBlock::overrun);
};

}  // namespace

void planes_to_band(const Rows& planes, std::span<const std::int32_t> places, float* band) {
  const int64_t pixels = std::ssize(places);
  for (int64_t next = 0; next < pixels; next += lanes<float>) {
    const int64_t first = std::min(next, pixels - lanes<float>);
    transpose_strips<lanes<float> / 4>(Tag<float>{}, element<float>(planes, 0, first), planes.pitch, band,
                                       [at = &places[first]](int pixel) { return at[pixel]; });
  }
}

BandKernel band_window(WindowOp op) {
  static constexpr std::array<BandKernel, 4> kernels{Banded<WindowOp::depthwise>::run, Banded<WindowOp::grouped>::run,
                                                     Banded<WindowOp::average>::run, Banded<WindowOp::max>::run};
  return kernels[static_cast<int>(op)];
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

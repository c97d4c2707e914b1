// Pooling and depthwise convolution: a window slides along a row of pixels, with a channel in each lane.
//
// A convolution in narrow groups, of g channels and g filters each, runs as g depthwise convolutions. In number j, a
// channel meets the filter that is j places further on in its group. Rotating those sums by j lanes within each group
// takes them to their filters, so the inner loop needs no shuffle and multiplies no zeros.
#include "cpu/kernels/accumulators.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <class T, WindowOp op>
struct Sliding {
  static constexpr bool has_weights = op == WindowOp::depthwise || op == WindowOp::grouped;

  /// The pixels in a tile whose windows share their loads.
  static constexpr int shared_pixels = 8;

  static HWY_INLINE T lowest(const WindowRun& run) {
    if constexpr (std::is_floating_point_v<T>) return -std::numeric_limits<T>::infinity();
    return std::max<int64_t>(run.lowest,
                             std::numeric_limits<std::conditional_t<sizeof(T) == 4, int, int64_t>>::lowest());
  }

  template <int height, int width, class Edge>
  static HWY_INLINE void add_tap_row(Accumulators<T, height, width, Edge>& tile, const WindowRun& run, const T* image,
                                     int64_t weight) {
    const int64_t pixel_stride = run.pixel_stride;
    for (int64_t tap = 0; tap < run.taps.columns; ++tap) {
      const T* const pixels = image + tap * run.tap_column_stride;
      Vector<T> weights[width];
      if constexpr (has_weights) {
        BATON_UNROLLED
        for (int vector = 0; vector < width; ++vector) {
          weights[vector] = tile.load(as<T>(run.weights) + weight + tap * run.weight_column_stride, vector);
        }
      }
      BATON_FOR_TILE(row, vector) {
        const Vector<T> value = tile.load(pixels + row * pixel_stride, vector);
        Vector<T>& sum = tile.sums[row][vector];
        if constexpr (has_weights) {
          add_product(sum, value, weights[vector]);
        } else {
          sum = op == WindowOp::max ? greatest(sum, value) : hn::Add(sum, value);
        }
      }
    }
  }

  /// The same for `taps` taps that lie one pixel's stride apart, so that each pixel is loaded once for all its windows.
  template <int taps, int height, class Edge>
  static HWY_INLINE void add_shared_tap_row(Accumulators<T, height, 1, Edge>& tile, const WindowRun& run,
                                            const T* image, int64_t weight) {
    Vector<T> weights[taps];
    BATON_UNROLLED
    for (int tap = 0; tap < taps; ++tap) {
      weights[tap] = tile.load(as<T>(run.weights) + weight + tap * run.weight_column_stride, 0);
    }
    const int64_t pixel_stride = run.pixel_stride;
    BATON_UNROLLED
    for (int pixel = 0; pixel < height + taps - 1; ++pixel, image += pixel_stride) {
      const Vector<T> value = tile.load(image, 0);
      BATON_UNROLLED
      for (int tap = 0; tap < taps; ++tap) {
        if (pixel - tap >= 0 && pixel - tap < height) add_product(tile.sums[pixel - tap][0], value, weights[tap]);
      }
    }
  }

  /// Adds every tap to `tile`. `shared_taps` is the window's width where `add_shared_tap_row` applies, and else 0.
  template <int shared_taps, int height, int width, class Edge>
  static HWY_INLINE void add_taps(Accumulators<T, height, width, Edge>& tile, const WindowRun& run, const T* image,
                                  int64_t weight) {
    for (int64_t tap_row = 0; tap_row < run.taps.rows; ++tap_row, weight += run.weight_row_stride) {
      const T* const line = image + tap_row * run.tap_row_stride;
      if constexpr (shared_taps > 0) {
        add_shared_tap_row<shared_taps>(tile, run, line, weight);
      } else if constexpr (op == WindowOp::average) {
        // One running sum would lose the last pixels of a large window, so each row has its own.
        Accumulators<T, height, width, Edge> part{0, tile.edge};
        add_tap_row(part, run, line, weight);
        BATON_FOR_TILE(row, vector) tile.sums[row][vector] = hn::Add(tile.sums[row][vector], part.sums[row][vector]);
      } else {
        add_tap_row(tile, run, line, weight);
      }
    }
  }

  template <int height, int width, int shared_taps, class Edge>
  static HWY_INLINE void compute_tile(const WindowRun& run, int64_t pixel, int64_t channel, Edge edge) {
    Accumulators<T, height, width, Edge> tile{op == WindowOp::max ? lowest(run) : 0, edge};
    if (has_weights && run.initial != nullptr) {
      BATON_FOR_TILE(row, vector) tile.sums[row][vector] = tile.load(as<T>(run.initial) + channel, vector);
    }
    const T* const image = as<T>(run.image) + pixel * run.pixel_stride + channel;
    if constexpr (op == WindowOp::grouped) {
      for (int places = 0; places < run.group; ++places) {
        Accumulators<T, height, width, Edge> part{0, edge};
        add_taps<shared_taps>(part, run, image, places * run.extent.columns + channel);
        tile.add_rotated(part, run.group, places);
      }
    } else {
      add_taps<shared_taps>(tile, run, image, channel);
    }
    if constexpr (op == WindowOp::average) {
      BATON_FOR_TILE(row, vector) tile.sums[row][vector] = hn::Div(tile.sums[row][vector], splat<T>(run.divisor));
    }
    tile.apply(run.post_ops, pixel, channel);
  }

  /// Computes `tiles` neighbouring tiles for one vector of channels before it goes on to the next.
  template <int height, int width, int shared_taps = 0>
  static HWY_NOINLINE void compute_pixels(const WindowRun& run, int64_t first, int64_t tiles = 1) {
    const int64_t end = first + tiles * height;
    const int64_t channels = run.extent.columns;
    int64_t channel = 0;
    for (; channel + width * lanes<T> <= channels; channel += width * lanes<T>) {
      for (int64_t pixel = first; pixel < end; pixel += height)
        compute_tile<height, width, shared_taps>(run, pixel, channel, Full<T>{});
    }
    for (; channel < channels; channel += lanes<T>) {
      const Tail<T> tail{std::min<int64_t>(lanes<T>, channels - channel)};
      for (int64_t pixel = first; pixel < end; pixel += height)
        compute_tile<height, 1, shared_taps>(run, pixel, channel, tail);
    }
  }

  /// Returns the first pixel that is left.
  template <int taps>
  static HWY_INLINE int64_t share_loads(const WindowRun& run) {
    // A large window's weights and pixels only stay in L1 for the next tile if few channels come between.
    constexpr int64_t together = taps > 3 ? 6 : 1;
    const int64_t tiles = run.extent.rows / shared_pixels;
    for (int64_t tile = 0; tile < tiles; tile += together) {
      compute_pixels<shared_pixels, 1, taps>(run, tile * shared_pixels, std::min(together, tiles - tile));
    }
    return tiles * shared_pixels;
  }

  /// Several pixels share each load of a weight. A lone pixel takes more vectors, to keep as many sums in flight.
  static void run(const WindowRun& run) {
    int64_t pixel = 0;
    if constexpr (std::is_same_v<T, float>) {
      if constexpr (has_weights) {
        const int64_t shared_taps = run.pixel_stride == run.tap_column_stride ? run.taps.columns : 0;
        if (shared_taps == 3) pixel = share_loads<3>(run);
        if constexpr (op == WindowOp::depthwise) {
          if (shared_taps == 5) pixel = share_loads<5>(run);
          if (shared_taps == 7) pixel = share_loads<7>(run);
        }
      }
      for (; pixel + 4 <= run.extent.rows; pixel += 4) compute_pixels<4, 2>(run, pixel);
    }
    for (; pixel < run.extent.rows; ++pixel) compute_pixels<1, 4>(run, pixel);
  }
};

template <class T>
struct WindowKernels {
  static WindowKernel get(WindowOp op) {
    if constexpr (std::is_same_v<T, float>) {
      if (op == WindowOp::grouped) return Sliding<T, WindowOp::grouped>::run;
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (op == WindowOp::depthwise) return Sliding<T, WindowOp::depthwise>::run;
      if (op == WindowOp::average) return Sliding<T, WindowOp::average>::run;
    }
    return Sliding<T, WindowOp::max>::run;
  }
};

}  // namespace

WindowKernel window(WindowOp op, DType type) { return for_held_type<WindowKernels>(type, op); }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

// Pooling and depthwise convolution: a window slides along a row of pixels, with a channel in each lane.
#include "cpu/kernels/accumulators.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <class T, WindowOp op>
struct Sliding {
  static HWY_INLINE T lowest(const WindowRun& run) {
    if constexpr (std::is_floating_point_v<T>) return -std::numeric_limits<T>::infinity();
    return std::max<int64_t>(run.lowest,
                             std::numeric_limits<std::conditional_t<sizeof(T) == 4, int, int64_t>>::lowest());
  }

  template <int height, int width, class Edge>
  static HWY_INLINE void reduce_tile(const WindowRun& run, int64_t pixel, int64_t channel, Edge edge) {
    Accumulators<T, height, width, Edge> tile{op == WindowOp::max ? lowest(run) : 0, edge};
    const int64_t pixel_stride = run.pixel_stride;
    // One running sum would lose the last pixels of a large window, so each row has its own.
    Accumulators<T, height, width, Edge> rows{0, edge};
    for (int64_t tap_row = 0; tap_row < run.taps.rows; ++tap_row) {
      for (int64_t tap_column = 0; tap_column < run.taps.columns; ++tap_column) {
        const T* const tap = as<T>(run.image) + pixel * pixel_stride + channel + tap_row * run.tap_row_stride +
                             tap_column * run.tap_column_stride;
        const int64_t weight = channel + tap_row * run.weight_row_stride + tap_column * run.weight_column_stride;
        BATON_FOR_TILE(row, vector) {
          const Vector<T> value = tile.load(tap + row * pixel_stride, vector);
          Vector<T>& sum = tile.sums[row][vector];
          if constexpr (op == WindowOp::weighted_sum) {
            add_product(sum, value, tile.load(as<T>(run.weights) + weight, vector));
          } else {
            sum = op == WindowOp::max ? greatest(sum, value) : hn::Add(sum, value);
          }
        }
      }
      if constexpr (op == WindowOp::average) {
        BATON_FOR_TILE(row, vector) {
          rows.sums[row][vector] = hn::Add(rows.sums[row][vector], tile.sums[row][vector]);
          tile.sums[row][vector] = splat<T>(0);
        }
      }
    }
    if constexpr (op == WindowOp::average) {
      BATON_FOR_TILE(row, vector) tile.sums[row][vector] = hn::Div(rows.sums[row][vector], splat<T>(run.divisor));
    }
    tile.apply(run.post_ops, pixel, channel);
  }

  template <int height, int width>
  static HWY_INLINE void reduce_pixels(const WindowRun& run, int64_t pixel) {
    const int64_t channels = run.extent.columns;
    int64_t channel = 0;
    for (; channel + width * lanes<T> <= channels; channel += width * lanes<T>) {
      reduce_tile<height, width>(run, pixel, channel, Full<T>{});
    }
    for (; channel + lanes<T> <= channels; channel += lanes<T>) reduce_tile<height, 1>(run, pixel, channel, Full<T>{});
    if (channel < channels) reduce_tile<height, 1>(run, pixel, channel, Tail<T>{channels - channel});
  }

  /// Several pixels share each load of a weight. A lone one needs more vectors to keep as many sums in flight.
  static void run(const WindowRun& run) {
    int64_t pixel = 0;
    if constexpr (std::is_same_v<T, float>) {
      for (; pixel + 4 <= run.extent.rows; pixel += 4) reduce_pixels<4, 2>(run, pixel);
    }
    for (; pixel < run.extent.rows; ++pixel) reduce_pixels<1, 4>(run, pixel);
  }
};

template <class T>
struct WindowKernels {
  static WindowKernel get(WindowOp op) {
    if constexpr (std::is_floating_point_v<T>) {
      if (op == WindowOp::weighted_sum) return Sliding<T, WindowOp::weighted_sum>::run;
      if (op == WindowOp::average) return Sliding<T, WindowOp::average>::run;
    }
    return Sliding<T, WindowOp::max>::run;
  }
};

}  // namespace

WindowKernel window(WindowOp op, DType type) { return for_held_type<WindowKernels>(type, op); }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();

// A sliding window that reads the image where it lies has three weak spots: planar images need a transposed copy, each
// window on the padding runs alone, and with many channels a large window's pixels fall on a few sets of the cache.
//
// So this copies a *band* first: the pixels under one tile of outputs, for one vector of channels, side by side and
// with their padding. That is oneDNN's nChw16c layout, but made in the cache and never for the whole image. The copy
// transposes or widens as it needs to, and the epilogue does the same on the way out.
#include "cpu/routes/banded_window.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/routes/axis_windows.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/sliding_window.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

constexpr int64_t float_bytes = sizeof(float);

/// The most pixels that a window or a stride may span along an axis, which bounds a band's size.
constexpr int64_t longest_reach = 128;

/// An average is one running sum here, which would lose the last pixels of a larger window.
constexpr int64_t most_averaged_taps = 256;

/// How the output is cut into tiles.
struct Banding {
  Banding(const Machine& machine, const Problem& problem, int threads)
      : down(problem, 0),
        across(problem, 1),
        output(problem.shape),
        lanes(machine.kernels->lanes(DType::f32)),
        vectors(ceil_div(output[3], lanes)) {
    constexpr int64_t band_bytes = 24 << 10;  // Most of L1.
    const int64_t pixels = band_bytes / machine.kernels->vector_bytes;
    tiles.columns = ceil_div(output[2], std::max(least_windows(across), pixels / across.stride));
    tile.columns = std::min(round_up(ceil_div(output[2], tiles.columns), 2), output[2]);
    const int64_t lines = pixels / across.pixels_under(tile.columns);
    tiles.rows = ceil_div(output[1], std::max(least_windows(down), lines / down.stride));
    tile.rows = ceil_div(output[1], tiles.rows);
    if (tasks() < threads) tile.rows = ceil_div(tile.rows, ceil_div(threads, tasks()));
    tiles = {ceil_div(output[1], tile.rows), ceil_div(output[2], tile.columns)};
    band = {down.pixels_under(tile.rows), across.pixels_under(tile.columns)};
  }

  /// With this many windows along an axis, a band shares only a fifth of its pixels with the next.
  static int64_t least_windows(const AxisWindows& axis) {
    return std::max<int64_t>(std::min<int64_t>(4 * (axis.pixels_under(1) - axis.stride), longest_reach) / axis.stride,
                             1);
  }

  /// As in BandBlock. A run of one line always starts with a pair, and several lines need an even width.
  int64_t paired_taps() const {
    return across.stride == 1 && across.dilation == 1 && across.size > 1 && tile.columns % 2 == 0 ? across.size : 0;
  }

  int64_t tasks() const { return output[0] * tiles.count() * vectors; }

  AxisWindows down;
  AxisWindows across;
  Dims output;
  int64_t lanes;
  int64_t vectors;  ///< Of channels.
  Extent tiles;
  Extent tile;  ///< The largest, as is its band.
  Extent band;
};

class BandLauncher final : public Launcher {
 public:
  BandLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        banding_(machine, problem, threads),
        op_(window_op_of(problem)),
        kernel_(machine.kernels->band_window(op_)),
        image_slot_(*plain_input(*sources_of(problem).front())),
        image_(problem.inputs[image_slot_]),
        read_image_(machine.kernels->reader(image_.dtype)),
        planes_to_band_(machine.kernels->planes_to_band),
        read_floats_(machine.kernels->reader(DType::f32)),
        group_(group_size(problem)),
        weight_pitch_(merged_pixels(machine, problem) * problem.shape.back()),
        epilogue_(*machine.kernels, problem, {.crosses_axes = true}) {
    if (const auto* conv = problem.as<Conv>()) filter_slot_ = plain_input(conv->filter);
    const AxisWindows& down = banding_.down;
    const AxisWindows& across = banding_.across;
    taps_ = grid_offsets({down.size, across.size}, down.dilation, across.dilation);
    windows_ = grid_offsets(banding_.tile, down.stride, across.stride);
    windows_.resize(windows_.size() + BandBlock::overrun);
    const bool is_planar = image_.dtype == DType::f32 && image_.strides[2] == 1 && image_.strides[1] == across.end;
    if (is_planar && across.end <= banding_.band.columns)
      plane_pixels_ = grid_offsets({banding_.band.rows, across.end}, 1, 1);

    const int64_t vector_bytes = banding_.lanes * float_bytes;
    weights_offset_ = banding_.band.count() * vector_bytes;
    sums_offset_ = weights_offset_ + (filter_slot_ ? group_ * std::ssize(taps_) * vector_bytes : 0);
    divisors_offset_ = sums_offset_ + banding_.tile.count() * vector_bytes;
    thread_bytes_ = round_up(divisors_offset_ + std::ssize(windows_) * float_bytes, allocation_alignment);
  }

  int64_t workspace_bytes() const { return threads_.size * thread_bytes_; }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    parallel_region(threads_, banding_.tasks(), [&](TaskRange& tasks) {
      std::byte* const scratch = arguments.workspace.pointer() + tasks.thread() * thread_bytes_;
      // The lanes past the last channel are computed too, and subnormal leftovers there would be slow.
      if (banding_.output[3] % banding_.lanes != 0) std::memset(scratch, 0, sums_offset_);
      std::optional<Tile> tile;
      for (const int64_t task : tasks) {
        if (!tile || tile->number != task / banding_.vectors) tile = start_tile(task / banding_.vectors, scratch);
        const Interval channels =
            overlap({0, banding_.output[3]}, {task % banding_.vectors * banding_.lanes, banding_.lanes});
        copy_band(arguments, *tile, channels, scratch);
        compute(arguments, *tile, channels, scratch);
      }
    });
  }

 private:
  /// What one tile covers along an axis.
  struct Side {
    Side(const AxisWindows& axis, Interval outputs)
        : outputs(outputs),
          pixels{outputs.first * axis.stride - axis.pad_before, axis.pixels_under(outputs.size)},
          inside(overlap(pixels, {0, axis.end})) {}

    Interval outputs;
    Interval pixels;
    Interval inside;  ///< The pixels that are not padding.
  };

  struct Tile {
    int64_t number;
    int64_t image;
    Side lines;
    Side columns;
  };

  /// The place in the band of each point of a grid, in floats.
  std::vector<std::int32_t> grid_offsets(Extent grid, int64_t line_step, int64_t column_step) const {
    std::vector<std::int32_t> offsets;
    offsets.reserve(grid.count() + BandBlock::overrun);
    for (int64_t line = 0; line < grid.rows; ++line) {
      for (int64_t column = 0; column < grid.columns; ++column) {
        const int64_t pixel = line * line_step * banding_.band.columns + column * column_step;
        offsets.push_back(static_cast<std::int32_t>(pixel * banding_.lanes));
      }
    }
    return offsets;
  }

  /// Writes what all the tile's channels share: the padding, and an average's divisors.
  Tile start_tile(int64_t number, std::byte* scratch) const {
    const Dims& output = banding_.output;
    const Dims place = index_at(number, {output[0], banding_.tiles.rows, banding_.tiles.columns});
    const auto [height, width] = banding_.tile;
    const Tile tile{number,
                    place[0],
                    {banding_.down, overlap({0, output[1]}, {place[1] * height, height})},
                    {banding_.across, overlap({0, output[2]}, {place[2] * width, width})}};
    if (tile.lines.inside.size < tile.lines.pixels.size || tile.columns.inside.size < tile.columns.pixels.size) {
      float padding = op_ == WindowOp::max ? -std::numeric_limits<float>::infinity() : 0;
      read_floats_({reinterpret_cast<std::byte*>(&padding)}, {scratch}, {1, banding_.band.count() * banding_.lanes});
    }
    if (op_ != WindowOp::average) return tile;
    auto* const divisors = reinterpret_cast<float*>(scratch + divisors_offset_);
    std::fill_n(divisors, windows_.size(), 1.0F);
    write_divisors(banding_.down, banding_.across, tile.lines.outputs, tile.columns.outputs, {divisors, 0, width});
    return tile;
  }

  void copy_band(const Arguments& arguments, const Tile& tile, Interval channels, std::byte* band) const {
    const Interval lines = tile.lines.inside;
    const Interval columns = tile.columns.inside;
    if (lines.size == 0 || columns.size == 0) return;
    const Dims& strides = image_.strides;
    const int64_t size = size_of(image_.dtype);
    const int64_t pitch = banding_.band.columns;
    std::byte* const from = arguments.operands[image_slot_].pointer() +
                            offset_of({tile.image, lines.first, columns.first, channels.first}, strides) * size;
    const int64_t corner = (lines.first - tile.lines.pixels.first) * pitch + columns.first - tile.columns.pixels.first;
    const int64_t pixels = lines.size * columns.size;
    if (!plane_pixels_.empty() && columns.size == banding_.across.end &&
        std::min(channels.size, pixels) >= banding_.lanes) {
      return planes_to_band_({from, strides[3]}, std::span{plane_pixels_}.first(pixels),
                             reinterpret_cast<float*>(band) + corner * banding_.lanes);
    }
    const int64_t joined = columns.size == pitch && strides[1] == pitch * strides[2] ? lines.size : 1;
    for (int64_t line = 0; line < lines.size; line += joined) {
      read_image_({from + line * strides[1] * size, strides[2], strides[3]},
                  {band + (corner + line * pitch) * banding_.lanes * float_bytes, banding_.lanes},
                  {joined * columns.size, channels.size});
    }
  }

  /// Returns them as [place in group, tap, lane].
  const float* copy_weights(const Arguments& arguments, Interval channels, std::byte* to) const {
    const int64_t taps = std::ssize(taps_);
    std::byte* const from = arguments.operands[*filter_slot_].pointer() + channels.first * float_bytes;
    for (int64_t place = 0; place < group_; ++place) {
      read_floats_({from + place * weight_pitch_ * float_bytes, group_ * weight_pitch_, 1},
                   {to + place * taps * banding_.lanes * float_bytes, banding_.lanes}, {taps, channels.size});
    }
    return reinterpret_cast<const float*>(to);
  }

  void compute(const Arguments& arguments, const Tile& tile, Interval channels, std::byte* scratch) const {
    const Dims& output = banding_.output;
    const Interval lines = tile.lines.outputs;
    const Interval columns = tile.columns.outputs;
    // The outputs of whole lines follow each other.
    const int64_t joined = columns.size == output[2] ? lines.size : 1;
    const Rows buffer{scratch + sums_offset_, channels.size};
    BandBlock block{.extent = {joined * columns.size, channels.size},
                    .band = reinterpret_cast<const float*>(scratch),
                    .taps = taps_,
                    .weights = filter_slot_ ? copy_weights(arguments, channels, scratch + weights_offset_) : nullptr,
                    .group = group_,
                    .paired_taps = banding_.paired_taps()};
    for (int64_t line = 0; line < lines.size; line += joined) {
      const Corner corner{(tile.image * output[1] + lines.first + line) * output[2] + columns.first, channels.first};
      block.windows = windows_.data() + line * banding_.tile.columns;
      block.divisors = reinterpret_cast<const float*>(scratch + divisors_offset_) + line * banding_.tile.columns;
      block.post_ops = epilogue_.post_ops(arguments, corner, buffer);
      kernel_(block);
      epilogue_.complete(arguments, corner, block.extent, buffer);
    }
  }

  ThreadBudget threads_;
  Banding banding_;
  WindowOp op_;
  BandKernel kernel_;
  int image_slot_;
  Operand image_;
  CopyKernel read_image_;
  decltype(Kernels::planes_to_band) planes_to_band_;
  CopyKernel read_floats_;
  int group_;
  int64_t weight_pitch_;
  Epilogue epilogue_;
  std::optional<int> filter_slot_;
  std::vector<std::int32_t> taps_;
  std::vector<std::int32_t> windows_;
  std::vector<std::int32_t> plane_pixels_;  ///< Where whole lines of a planar image go. Empty for any other image.

  // A thread's workspace holds the band, its weights, the tile's sums and their divisors.
  int64_t weights_offset_ = 0;
  int64_t sums_offset_ = 0;
  int64_t divisors_offset_ = 0;
  int64_t thread_bytes_ = 0;
};

}  // namespace

bool can_run_in_bands(const Problem& problem) {
  if (result_type(problem) != DType::f32 || !plain_input(*sources_of(problem).front())) return false;
  const AxisWindows down{problem, 0};
  const AxisWindows across{problem, 1};
  const auto suits = [](const AxisWindows& axis) {
    return axis.phases == 1 && axis.size <= longest_reach && axis.dilation <= longest_reach &&
           std::max(axis.pixels_under(1), axis.stride) <= longest_reach;
  };
  return suits(down) && suits(across) &&
         (window_op_of(problem) != WindowOp::average || down.size * across.size <= most_averaged_taps);
}

Prepared prepare_banded_window(const Machine& machine, const Problem& problem, int threads) {
  const auto launcher = std::make_shared<BandLauncher>(machine, problem, threads);
  return {launcher, launcher->workspace_bytes()};
}

double banded_window_cycles(const Machine& machine, const Problem& problem, int threads) {
  // For a vector of channels. Measured on Zen 5.
  constexpr double task_cycles = 300;
  constexpr double line_cycles = 25;
  constexpr double output_cycles = 4;
  const Banding banding{machine, problem, threads};
  const Dims& strides = problem.inputs[*plain_input(*sources_of(problem).front())].strides;
  const double pixel_cycles = strides[2] == 1 || strides[3] <= 1 ? 4 : real(banding.lanes);
  const double tap_cycles = (window_op_of(problem) == WindowOp::max ? 2 : (banding.paired_taps() > 0 ? 1.2 : 1.5)) /
                            machine.multiply_adds_per_cycle;
  const double taps = window_terms(problem, real(banding.down.size * banding.across.size));
  const Extent copied{std::min(banding.band.rows, banding.down.end),
                      std::min(banding.band.columns, banding.across.end)};
  const double task = task_cycles + real(copied.rows) * (line_cycles + real(copied.columns) * pixel_cycles) +
                      real(banding.tile.count()) *
                          (taps * tap_cycles + output_cycles + epilogue_cycles(machine, problem) * real(banding.lanes));
  const double computing = real(ceil_div(banding.tasks(), threads)) * task;
  const double bytes = cost_of(problem).bytes;
  const double traffic = traffic_cycles(machine, bytes, threads);
  // Planes stream in. A band of a channels-last image takes one cache line of each pixel, which nothing prefetches.
  const bool is_planar = strides[2] == 1;
  return is_planar || bytes <= real(machine.l2_bytes * threads) ? std::max(computing, traffic) : computing + traffic;
}

}  // namespace baton::cpu

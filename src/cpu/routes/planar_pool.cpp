// A pool is separable, so a task takes three steps that each move whole vectors. It pools the image's lines, where they
// lie, into a padded *band* that has a line for each line of outputs. It pools along the band, as one flat run with a
// stride of 1. Last, it copies the results that the real stride keeps to the output.
#include "cpu/routes/planar_pool.hpp"

#include "cpu/routes/axis_windows.hpp"
#include "cpu/routes/dense_core.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

/// Along an axis. An average is one running sum there, which would lose the last pixels of a longer window.
constexpr int64_t longest_pooled_reach = 256;

Dims planes_outermost() { return {0, 3, 1, 2}; }

/// A task is one tile of outputs, for some planes of one image.
struct PoolTiling {
  PoolTiling(const Problem& problem, int threads) : down(problem, 0), across(problem, 1), output(problem.shape) {
    constexpr int64_t band_floats = 3 << 10;  // With their results, half of L1.
    tiles.columns = ceil_div(output[2], band_floats / across.stride);
    tile.columns = ceil_div(output[2], tiles.columns);
    pitch = round_up(across.pixels_under(tile.columns), across.stride);
    tile.rows = ceil_div(output[1], ceil_div(output[1], std::max<int64_t>(band_floats / pitch, 1)));
    tiles = {ceil_div(output[1], tile.rows), ceil_div(output[2], tile.columns)};
    planes = std::max<int64_t>(std::min(band_floats / plane(), output[3] / threads), 1);
  }

  int64_t plane() const { return tile.rows * pitch; }
  int64_t plane_parts() const { return ceil_div(output[3], planes); }
  int64_t tasks() const { return output[0] * tiles.count() * plane_parts(); }

  AxisWindows down;
  AxisWindows across;
  Dims output;
  Extent tiles;
  Extent tile;  ///< The largest.
  int64_t pitch;
  int64_t planes;  ///< In a task.
};

class PlanarPoolLauncher final : public Launcher {
 public:
  PlanarPoolLauncher(const Machine& machine, const Problem& problem, int threads, WorkspaceLayout& workspace)
      : threads_(machine.budget(threads)),
        kernels_(*machine.kernels),
        tiling_(problem, threads),
        op_(window_op_of(problem)),
        image_slot_(*plain_input(problem.as<Pool>()->image)),
        result_(machine, problem, threads, workspace, planes_outermost()),
        image_strides_(problem.inputs[image_slot_].strides),
        output_strides_(dense_in_order(problem.shape, planes_outermost()).strides),
        part_floats_(round_up(tiling_.planes * tiling_.plane() + PlanarBlock::widest_tile * kernels_.lanes(DType::f32) +
                                  tiling_.across.pixels_under(1),
                              allocation_alignment)),
        parts_(workspace.reserve(threads_.size * 3 * part_floats_ * size_of(DType::f32))) {
    for (int64_t tap = 0; tap < tiling_.across.size; ++tap)
      taps_.push_back({static_cast<std::int32_t>(tap * tiling_.across.dilation)});
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const int64_t parts = tiling_.plane_parts();
    parallel_region(threads_, tiling_.tasks(), [&](TaskRange& tasks) {
      float* const band =
          reinterpret_cast<float*>(parts_.address_in(arguments).pointer()) + tasks.thread() * 3 * part_floats_;
      std::optional<Tile> tile;
      for (const int64_t task : tasks) {
        if (!tile || tile->number != task / parts) tile = start_tile(task / parts, band);
        pool(arguments, *tile, overlap({0, tiling_.output[3]}, {task % parts * tiling_.planes, tiling_.planes}), band);
      }
    });
    result_.finish(arguments);
  }

 private:
  struct Tile {
    int64_t number;
    int64_t image;
    Interval lines;
    Interval columns;
    std::vector<PooledLine> windows;  ///< For each of its lines.
  };

  void fill(float* part, float value) const {
    kernels_.reader(DType::f32)({reinterpret_cast<std::byte*>(&value)}, {reinterpret_cast<std::byte*>(part)},
                                {1, part_floats_});
  }

  /// Writes what all the tile's planes share: the padding, and an average's divisors.
  Tile start_tile(int64_t number, float* band) const {
    const Dims& output = tiling_.output;
    const Dims place = index_at(number, {output[0], tiling_.tiles.rows, tiling_.tiles.columns});
    const auto [height, width] = tiling_.tile;
    Tile tile{number, place[0], overlap({0, output[1]}, {place[1] * height, height}),
              overlap({0, output[2]}, {place[2] * width, width})};
    tile.windows.reserve(tile.lines.size);
    for (int64_t line = tile.lines.first; line < tile.lines.end(); ++line) {
      const WindowSpan span = tiling_.down.span_from(line, 1);
      tile.windows.push_back({span.pixel * image_strides_[1], span.taps.size});
    }
    fill(band, op_ == WindowOp::max ? -std::numeric_limits<float>::infinity() : 0);
    if (op_ == WindowOp::max) return tile;
    const Planes divisors{band + 2 * part_floats_, tiling_.plane(), tiling_.pitch, tiling_.across.stride};
    fill(divisors.data, 1);
    write_divisors(tiling_.down, tiling_.across, tile.lines, tile.columns, divisors);
    kernels_.copy_planes({divisors.data}, {divisors.data + tiling_.plane(), tiling_.plane()}, tiling_.planes - 1,
                         {1, tiling_.plane()});
    return tile;
  }

  void pool(const Arguments& arguments, const Tile& tile, Interval planes, float* band) const {
    const AxisWindows& across = tiling_.across;
    const Interval pixels{tile.columns.first * across.stride - across.pad_before,
                          across.pixels_under(tile.columns.size)};
    const Interval inside = overlap(pixels, {0, across.end});
    const auto corner_of = [&](std::byte* data, const Dims& strides, int64_t line, int64_t column) {
      return reinterpret_cast<float*>(data) + offset_of({tile.image, line, column, planes.first}, strides);
    };
    if (inside.size > 0) {
      const Planes image{corner_of(arguments.operands[image_slot_].pointer(), image_strides_, 0, inside.first),
                         image_strides_[3], tiling_.down.dilation * image_strides_[1]};
      kernels_.pool_lines(op_, image, tile.windows,
                          {band + (inside.first - pixels.first), tiling_.plane(), tiling_.pitch},
                          {planes.size, inside.size});
    }
    float* const results = band + part_floats_;
    kernels_.planar_window(op_, {.groups = 1,
                                 .pixels = planes.size * tiling_.plane(),
                                 .band = band,
                                 .taps = taps_,
                                 .divisors = band + 2 * part_floats_,
                                 .post_ops = {.out = {{reinterpret_cast<std::byte*>(results)}}}});
    kernels_.copy_planes({results, tiling_.plane(), tiling_.pitch, across.stride},
                         {corner_of(result_.data(arguments), output_strides_, tile.lines.first, tile.columns.first),
                          output_strides_[3], output_strides_[1]},
                         planes.size, {tile.lines.size, tile.columns.size});
  }

  ThreadBudget threads_;
  const Kernels& kernels_;
  PoolTiling tiling_;
  WindowOp op_;
  int image_slot_;
  DenseResult result_;
  Dims image_strides_;
  Dims output_strides_;
  int64_t part_floats_;
  Location parts_;  ///< Each thread has a band, its results and their divisors.
  std::vector<PlanarTap> taps_;
};

}  // namespace

bool can_pool_planes(const Problem& problem) {
  const auto has_planes = [](const Operand& operand) {
    return operand.dtype == DType::f32 && (operand.strides[2] == 1 || operand.shape[2] == 1);
  };
  const auto suits = [&](int number) {
    const AxisWindows axis{problem, number};
    return std::max(axis.pixels_under(1), axis.stride) <= longest_pooled_reach;
  };
  const std::optional<int> slot = plain_input(problem.as<Pool>()->image);
  return slot && has_planes(problem.inputs[*slot]) && suits(0) && suits(1);
}

Prepared prepare_planar_pool(const Machine& machine, const Problem& problem, int threads) {
  return prepare_core<PlanarPoolLauncher>(machine, problem, threads);
}

double planar_pool_cycles(const Machine& machine, const Problem& problem, int threads) {
  // Measured on Zen 5.
  constexpr double task_cycles = 250;
  constexpr double line_cycles = 4;
  constexpr double tap_cycles = 1.2;
  constexpr double store_cycles = 2;
  const PoolTiling tiling{problem, threads};
  const int64_t lanes = machine.kernels->lanes(DType::f32);
  const int64_t stride = tiling.across.stride;
  const double vectors = real(ceil_div(tiling.pitch, lanes));
  const double line = line_cycles + vectors * (real(tiling.down.size) * tap_cycles + store_cycles) +
                      real(tiling.pitch) / real(lanes) * (real(tiling.across.size) * tap_cycles + store_cycles) +
                      (2 * stride > lanes ? real(tiling.tile.columns) : vectors * store_cycles);
  // Lines so short that two fit in a vector take longer than their instructions suggest.
  const double shortness = 2 * tiling.tile.columns * stride <= lanes ? 1.25 : 1;
  const double task = task_cycles + real(tiling.planes * tiling.tile.rows) * line * shortness;
  const bool is_direct =
      has_plain_output(problem) &&
      same_elements<int64_t>(problem.outputs.front().operand, dense_in_order(problem.shape, planes_outermost()));
  const double finishing =
      is_direct ? 0 : staging_cycles(machine, {problem.outputs.front().value, problem.shape}, threads);
  return finishing + std::max(real(ceil_div(tiling.tasks(), threads)) * task,
                              traffic_cycles(machine, cost_of(problem).bytes, threads));
}

}  // namespace baton::cpu

// Convolution with a pixel in each lane, where the other routes have a channel. That needs no transposes
// for a planar (NCHW) image, and it fills the lanes however few the channels or filters are, as in a network's stem.
//
// A task copies the pixels under one tile of outputs into a *band*, with their padding, and splits a strided window's
// pixels by residue (polyphase form). All lines of the band have one pitch, so the tile is one flat run of outputs, and
// each tap is one offset into the band. The few outputs between the run's lines are computed, and dropped.
//
// The trap is that a transposed convolution must not multiply padding, which would turn an infinite weight into NaN.
// With such a weight, it takes each output alone, with only the taps that lie on the image.
#include <cmath>

#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/filter_format.hpp"
#include "cpu/routes/operand_b.hpp"
#include "cpu/routes/planar_tiling.hpp"
#include "cpu/routes/tiling.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view planar_family = "cpu.planar";

/// An output is one running sum here, which would round too often over more terms than these.
constexpr int64_t most_planar_products = 2048;

/// The sums of all phases are held at once.
constexpr int64_t most_planar_phases = 64;

/// Offsets into a band and a filter have 32 bits.
constexpr int64_t most_planar_floats = 16 << 20;

/// The plane of the tiles that go through the epilogue. Its columns are the output's closest axis.
Plane epilogue_plane(const PlanarTiling& tiling) {
  if (!tiling.writes_planes) return {2, 3};
  return {tiling.tile.rows > 1 ? 1 : 3, 2};
}

class PlanarLauncher final : public Launcher {
 public:
  PlanarLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        kernels_(*machine.kernels),
        tiling_(machine, problem, threads),
        image_slot_(*plain_input(*sources_of(problem).front())),
        image_(problem.inputs[image_slot_]),
        filter_slot_(*plain_input(problem.as<Conv>()->filter)),
        filter_(problem.inputs[filter_slot_]),
        epilogue_(kernels_, problem, {.crosses_axes = true, .plane = epilogue_plane(tiling_)}),
        output_slot_(static_cast<int>(problem.inputs.size())),
        output_strides_(problem.outputs.front().operand.strides),
        widest_run_(PlanarBlock::widest_tile * kernels_.lanes(DType::f32)),
        sums_pitch_((ceil_div(tiling_.run_of(tiling_.tile) + widest_run_, chunk) | 1) * chunk) {
    if (problem.inputs[filter_slot_].shared_by_shapes) {
      panels_.emplace(kernels_, problem, widening_arithmetic(machine, DType::f32));
      const int64_t pitch = panels_->pitch();
      filter_.strides = {1, filter_.shape[2] * filter_.shape[3] * pitch, filter_.shape[3] * pitch, pitch};
    }
    // The last phase has the first tap.
    for (int64_t phase = tiling_.phases() - 1; phase >= 0; --phase) {
      phases_.push_back(phase_at(phase / tiling_.across.phases, phase % tiling_.across.phases));
      if (tiling_.has_taps_as_filters) break;
    }
    sums_offset_ = tiling_.band_floats() + widest_run_;
    const int64_t sums_floats = tiling_.task_groups * tiling_.block_filters * tiling_.phases() * sums_pitch_;
    woven_offset_ = sums_offset_ + sums_floats;
    const bool weaves_apart = tiling_.phases() > 1 && !stores_plainly();
    thread_floats_ = round_up(woven_offset_ + (weaves_apart ? sums_floats : 0), allocation_alignment);
  }

  static Prepared prepare(const Machine& machine, const Problem& problem, int threads) {
    const auto launcher = std::make_shared<PlanarLauncher>(machine, problem, threads);
    Prepared prepared{launcher, threads * launcher->thread_floats_ * size_of(DType::f32)};
    if (launcher->panels_) prepared.packings = {launcher->panels_->packing(machine.budget(machine.threads))};
    return prepared;
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const bool avoids_padding = phases_.size() > 1 && !has_finite_weights(arguments);
    const int64_t parts = tiling_.group_parts();
    parallel_region(threads_, tiling_.tasks(), [&](TaskRange& tasks) {
      Task task{arguments, reinterpret_cast<float*>(arguments.workspace.pointer()) + tasks.thread() * thread_floats_,
                avoids_padding};
      for (const int64_t number : tasks) {
        if (number / parts != task.tile) start_tile(task, number / parts);
        task.groups = overlap({0, tiling_.groups}, {number % parts * tiling_.task_groups, tiling_.task_groups});
        copy_band(task);
        for (int64_t filter = 0; filter < tiling_.filters; filter += tiling_.block_filters)
          compute(task, overlap({0, tiling_.filters}, {filter, tiling_.block_filters}));
      }
    });
  }

 private:
  struct Phase {
    std::vector<PlanarTap> taps;  ///< [channel, tap].
    std::vector<Extent> shifts;   ///< Of one channel's taps.
  };

  struct Task {
    const Arguments& arguments;
    float* scratch;
    bool avoids_padding;
    int64_t tile = -1;
    int64_t image = 0;
    Interval lines;  ///< In steps, as is the next.
    Interval columns;
    Interval groups;
  };

  /// Where a shift along an axis lies in a band whose residues and entries are so far apart.
  static std::int32_t offset_along(const PlanarAxis& axis, int64_t shift, int64_t residue_stride, int64_t stride) {
    const int64_t distance = shift - axis.least_shift;
    return static_cast<std::int32_t>(distance % axis.stride * residue_stride + distance / axis.stride * stride);
  }

  Phase phase_at(int64_t line, int64_t column) const {
    const PlanarAxis& down = tiling_.down;
    const PlanarAxis& across = tiling_.across;
    Phase phase;
    // The kernel shares loads among taps that follow each other and are neighbours in the band.
    std::vector<int64_t> tap_columns;
    for (int64_t first = 0; first < across.stride; ++first) {
      for (int64_t tap = first; tap < across.size; tap += across.stride) tap_columns.push_back(tap);
    }
    for (int64_t tap_row = 0; tap_row < down.size; ++tap_row) {
      for (const int64_t tap_column : tap_columns) {
        const std::optional<int64_t> y = down.shift_of(line, tap_row);
        const std::optional<int64_t> x = across.shift_of(column, tap_column);
        if (!y || !x) continue;
        phase.shifts.push_back({*y, *x});
        phase.taps.push_back({offset_along(down, *y, across.residues * tiling_.plane, tiling_.pitch) +
                                  offset_along(across, *x, tiling_.plane, 1),
                              static_cast<std::int32_t>(offset_of({0, tap_row, tap_column, 0}, filter_.strides))});
      }
    }
    const std::size_t count = phase.taps.size();
    phase.taps.resize(count * tiling_.channels);
    for (std::size_t number = count; number < phase.taps.size(); ++number) {
      const PlanarTap& before = phase.taps[number - count];
      phase.taps[number] = {static_cast<std::int32_t>(before.pixel + tiling_.channel_stride()),
                            static_cast<std::int32_t>(before.weight + filter_.strides[3])};
    }
    return phase;
  }

  bool has_finite_weights(const Arguments& arguments) const {
    Partial total;
    kernels_.reducer(Combine::sum, DType::f32)
        .across(arguments.operands[filter_slot_].pointer(), {1, element_count(filter_.shape)}, 0, &total);
    return std::isfinite(total.real);
  }

  /// Writes the padding, which all the tile's groups share.
  void start_tile(Task& task, int64_t number) const {
    const Dims place = index_at(number, {tiling_.images, tiling_.tiles.rows, tiling_.tiles.columns});
    const auto [height, width] = tiling_.tile;
    task.image = place[0];
    task.lines = overlap({0, tiling_.down.steps}, {place[1] * height, height});
    task.columns = overlap({0, tiling_.across.steps}, {place[2] * width, width});
    const auto is_inside = [](const PlanarAxis& axis, Interval steps) {
      return axis.pixel_at(steps.first, 0) >= 0 &&
             axis.pixel_at(steps.end() - 1 + axis.halo, axis.residues - 1) < axis.pixels;
    };
    // Lines that span the image have their padding in the same places in every tile. The first tile also clears what
    // only unwanted outputs read, since subnormal leftovers there would be slow.
    const bool has_new_padding =
        !is_inside(tiling_.down, task.lines) || (tiling_.tiles.columns > 1 && !is_inside(tiling_.across, task.columns));
    if (std::exchange(task.tile, number) < 0 || has_new_padding) std::fill_n(task.scratch, sums_offset_, 0.0F);
  }

  /// Whether the task reads whole groups of `stride` neighbouring pixels, as windows that are patches do. Splitting a
  /// line by residue is then a transposition.
  bool splits_in_one_pass(const Task& task) const {
    const PlanarAxis& across = tiling_.across;
    if (!tiling_.reads_planes || image_.strides[2] != 1 || across.stride < 3 || across.residues != across.stride)
      return false;
    const Interval first = across.entries_inside(task.columns, 0);
    const Interval last = across.entries_inside(task.columns, across.stride - 1);
    return first.first == last.first && first.size == last.size && first.size >= kernels_.lanes(DType::f32);
  }

  void copy_band(const Task& task) const {
    const PlanarAxis& down = tiling_.down;
    const PlanarAxis& across = tiling_.across;
    const Dims& strides = image_.strides;
    const int64_t size = size_of(image_.dtype);
    const int64_t channels = task.groups.size * tiling_.channels;
    const bool splits_lines = splits_in_one_pass(task);
    for (int64_t y = 0; y < down.residues; ++y) {
      const Interval lines = down.entries_inside(task.lines, y);
      for (int64_t x = 0; x < (splits_lines ? 1 : across.residues); ++x) {
        float* const plane = task.scratch + (y * across.residues + x) * tiling_.plane;
        const Interval columns = across.entries_inside(task.columns, x);
        if (lines.size == 0 || columns.size == 0) continue;
        const Dims corner{task.image, down.pixel_at(task.lines.first + lines.first, y),
                          across.pixel_at(task.columns.first + columns.first, x), task.groups.first * tiling_.channels};
        std::byte* const from = task.arguments.operands[image_slot_].pointer() + offset_of(corner, strides) * size;
        float* const to = plane + lines.first * tiling_.pitch + columns.first;
        const Planes source{reinterpret_cast<float*>(from), strides[3], down.stride * strides[1],
                            across.stride * strides[2]};
        if (splits_lines) {
          for (int64_t channel = 0; channel < channels; ++channel) {
            kernels_.transpose_planes({source.data + channel * strides[3], source.row_stride, across.stride},
                                      {to + channel * tiling_.channel_stride(), tiling_.pitch, tiling_.plane},
                                      lines.size, {columns.size, across.stride});
          }
          continue;
        }
        if (tiling_.reads_planes) {
          kernels_.copy_planes(source, {to, tiling_.channel_stride(), tiling_.pitch}, channels,
                               {lines.size, columns.size});
          continue;
        }
        const CopyKernel read = kernels_.reader(image_.dtype);
        for (int64_t line = 0; line < lines.size; ++line) {
          read({from + line * source.row_stride * size, source.plane_stride, source.column_stride},
               {reinterpret_cast<std::byte*>(to + line * tiling_.pitch), tiling_.channel_stride()},
               {channels, columns.size});
        }
      }
    }
  }

  const float* weights_of(const Arguments& arguments, int64_t filter) const {
    const std::byte* const data = arguments.operands[filter_slot_].pointer();
    if (!panels_) return reinterpret_cast<const float*>(data) + filter * filter_.strides[0];
    return reinterpret_cast<const float*>(panels_->prepacked(data, 0, 0, filter).data) +
           filter % kernels_.panel_columns(DType::f32);
  }

  bool stores_plainly() const { return tiling_.writes_planes && epilogue_.only_stores(); }

  /// `filters` are those of each of the task's groups. Their sums are [filter, phase from the last to the first, run].
  void compute(const Task& task, Interval filters) const {
    const PlanarAxis& down = tiling_.down;
    const PlanarAxis& across = tiling_.across;
    const Dims corner{task.image, task.lines.first * down.phases, task.columns.first * across.phases,
                      task.groups.first * tiling_.filters + filters.first};
    const Dims shape{1, std::min(task.lines.size * down.phases, down.outputs - corner[1]),
                     std::min(task.columns.size * across.phases, across.outputs - corner[2]),
                     task.groups.size * filters.size};
    const Dims& strides = output_strides_;
    auto* const output = reinterpret_cast<float*>(task.arguments.operands[output_slot_].pointer());
    const Planes sums{task.scratch + sums_offset_, tiling_.phases() * sums_pitch_, tiling_.pitch};
    Planes results = sums;
    if (stores_plainly()) {
      results = {output + offset_of(corner, strides), strides[3], strides[1], strides[2]};
    } else if (tiling_.phases() > 1) {
      results = {task.scratch + woven_offset_, shape[1] * shape[2], shape[2]};
    }
    const int64_t run = tiling_.run_of({task.lines.size, task.columns.size});
    const bool is_direct = tiling_.phases() == 1 && results.column_stride == 1 && run >= widest_run_ &&
                           (shape[1] == 1 || (tiling_.pitch == shape[2] && results.row_stride == shape[2]));
    add_taps(task, {corner[3], filters.size}, run, is_direct ? results : sums);
    if (tiling_.phases() > 1) {
      weave(sums, results, shape);
    } else if (stores_plainly() && !is_direct) {
      kernels_.copy_planes(sums, results, shape[3], {shape[1], shape[2]});
    }
    if (!stores_plainly()) complete(task.arguments, corner, shape, results);
  }

  /// `filters` are those of the task's first group, numbered among all.
  void add_taps(const Task& task, Interval filters, int64_t run, const Planes& sums) const {
    const int64_t taps_as_filters = tiling_.has_taps_as_filters ? tiling_.phases() : 1;
    const Rows out{reinterpret_cast<std::byte*>(sums.data), sums.plane_stride / taps_as_filters};
    PlanarBlock block{.groups = task.groups.size,
                      .filters = filters.size * taps_as_filters,
                      .pixels = run,
                      .band = task.scratch,
                      .band_stride = tiling_.channels * tiling_.channel_stride(),
                      .weights = weights_of(task.arguments, filters.first),
                      .filter_stride = tiling_.has_taps_as_filters ? tiling_.channels : filter_.strides[0],
                      .filters_per_bias = taps_as_filters,
                      .post_ops = epilogue_.post_ops(task.arguments, {0, filters.first}, out)};
    for (const Phase& phase : phases_) {
      block.taps = phase.taps;
      task.avoids_padding ? add_taps_on_image(task, phase, block) : kernels_.planar_window(WindowOp::grouped, block);
      block.post_ops.out.data += sums_pitch_ * size_of(DType::f32);
    }
  }

  /// Interleaves the phases' sums into outputs of this shape (depth to space).
  void weave(const Planes& sums, const Planes& results, const Dims& shape) const {
    const CopyKernel write = kernels_.writer(DType::f32);
    const int64_t phases = tiling_.across.phases;
    const int64_t steps = shape[2] / phases;
    const int64_t stride = results.column_stride;
    const bool transposes = stride == 1 && phases > 1;
    const int64_t line_stride = tiling_.down.phases * results.row_stride;
    for (int64_t filter = 0; filter < shape[3]; ++filter) {
      for (int64_t phase = 0; phase < tiling_.down.phases; ++phase) {
        float* from = sums.data + (filter + 1) * sums.plane_stride - (phase * phases + 1) * sums_pitch_;
        float* to = results.data + filter * results.plane_stride + phase * results.row_stride;
        const int64_t lines = ceil_div(std::max<int64_t>(shape[1] - phase, 0), tiling_.down.phases);
        if (transposes)
          kernels_.transpose_planes({from, sums.row_stride, -sums_pitch_}, {to, line_stride, phases}, lines,
                                    {phases, steps});
        for (int64_t line = 0; line < lines; ++line, from += sums.row_stride, to += line_stride) {
          if (!transposes) {
            write({reinterpret_cast<std::byte*>(to), stride, phases * stride},
                  {reinterpret_cast<std::byte*>(from), -sums_pitch_}, {phases, steps});
          }
          for (int64_t left = 0; left < shape[2] % phases; ++left)
            to[(steps * phases + left) * stride] = from[steps - left * sums_pitch_];
        }
      }
    }
  }

  /// Each call also writes past its one output, but only where later calls write again.
  void add_taps_on_image(const Task& task, const Phase& phase, const PlanarBlock& whole) const {
    std::vector<PlanarTap> taps;
    for (int64_t place = 0; place < whole.pixels; ++place) {
      taps.clear();
      for (std::size_t number = 0; number < phase.taps.size(); ++number) {
        const Extent shift = phase.shifts[number % phase.shifts.size()];
        const int64_t y = (task.lines.first + place / tiling_.pitch) * tiling_.down.stride + shift.rows;
        const int64_t x = (task.columns.first + place % tiling_.pitch) * tiling_.across.stride + shift.columns;
        if (y >= 0 && y < tiling_.down.pixels && x >= 0 && x < tiling_.across.pixels)
          taps.push_back(phase.taps[number]);
      }
      PlanarBlock one = whole;
      one.pixels = 1;
      one.taps = taps;
      one.band += place;
      one.post_ops.out.data += place * size_of(DType::f32);
      kernels_.planar_window(WindowOp::grouped, one);
    }
  }

  /// Takes a box of sums with this shape through the rest of the epilogue.
  void complete(const Arguments& arguments, const Dims& corner, const Dims& shape, const Planes& sums) const {
    const ExprProgram& program = epilogue_.rest();
    const Plane plane = epilogue_plane(tiling_);
    const int64_t widest = std::min(shape[plane.column_axis], program.capacity());
    const Tiling tiles{shape, plane, {std::min(program.capacity() / widest, program.tallest()), widest}};
    const Dims strides{0, sums.row_stride, 1, sums.plane_stride};
    Evaluator evaluator{program, arguments};
    Dims origin = corner;
    for (int64_t tile = 0; tile < tiles.count(); ++tile) {
      const Extent extent = tiles.locate(tile, origin);
      const Strided results{reinterpret_cast<std::byte*>(sums.data + offset_of(origin, strides)),
                            strides[plane.row_axis], strides[plane.column_axis]};
      for (int axis = 0; axis < origin.size(); ++axis) origin[axis] += corner[axis];
      evaluator.run(origin, extent, {&results, 1});
    }
  }

  ThreadBudget threads_;
  const Kernels& kernels_;
  PlanarTiling tiling_;
  int image_slot_;
  Operand image_;
  int filter_slot_;
  Layout filter_;
  std::optional<OperandB> panels_;  ///< A filter that shapes share is read in the form that the GEMM gives it.
  Epilogue epilogue_;
  int output_slot_;
  Dims output_strides_;
  std::vector<Phase> phases_;

  // A thread's workspace holds the band, the sums, and woven phases that wait for the epilogue. These count floats.
  int64_t widest_run_;  ///< How far past a run the kernel may go.
  int64_t sums_pitch_;
  int64_t sums_offset_ = 0;
  int64_t woven_offset_ = 0;
  int64_t thread_floats_ = 0;
};

const char* planar_filter_obstacle(const Machine& machine, const Problem& problem, const Conv& conv) {
  const std::optional<int> slot = plain_input(conv.filter);
  if (!slot) return "needs its filter in memory";
  const Operand& filter = problem.inputs[*slot];
  const int64_t products = element_count(filter.shape.slice(1, 4));
  if (products == 0 || products / conv.image_dilation[0] / conv.image_dilation[1] > most_planar_products)
    return "takes from 1 to 2048 products for an output";
  if (filter.shared_by_shapes) {
    const bool has_panels = format_obstacle(machine, problem, FilterFormat::panels) == nullptr && conv.groups == 1 &&
                            requires_packed_b(machine, problem) && fastest_arithmetic(machine, problem).b == DType::f32;
    return has_panels ? nullptr : needs_second_copy;
  }
  const bool suits =
      filter.dtype == DType::f32 && is_dense(filter) && element_count(filter.shape) <= most_planar_floats;
  return suits ? nullptr : "needs a small dense filter in f32";
}

const char* planar_obstacle(const Machine& machine, const Problem& problem) {
  const Source& image = *sources_of(problem).front();
  if (result_type(problem) != DType::f32 || !plain_input(image) || element_count(image.shape) == 0)
    return "needs sums in f32, and an image in memory";
  if (const char* obstacle = planar_filter_obstacle(machine, problem, *problem.as<Conv>())) return obstacle;
  for (const int number : {0, 1}) {
    const AxisWindows axis{problem, number};
    if (std::max({axis.pixels_under(1), axis.stride, axis.phases}) > most_planar_products ||
        (axis.phases > 1 && axis.stride > 1))
      return "needs a shorter window";
  }
  const PlanarTiling tiling{machine, problem, 1};
  return tiling.band_floats() <= most_planar_floats && tiling.phases() <= most_planar_phases ? nullptr
                                                                                             : "needs a shorter window";
}

}  // namespace

void offer_planar(const OfferContext& context) {
  const Problem& problem = *context.problem;
  if (const char* obstacle = planar_obstacle(context.machine, problem)) return context.refuse(planar_family, obstacle);
  context.add(
      planar_family, "", [&](int threads) { return planar_window_cycles(context.machine, problem, threads); },
      PlanarLauncher::prepare);
}

}  // namespace baton::cpu

#include "cpu/routes/planar_tiling.hpp"

#include <cmath>

#include "cpu/routes/epilogue.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

/// A task's band and sums take about this many floats, which is half of L1, unless that leaves too short a run.
constexpr int64_t task_floats = 6 << 10;
constexpr int64_t shortest_planar_run = 256;

int64_t most_block_filters(const Machine& machine, const Problem& problem, int64_t phases) {
  constexpr int64_t whole_strips_and_lines = 48;
  if (phases > 1) return microtile_rows;
  // A block of a shared filter must lie in one panel.
  const bool has_panels = problem.inputs[*plain_input(problem.as<Conv>()->filter)].shared_by_shapes;
  return has_panels ? machine.kernels->panel_columns(DType::f32) : whole_strips_and_lines;
}

int64_t quotient_up(int64_t value, int64_t divisor) { return value > 0 ? ceil_div(value, divisor) : value / divisor; }

bool has_contiguous_lines(const Operand& operand) { return operand.strides[2] == 1 || operand.shape[3] == 1; }

/// How many entries of padding both start and end every line of a band that spans the image. Lines can share those.
int64_t shared_padding(const PlanarAxis& axis) {
  int64_t shared = axis.halo;
  for (int64_t residue = 0; residue < axis.residues; ++residue) {
    const Interval inside = axis.entries_inside({0, axis.steps}, residue);
    if (inside.size > 0) shared = std::min({shared, inside.first, axis.steps + axis.halo - inside.end()});
  }
  return shared;
}

/// For one channel of a task.
double band_cycles(const PlanarTiling& tiling, int64_t lanes) {
  const PlanarAxis& across = tiling.across;
  const int64_t lines = std::min(tiling.down.residues * (tiling.tile.rows + tiling.down.halo), tiling.down.pixels);
  const int64_t columns = std::min(tiling.tile.columns + across.halo, ceil_div(across.pixels, across.stride));
  const double rows = real(lines * across.residues);
  if (!tiling.reads_planes) {
    const int64_t together = tiling.task_groups * tiling.channels;
    const bool transposes = together >= 4 || (together == 3 && across.stride == 1);
    return rows * (60 / real(together) + real(columns) * (transposes ? 6 / real(std::min(together, lanes)) : 1.2));
  }
  if (2 * across.stride > lanes) return rows * (3 + real(columns));
  return rows * (1.5 + real(ceil_div(columns, lanes)) *
                           (4 % across.stride == 0 ? 1.5 + real(across.stride) : 3 * real(across.stride)));
}

/// For one vector of one filter's outputs.
double taps_cycles(const Machine& machine, const PlanarTiling& tiling) {
  const double taps = real(tiling.down.size * tiling.across.size * tiling.channels);
  // A load of a whole cache line straddles two, but neighbouring taps share it.
  const double neighbours = real(ceil_div(tiling.across.size, tiling.across.stride * tiling.across.phases));
  const double load = machine.kernels->vector_bytes == cache_line ? 0.95 + 0.5 / neighbours : 0.8;
  const int64_t filters = tiling.filters * (tiling.has_taps_as_filters ? tiling.phases() : 1);
  const double strips = real(ceil_div(filters, microtile_rows));
  const double arithmetic = 1.28 / machine.multiply_adds_per_cycle;
  return taps * std::max(arithmetic, (load * strips / real(filters)) + (filters > 1 ? 0.2 : 0));
}

}  // namespace

PlanarAxis::PlanarAxis(const Problem& problem, int axis)
    : AxisWindows(problem, axis),
      pixels(sources_of(problem).front()->shape[axis + 1]),
      outputs(problem.shape[axis + 1]),
      steps(ceil_div(outputs, phases)),
      least_shift(quotient_up(-pad_before, phases)) {
  const int64_t reach = quotient_up((size - 1) * dilation - pad_before, phases) - least_shift;
  residues = std::min(stride, reach + 1);
  halo = reach / stride;
}

std::optional<int64_t> PlanarAxis::shift_of(int64_t phase, int64_t tap) const {
  const int64_t position = phase - pad_before + tap * dilation;
  return position % phases == 0 ? std::optional{position / phases} : std::nullopt;
}

Interval PlanarAxis::entries_inside(Interval some_steps, int64_t residue) const {
  const int64_t start = pixel_at(some_steps.first, residue);
  const int64_t first = std::max<int64_t>(quotient_up(-start, stride), 0);
  const int64_t last = std::min(quotient_up(pixels - start, stride), some_steps.size + halo);
  return first < last ? Interval{first, last - first} : Interval{};
}

PlanarTiling::PlanarTiling(const Machine& machine, const Problem& problem, int threads)
    : down(problem, 0),
      across(problem, 1),
      images(problem.shape[0]),
      groups(problem.as<Conv>()->groups),
      channels(group_size(problem)),
      filters(problem.shape[3] / groups),
      block_filters(std::min(filters, most_block_filters(machine, problem, phases()))),
      writes_planes(has_contiguous_lines(problem.outputs.front().operand)) {
  const Operand& image = problem.inputs[*plain_input(*sources_of(problem).front())];
  reads_planes = image.dtype == DType::f32 && has_contiguous_lines(image);
  if (phases() > 1) {
    const auto abuts = [](const PlanarAxis& axis) {
      return axis.size == axis.phases && axis.dilation == 1 && axis.pad_before == axis.size - 1 &&
             axis.outputs == axis.pixels * axis.phases;
    };
    const Operand& filter = problem.inputs[*plain_input(problem.as<Conv>()->filter)];
    has_taps_as_filters = abuts(down) && abuts(across) && same_elements(filter, row_major(filter.shape));
  }

  // A transposition needs a vector's worth of channels.
  const int64_t lanes = machine.kernels->lanes(DType::f32);
  const int64_t fewest_groups =
      filters > block_filters
          ? 1
          : std::min(groups, std::max(reads_planes ? 1 : lanes / channels, writes_planes ? 1 : lanes / filters));
  const int64_t step_floats = channels * down.residues * across.residues + block_filters * phases();
  const int64_t run = std::max(task_floats / step_floats / std::max<int64_t>(fewest_groups, 1), shortest_planar_run);

  // A tile is a few halos long each way, so that it shares few of its pixels with the next.
  const int64_t fewest_lines = std::clamp<int64_t>(2 * down.halo, 1, down.steps);
  const int64_t widest = std::max({run / fewest_lines, 4 * across.halo, shortest_planar_run});
  tile.columns = across.steps <= 2 * widest ? across.steps : round_up(widest, shortest_planar_run / 2);
  pitch = tile.columns + across.halo - (tile.columns == across.steps ? shared_padding(across) : 0);
  tiles = {ceil_div(down.steps, std::max(ceil_div(run, pitch), fewest_lines)), ceil_div(across.steps, tile.columns)};
  if (images * groups * tiles.count() < 4 * threads) tiles.rows = std::min(round_up(tiles.rows, threads), down.steps);
  tile.rows = ceil_div(down.steps, tiles.rows);
  tiles.rows = ceil_div(down.steps, tile.rows);

  // An odd number of cache lines keeps the planes from falling on the same sets.
  plane = (ceil_div(run_of({tile.rows + down.halo, tile.columns + across.halo}), chunk) | 1) * chunk;
  const int64_t fitting = std::min(task_floats / (step_floats * plane), groups / threads);
  if (filters == block_filters) task_groups = std::max<int64_t>({fitting, fewest_groups, 1});
}

double planar_window_cycles(const Machine& machine, const Problem& problem, int threads) {
  // Measured on Zen 5.
  constexpr double task_cycles = 350;
  constexpr double strip_cycles = 25;
  constexpr double store_cycles = 2;
  constexpr double slowdown_with_two_transposes = 1.35;
  const PlanarTiling tiling{machine, problem, threads};
  const int64_t lanes = machine.kernels->lanes(DType::f32);
  const int64_t phases = tiling.phases();
  const int64_t granule = machine.kernels->panel_columns(DType::f32) / (tiling.filters > 2 ? 2 : 1);
  const double vectors = real(round_up(tiling.run_of(tiling.tile), granule) / lanes);
  const double outputs = real(tiling.tile.count() * phases);

  const bool is_linear = has_linear_epilogue(problem);
  double storing = is_linear ? 0 : outputs * element_cycles(machine, output_values(problem));
  if (!tiling.writes_planes) {
    const double together = real(tiling.task_groups * tiling.block_filters);
    storing += real(tiling.tile.rows * tiling.down.phases) * 100 / together +
               outputs * (together < 4 ? 1.2 : 8 / std::min(together, real(lanes)));
  }
  if (phases > 1) {
    const bool is_short = tiling.tile.columns < lanes && tiling.across.phases < 4;
    storing += real(tiling.tile.rows * tiling.down.phases) * (tiling.writes_planes ? 14 : 30) +
               outputs * (is_short ? 1.2 : 0.3);
  } else if (tiling.writes_planes && tiling.pitch > tiling.tile.columns && tiling.tile.rows > 1) {
    storing += real(tiling.tile.rows) * (1.5 + 2.5 * real(ceil_div(tiling.tile.columns, lanes)));
  }
  const double filter = vectors * (taps_cycles(machine, tiling) + real(phases) * store_cycles) + storing;
  const double group = real(tiling.channels) * band_cycles(tiling, lanes) + real(tiling.filters) * filter +
                       real(phases * ceil_div(tiling.filters, microtile_rows)) * strip_cycles;
  const bool overflows_l2 = tiling.band_floats() * size_of(DType::f32) > machine.l2_bytes * 3 / 4;
  const double task = (task_cycles + real(tiling.task_groups) * group) * (overflows_l2 ? 1.5 : 1) *
                      (tiling.reads_planes || tiling.writes_planes ? 1 : slowdown_with_two_transposes);
  // The last tile along an axis, and the last part of the groups, may be smaller.
  const double fullness = real(tiling.down.steps * tiling.across.steps * tiling.groups) /
                          real(tiling.tiles.count() * tiling.tile.count() * tiling.group_parts() * tiling.task_groups);
  const double rounds = real(ceil_div(tiling.tasks(), threads));
  return std::max(std::max(rounds * fullness, 1.0) * task, traffic_cycles(machine, cost_of(problem).bytes, threads));
}

}  // namespace baton::cpu

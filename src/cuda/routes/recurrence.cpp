// The family of kernels/recurrence.cu: how many blocks share the units, and how many rows of the batch each takes.
#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"

namespace baton::cuda {
namespace {

constexpr int recurrence_threads = 512;
constexpr int weight_vector_width = 4;
constexpr int least_team = 8;
constexpr int counter_pitch = 32;  ///< Each group's counter has a cache line to itself.

/// In place of a cluster's size: the blocks that share the units are as many as the GPU runs at once.
constexpr int whole_gpu = 0;

// Rough cycles of a step on an H200.
constexpr double step_cycles = 1200;
constexpr double cluster_barrier_cycles = 800;
constexpr double grid_barrier_cycles = 3500;
constexpr double shared_bytes_per_cycle = 128;
constexpr double l2_bytes_per_cycle = 32;  ///< For one multiprocessor.

struct RecurrenceTiling {
  /// `parallel_tiles` of the batch's rows run side by side. A cooperative launch takes any others in turn.
  RecurrenceTiling(const Gpu& gpu, const Problem& problem, int cluster, int rows, int64_t parallel_tiles)
      : cluster(std::max(cluster, 1)),
        is_cooperative(cluster == whole_gpu),
        rows(rows),
        row_tiles(ceil_div(problem.shape[3], rows)),
        parallel_tiles(parallel_tiles),
        groups(problem.shape[1] * parallel_tiles),
        gates(problem.as<Recurrence>()->weights.shape[1]),
        value_bytes(size_of(result_type(problem))) {
    const int64_t units = problem.shape[4];
    own_units = ceil_div(units, is_cooperative ? std::max<int64_t>(gpu.multiprocessors / groups, 1) : cluster);
    ranks = is_cooperative ? ceil_div(units, own_units) : cluster;
    const int64_t useful_team = std::min(recurrence_threads / own_units, ceil_div(units, weight_vector_width));
    team = static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp<int64_t>(useful_team, least_team, warp_size)));
    pitch = round_up(units, team * weight_vector_width);
    weight_bytes = gates * own_units * pitch * size_of(problem.as<Recurrence>()->weights.dtype());
    const int64_t values = rows * (((is_cooperative ? 1 : 2) * pitch) + ((gates + problem.shape[0]) * own_units));
    scratch_bytes = round_up(values, weight_vector_width) * value_bytes;
    is_in_shared_memory = scratch_bytes <= gpu.shared_bytes;
    keeps_weights = scratch_bytes + weight_bytes <= gpu.shared_bytes;
    if (keeps_weights) scratch_bytes += weight_bytes;
  }

  int64_t blocks() const { return groups * ranks; }

  bool can_run(const Gpu& gpu) const {
    if (is_cooperative) return is_in_shared_memory && blocks() <= gpu.multiprocessors;
    return cluster == 1 || (gpu.compiled_version >= least_cluster_version && is_in_shared_memory);
  }

  double seconds(const Gpu& gpu, int64_t steps) const {
    const auto state_bytes = static_cast<double>(rows * pitch * value_bytes);
    const double exchange = is_cooperative ? grid_barrier_cycles + (state_bytes / l2_bytes_per_cycle)
                            : cluster > 1  ? cluster_barrier_cycles
                                           : 0;
    const double cycles =
        step_cycles + exchange + (static_cast<double>(own_units) * state_bytes / shared_bytes_per_cycle * 2) +
        (static_cast<double>(weight_bytes) / (keeps_weights ? shared_bytes_per_cycle : l2_bytes_per_cycle));
    const int64_t waves = ceil_div(row_tiles, parallel_tiles) *
                          ceil_div(blocks(), std::max(gpu.multiprocessors / cluster * cluster, cluster));
    return ((is_cooperative ? 3 : 1) * kernel_latency) + (static_cast<double>(waves * steps) * cycles / gpu.clock_rate);
  }

  int cluster;
  bool is_cooperative;
  int rows;
  int64_t row_tiles;
  int64_t parallel_tiles;
  int64_t groups;  ///< Of blocks that share the units.
  int64_t gates;
  int64_t value_bytes;
  int64_t ranks = 0;  ///< The blocks in a group.
  int64_t own_units = 0;
  int team = 0;
  int64_t pitch = 0;
  int64_t weight_bytes = 0;
  int64_t scratch_bytes = 0;         ///< What a block keeps from step to step.
  bool is_in_shared_memory = false;  ///< Otherwise that is in the workspace.
  bool keeps_weights = false;
};

/// A cooperative launch runs as many tiles side by side as is predicted fastest.
RecurrenceTiling tiling_for(const Gpu& gpu, const Problem& problem, int cluster, int rows) {
  const int64_t row_tiles = ceil_div(problem.shape[3], rows);
  if (cluster != whole_gpu) return {gpu, problem, cluster, rows, row_tiles};
  RecurrenceTiling best{gpu, problem, cluster, rows, 1};
  for (int64_t tiles = 2; tiles <= std::min<int64_t>(row_tiles, gpu.multiprocessors); tiles *= 2) {
    const RecurrenceTiling other{gpu, problem, cluster, rows, tiles};
    if (other.can_run(gpu) && other.seconds(gpu, 1) < best.seconds(gpu, 1)) best = other;
  }
  return best;
}

/// Reserves the counters and the buffers at which the blocks of a cooperative launch meet, and zeroes them.
void add_exchange(KernelSequence& sequence, KernelWriter& kernel, const RecurrenceTiling& tiling) {
  const int64_t groups = tiling.is_cooperative ? tiling.groups : 0;
  const int64_t counter_bytes = groups * counter_pitch * size_of(DType::i32);
  const int64_t bytes = counter_bytes + (groups * 2 * tiling.rows * tiling.pitch * tiling.value_bytes);
  const Location counters = sequence.workspace.reserve(bytes);
  Location exchange = counters;
  exchange.offset += counter_bytes;
  kernel.setting("counter_pitch", counter_pitch);
  kernel.pointer("counters", DType::i32, counters);
  kernel.pointer("exchange", result_type(kernel.spec().problem), exchange);
  if (bytes == 0) return;
  const Operand words{row_major({bytes / size_of(DType::i32)}), DType::i32};
  const Problem zeroing{Map{}, words.shape, {}, {{Expr::constant(0, DType::i32), words}}};
  sequence.kernels.push_back(map_kernel(kernel.spec().with(zeroing, {counters})));
}

/// Defines `initial_state` and `new_state`, which take the state's number.
void write_states(KernelWriter& kernel, const Recurrence& recurrence) {
  ExprWriter cell{kernel, "Cell", {Recurrence::cell_shape(kernel.spec().problem.shape), {1, 1, 1, 1}}};
  Text initial_cases;
  Text new_cases;
  for (int state = 0; state < std::ssize(recurrence.cell); ++state) {
    write_source(kernel, {"Initial", state}, recurrence.initial[state], {1, 1, 1});
    cell.value({"state", state}, recurrence.cell[state]);
    initial_cases += kernel.text("state == {0} ? values_of<Initial{0}>(args, at)[0] : ", state);
    new_cases += kernel.text("state == {0} ? Cell::state{0}(args, at, inputs, results)[0] : ", state);
  }
  cell.finish();
  kernel.code(kernel.text(
      "inline auto initial_state(const Arguments& args, int state, Point at) {{ return {}0; }}\n"
      "auto new_state(const Arguments& args, int state, Point at, const Cell::Inputs& inputs, const auto& results) {{\n"
      "  return {}0;\n}}\n",
      initial_cases, new_cases));
}

KernelSequence recurrence_kernels(const RecurrenceTiling& tiling, const KernelSpec& spec) {
  const auto& recurrence = std::get<Recurrence>(spec.problem.kind);
  const Dims& shape = spec.problem.shape;
  const DType type = result_type(spec.problem);
  const int64_t scratch_values = tiling.scratch_bytes / tiling.value_bytes;
  KernelSequence sequence;
  KernelWriter kernel{spec, "recurrence"};
  kernel.type("Element", type);
  kernel.type("Weight", recurrence.weights.dtype());
  kernel.setting("threads", recurrence_threads);
  kernel.setting("team", tiling.team);
  kernel.setting("unrolled_vectors", tiling.rows > 2 ? 1 : 4 / tiling.rows);
  kernel.setting("is_cooperative", tiling.is_cooperative);
  kernel.setting("cluster", tiling.cluster);
  kernel.setting("rows_in_block", tiling.rows);
  kernel.setting("gates", recurrence.weights.shape[1]);
  kernel.setting("states", shape[0]);
  kernel.setting("is_in_shared_memory", tiling.is_in_shared_memory);
  kernel.setting("keeps_weights", tiling.keeps_weights);
  kernel.size("directions", shape[1]);
  kernel.size("forward_directions", recurrence.forward_directions);
  kernel.size("steps", shape[2]);
  kernel.size("batch", shape[3]);
  kernel.size("units", shape[4]);
  kernel.size("own_units", tiling.own_units);
  kernel.divisor("own_divisor", tiling.own_units);
  kernel.size("ranks", tiling.ranks);
  kernel.divisor("parallel_tiles", tiling.parallel_tiles);
  kernel.size("tile_pitch", tiling.parallel_tiles * tiling.rows);
  kernel.size("pitch", tiling.pitch);
  kernel.size("scratch_values", scratch_values);
  kernel.pointer("scratch", type,
                 sequence.workspace.reserve(tiling.is_in_shared_memory ? 0 : tiling.blocks() * tiling.scratch_bytes));
  kernel.reaches(tiling.is_in_shared_memory ? tiling.blocks() : tiling.blocks() * scratch_values);
  add_exchange(sequence, kernel, tiling);
  write_source(kernel, "Weights", recurrence.weights, {1, 1, 1, 1}, weight_vector_width);
  write_states(kernel, recurrence);
  ExprWriter outputs{kernel, "Outputs", {shape, {2, 1, 1, 1}}};
  outputs.all_outputs();
  outputs.finish();
  sequence.kernels.push_back(kernel.finish({.blocks = tiling.blocks(),
                                            .threads = recurrence_threads,
                                            .cluster = tiling.cluster,
                                            .shared_bytes = tiling.is_in_shared_memory ? tiling.scratch_bytes : 0,
                                            .is_cooperative = tiling.is_cooperative}));
  return sequence;
}

}  // namespace

void offer_recurrence(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  std::vector<Candidate> ranked;
  for (const int cluster : {1, 4, 8, whole_gpu}) {
    for (const int rows : {1, 2, 4, 8, 16}) {
      if (rows > 8 && (cluster != whole_gpu || result_type(problem) == DType::f64)) continue;
      const RecurrenceTiling tiling = tiling_for(gpu, problem, cluster, rows);
      if (!tiling.can_run(gpu)) continue;
      ranked.push_back(
          {.name = formatted("cuda.recurrence/{}x{}", tiling.is_cooperative ? "grid" : std::to_string(cluster), rows),
           .seconds = tiling.seconds(gpu, problem.shape[2]),
           .write = std::bind_front(recurrence_kernels, tiling)});
    }
  }
  candidates.add_best(std::move(ranked), 3);
}

}  // namespace baton::cuda

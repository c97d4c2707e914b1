// The family of kernels/recurrence.cu: how many blocks share the units, and how many rows of the batch each takes.
#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "cuda/routes/product.hpp"

namespace baton::cuda {
namespace {

constexpr int recurrence_threads = 512;
constexpr int weight_vector_width = 4;
constexpr int least_team = 8;

/// In place of a cluster's size: the blocks that share the units are as many as the GPU runs at once.
constexpr int whole_gpu = 0;

// On the tensor cores, a warp multiplies one square of rows by a few squares of columns.
constexpr int square = 16;
constexpr int64_t most_squares = 6;

// Rough cycles of a step on an H200.
constexpr double step_cycles = 1200;
constexpr double cluster_barrier_cycles = 800;
constexpr double exchange_cycles = 1500;
constexpr double shared_bytes_per_cycle = 128;
constexpr double l2_bytes_per_cycle = 32;  ///< For one multiprocessor.
constexpr double cycles_per_square = 4;    ///< For each 8 rows.
constexpr double cycles_per_cell = 1.5;
constexpr double cycles_per_remote_store = 0.25;
/// A cluster lies within one GPC, so some multiprocessors are left over.
constexpr double share_in_clusters = 0.9;

/// What a route's name says.
struct Grouping {
  int cluster;
  int rows;
  bool uses_tensor_cores;
  int grid_tiles = 0;  ///< The tiles of rows that a cooperative launch runs side by side. It takes any others in turn.

  static Grouping of_route(std::string_view name) {
    const int grid_tiles = number_after(name, "/grid", 0);
    return {grid_tiles > 0 ? whole_gpu : number_after(name, "/", 1), number_after(name, "x", 1), name.ends_with(",mma"),
            grid_tiles};
  }

  std::string name() const {
    return formatted("cuda.recurrence/{}{}x{}{}", cluster == whole_gpu ? "grid" : "", std::max(cluster, grid_tiles),
                     rows, uses_tensor_cores ? ",mma" : "");
  }
};

/// How a block's threads share a step's products. See kernels/recurrence_products.cuh.
struct ProductShares {
  int team = 0;
  int64_t column_tiles = 0;
  int64_t squares = 0;
  int64_t slices = 1;
  int64_t depth;  ///< The summed units, with their padding.
  int64_t pitch;  ///< Of the state's rows and the weights' columns.
  int64_t product_pitch;
};

ProductShares shares_of_teams(int64_t units, int64_t own_units, int64_t gates) {
  const int64_t useful = std::min(recurrence_threads / own_units, ceil_div(units, weight_vector_width));
  const auto team = static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp<int64_t>(useful, least_team, warp_size)));
  const int64_t depth = round_up(units, team * weight_vector_width);
  return {.team = team, .depth = depth, .pitch = depth, .product_pitch = gates * own_units};
}

/// The pitches spread a fragment's lines over the banks of shared memory.
ProductShares shares_of_warps(int64_t units, int64_t columns, int rows) {
  const int64_t column_tiles = ceil_div(columns, most_squares * square);
  const int64_t squares = ceil_div(columns, column_tiles * square);
  const int64_t idle_warps = recurrence_threads / warp_size / (column_tiles * ceil_div(rows, square));
  return {.column_tiles = column_tiles,
          .squares = squares,
          .slices = std::clamp<int64_t>(idle_warps, 1, ceil_div(units, 2 * square)),
          .depth = round_up(units, square),
          .pitch = round_up(units + (3 * square), 4 * square) - (3 * square),
          .product_pitch = (column_tiles * squares * square) + (square / 2)};
}

struct RecurrenceTiling {
  RecurrenceTiling(const Gpu& gpu, const Problem& problem, Grouping grouping)
      : cluster(std::max(grouping.cluster, 1)),
        is_cooperative(grouping.cluster == whole_gpu),
        uses_tensor_cores(grouping.uses_tensor_cores),
        rows(grouping.rows),
        used_rows(std::min<int64_t>(rows, problem.shape[3])),
        hidden_buffers(is_cooperative ? (uses_tensor_cores ? 0 : 1) : 2),
        row_tiles(ceil_div(problem.shape[3], rows)),
        parallel_tiles(is_cooperative ? grouping.grid_tiles : row_tiles),
        groups(problem.shape[1] * parallel_tiles),
        value_bytes(size_of(result_type(problem))) {
    const Source& weights = problem.as<Recurrence>()->weights;
    const int64_t gates = weights.shape[1];
    const int64_t units = problem.shape[4];
    own_units = ceil_div(units, is_cooperative ? std::max<int64_t>(gpu.multiprocessors / groups, 1) : cluster);
    ranks = is_cooperative ? ceil_div(units, own_units) : cluster;
    shares =
        uses_tensor_cores ? shares_of_warps(units, gates * own_units, rows) : shares_of_teams(units, own_units, gates);
    columns = gates * own_units;
    column_bytes = shares.pitch * size_of(weights.dtype());
    const int64_t row_values =
        (hidden_buffers * shares.pitch) + (shares.slices * shares.product_pitch) + (problem.shape[0] * own_units);
    scratch_bytes = round_up(rows * row_values, weight_vector_width) * value_bytes;
    is_in_shared_memory = scratch_bytes <= gpu.shared_bytes;
    kept_columns = std::clamp<int64_t>((gpu.shared_bytes - scratch_bytes) / column_bytes, 0, columns);
    if (kept_columns < columns) kept_columns -= kept_columns % (square / 2);  // A fragment lies in one memory.
    scratch_bytes += kept_columns * column_bytes;
  }

  int64_t blocks() const { return groups * ranks; }
  int64_t state_bytes() const { return rows * shares.pitch * value_bytes; }

  bool can_run(const Gpu& gpu) const {
    if (is_cooperative) return is_in_shared_memory && blocks() <= gpu.multiprocessors;
    return cluster == 1 || (gpu.compiled_version >= least_cluster_version && is_in_shared_memory);
  }

  double product_cycles() const {
    const double weights = (static_cast<double>(kept_columns * column_bytes) / shared_bytes_per_cycle) +
                           (static_cast<double>((columns - kept_columns) * column_bytes) / l2_bytes_per_cycle);
    if (!uses_tensor_cores)
      return weights + (static_cast<double>(2 * own_units * state_bytes()) / shared_bytes_per_cycle);
    const int64_t squares = ceil_div(rows, 8) * shares.column_tiles * shares.squares * shares.depth / square;
    const int64_t slice_bytes = shares.slices * rows * shares.product_pitch * value_bytes;
    return (ceil_div(rows, square) * weights) + (static_cast<double>(squares) * cycles_per_square) +
           (static_cast<double>(2 * slice_bytes) / shared_bytes_per_cycle);
  }

  double sharing_cycles() const {
    const int64_t received = used_rows * shares.pitch * value_bytes * std::max<int64_t>(shares.column_tiles, 1);
    if (is_cooperative) return exchange_cycles + (static_cast<double>(received) / l2_bytes_per_cycle);
    const auto stores = static_cast<double>(used_rows * own_units * cluster);
    return cluster > 1 ? cluster_barrier_cycles + (stores * cycles_per_remote_store) : 0;
  }

  double seconds(const Gpu& gpu, int64_t steps) const {
    const double cycles = step_cycles + sharing_cycles() + product_cycles() +
                          (static_cast<double>(used_rows * own_units) * cycles_per_cell);
    const auto at_once = static_cast<int64_t>(gpu.multiprocessors * (cluster > 1 ? share_in_clusters : 1) / cluster);
    const int64_t waves =
        ceil_div(row_tiles, parallel_tiles) * ceil_div(blocks() / cluster, std::max<int64_t>(at_once, 1));
    return ((is_cooperative ? 3 : 1) * kernel_latency) + (static_cast<double>(waves * steps) * cycles / gpu.clock_rate);
  }

  int cluster;
  bool is_cooperative;
  bool uses_tensor_cores;
  int rows;
  int64_t used_rows;
  int hidden_buffers;  ///< A block's own copies of state 0.
  int64_t row_tiles;
  int64_t parallel_tiles;
  int64_t groups;  ///< Of blocks that share the units.
  int64_t value_bytes;
  int64_t ranks = 0;  ///< The blocks in a group.
  int64_t own_units = 0;
  ProductShares shares{};
  int64_t columns = 0;  ///< Of weights: one for each gate of each own unit.
  int64_t kept_columns = 0;
  int64_t column_bytes = 0;
  int64_t scratch_bytes = 0;         ///< What a block keeps from step to step.
  bool is_in_shared_memory = false;  ///< Otherwise that is in the workspace.
};

bool suits_weights(const Gpu& gpu, const Problem& problem, Grouping grouping) {
  const DType dtype = problem.as<Recurrence>()->weights.dtype();
  if (grouping.uses_tensor_cores) return is_16_bit(dtype) && !why_not_on_this_gpu(gpu, dtype);
  return grouping.rows <= (grouping.cluster == whole_gpu && dtype != DType::f64 ? 16 : 8);
}

std::vector<Grouping> groupings_for(int64_t batch) {
  std::vector<Grouping> all;
  for (const int rows : {1, 2, 4, 8, 16, 32, 64}) {
    for (const bool uses_tensor_cores : {false, true}) {
      for (const int cluster : {1, 2, 4, 8}) all.push_back({cluster, rows, uses_tensor_cores});
      for (const int tiles : {1, 2, 3, 4, 6, 8, 12, 16, 32}) {
        if (tiles <= ceil_div(batch, rows)) all.push_back({whole_gpu, rows, uses_tensor_cores, tiles});
      }
    }
    if (rows >= batch) break;
  }
  return all;
}

void write_shares(KernelWriter& kernel, const RecurrenceTiling& tiling) {
  const ProductShares& shares = tiling.shares;
  kernel.flag("BATON_TENSOR_CORES", tiling.uses_tensor_cores);
  kernel.setting("slices", shares.slices);
  kernel.fixed_size("depth", shares.depth);
  kernel.fixed_size("pitch", shares.pitch);
  kernel.fixed_size("product_pitch", shares.product_pitch);
  if (tiling.uses_tensor_cores) {
    write_warp_mma(kernel);
    kernel.type("Accumulator", DType::f32);
    kernel.setting("squares", shares.squares);
    kernel.fixed_size("column_tiles", shares.column_tiles);
    kernel.fixed_size("slice_depth", round_up(ceil_div(shares.depth, shares.slices), square));
  } else {
    kernel.setting("team", shares.team);
    kernel.setting("unrolled_vectors", tiling.rows > 2 ? 1 : 4 / tiling.rows);
  }
}

/// Reserves the buffers through which the blocks of a cooperative launch pass the state, and zeroes them.
void add_exchange(KernelSequence& sequence, KernelWriter& kernel, const RecurrenceTiling& tiling) {
  const int64_t bytes = tiling.is_cooperative ? tiling.groups * 2 * tiling.state_bytes() : 0;
  const Location exchange = sequence.workspace.reserve(bytes);
  kernel.pointer("exchange", result_type(kernel.spec().problem), exchange);
  kernel.reaches(bytes);
  if (bytes == 0) return;
  const Operand words{row_major({bytes / size_of(DType::i32)}), DType::i32};
  const Problem zeroing{Map{}, words.shape, {}, {{Expr::constant(0, DType::i32), words}}};
  sequence.kernels.push_back(map_kernel(kernel.spec().with(zeroing, {exchange})));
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
  kernel.setting("hidden_buffers", tiling.hidden_buffers);
  kernel.setting("is_cooperative", tiling.is_cooperative);
  kernel.setting("cluster", tiling.cluster);
  kernel.setting("rows_in_block", tiling.rows);
  kernel.setting("gates", recurrence.weights.shape[1]);
  kernel.setting("states", shape[0]);
  kernel.setting("is_in_shared_memory", tiling.is_in_shared_memory);
  kernel.fixed_size("kept_columns", tiling.kept_columns);
  kernel.size("directions", shape[1]);
  kernel.size("forward_directions", recurrence.forward_directions);
  kernel.size("steps", shape[2]);
  kernel.size("batch", shape[3]);
  kernel.fixed_size("units", shape[4]);
  kernel.fixed_size("own_units", tiling.own_units);
  kernel.fixed_size("ranks", tiling.ranks);
  kernel.divisor("parallel_tiles", tiling.parallel_tiles);
  kernel.size("tile_pitch", tiling.parallel_tiles * tiling.rows);
  kernel.size("scratch_values", scratch_values);
  kernel.pointer("scratch", type,
                 sequence.workspace.reserve(tiling.is_in_shared_memory ? 0 : tiling.blocks() * tiling.scratch_bytes));
  kernel.reaches(tiling.is_in_shared_memory ? tiling.blocks() : tiling.blocks() * scratch_values);
  write_shares(kernel, tiling);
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
  const bool is_named = !candidates.wanted.empty();
  for (const Grouping grouping :
       is_named ? std::vector{Grouping::of_route(candidates.wanted)} : groupings_for(problem.shape[3])) {
    if (!suits_weights(gpu, problem, grouping)) continue;
    const RecurrenceTiling tiling{gpu, problem, grouping};
    if (!tiling.can_run(gpu)) continue;
    ranked.push_back({.name = grouping.name(),
                      .seconds = tiling.seconds(gpu, problem.shape[2]),
                      .tensor_cores = grouping.uses_tensor_cores,
                      .write = std::bind_front(recurrence_kernels, tiling)});
  }
  candidates.add_best(std::move(ranked), 3);
}

}  // namespace baton::cuda

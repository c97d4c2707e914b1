#include "cpu/routes/map.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/routes/loaded_axes.hpp"
#include "cpu/runtime.hpp"
#include "problem/cost.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton::cpu {
namespace {

/// Columns in a tile that transposes, so that both sides move whole cache lines.
constexpr int64_t transposing_width = 32;

/// The same where the output's rows evict each other from the caches, so that each needs a longer run.
constexpr int64_t aliasing_transposing_width = 128;

/// Columns in a tile that gathers, which leaves it enough rows to repay the set-up of each vector's permutation.
constexpr int64_t gathering_width = 128;

constexpr int64_t least_transposed_elements = 24;

/// The work between two tiles stalls a copy's stream of stores, so a plain copy has large ones.
constexpr int64_t streamed_tile_elements = 32 << 10;

constexpr int64_t deep_tile_elements = 8 << 10;

constexpr double map_launch_cycles = 250;

/// The axis other than `excluded` along which the operand's elements lie closest, if it varies along any.
int closest_axis(const Layout& operand, int excluded = Plane::none) {
  int closest = Plane::none;
  for (int axis = operand.rank() - 1; axis >= 0; --axis) {
    if (axis == excluded || operand.shape[axis] == 1 || operand.strides[axis] == 0) continue;
    if (closest == Plane::none || std::abs(operand.strides[axis]) < std::abs(operand.strides[closest])) closest = axis;
  }
  return closest;
}

/// The output's next closest axis, unless the two span so little that a tile would be mostly overhead.
int row_axis_for(const Operand& output, int column_axis) {
  constexpr int64_t smallest_tile = 512;
  int best = closest_axis(output, column_axis);
  if (best == Plane::none) return best;
  const Dims order = memory_order(output);
  for (int place = order.size() - 1; place >= 0 && output.shape[best] * output.shape[column_axis] < smallest_tile;
       --place) {
    const auto axis = static_cast<int>(order[place]);
    if (axis != column_axis && output.shape[axis] >= 4 * output.shape[best]) best = axis;
  }
  return best;
}

/// The axis along which some input is contiguous while it is strided along the columns.
std::optional<int> crossing_axis(const Problem& problem, const Listing& listing, int column_axis) {
  for (const Instruction& instruction : listing.instructions) {
    if (!uses_input(instruction.op)) continue;
    const Layout input{problem.shape, strides_of(problem, listing, instruction)};
    const int closest = closest_axis(input);
    if (input.strides[column_axis] != 0 && closest != Plane::none && closest != column_axis) return closest;
  }
  return std::nullopt;
}

/// Whether a load computes an index from the position along `axis`, as those of a concatenation along it do.
bool computes_indices_along(const Problem& problem, const Listing& listing, int axis) {
  const std::vector<Varies> varies = variation_of(problem, listing, {.column_axis = axis}, Variation::uniform);
  const auto is_computed = [&](int index) {
    return varies[index].across && listing.instructions[index].op != Op::index;
  };
  return std::ranges::any_of(listing.instructions, [&](const Instruction& node) {
    return node.op == Op::load && std::ranges::any_of(node.arguments, is_computed);
  });
}

/// The axis for a tile's columns. Where parts are interleaved, as in a channel shuffle, that is not the innermost one:
/// a strided store costs less than loads of a few elements each.
int column_axis_for(const Problem& problem, const Listing& listing) {
  constexpr int64_t most_interleaved = 4;
  const Operand& output = problem.outputs.front().operand;
  const int innermost = std::max(closest_axis(output), 0);
  const int next = closest_axis(output, innermost);
  const bool interleaves = output.shape[innermost] <= most_interleaved && next != Plane::none &&
                           output.shape[next] >= chunk && computes_indices_along(problem, listing, innermost);
  return interleaves ? next : innermost;
}

/// Whether the position along the axis only moves a plain read, or loads that take it as it is and stay in range.
/// Those must be loads of whole rows: a row's index or weight that comes from a table is looked up once for a tile.
bool only_moves_sources(const Problem& problem, const Listing& listing, Plane plane, int axis) {
  if (listing.instructions.size() == 1) return listing.instructions.front().op == Op::read;
  const std::vector<Varies> varies = variation_of(problem, listing, plane, Variation::uniform);
  for (std::size_t number = 0; number < varies.size(); ++number) {
    const Instruction& node = listing.instructions[number];
    if (node.op == Op::read && problem.inputs[node.slot].strides[axis] != 0) return false;
    for (int place = 0; place < node.arguments.size(); ++place) {
      const Instruction& argument = listing.instructions[node.arguments[place]];
      if (argument.op != Op::index || argument.slot != axis) continue;
      const bool stays_inside = node.op == Op::load && problem.inputs[node.slot].shape[place] >= problem.shape[axis];
      if (!stays_inside || !varies[number].across) return false;
    }
  }
  return true;
}

int depth_axis_for(const Problem& problem, const Listing& listing, Plane plane) {
  for (int axis = problem.shape.size() - 1; axis >= 0; --axis) {
    if (axis == plane.row_axis || axis == plane.column_axis || problem.shape[axis] == 1) continue;
    return only_moves_sources(problem, listing, plane, axis) ? axis : Plane::none;
  }
  return Plane::none;
}

}  // namespace

TileLauncher::TileLauncher(ExprProgram program, const Tiling& tiling, int rank, ThreadBudget budget)
    : program_(std::move(program)), tiling_(tiling), corner_(Dims::filled(rank, 0)), threads_(budget) {}

void TileLauncher::add_tables(const Machine& machine, const AxisTables& hoisted) {
  input_count_ = static_cast<int>(hoisted.axes.front().tables.inputs.size());
  output_count_ = static_cast<int>(hoisted.map.outputs.size());
  for (const auto& [axis, tables] : hoisted.axes) {
    const Plane plane{.column_axis = axis};
    ExprProgram program{*machine.kernels, tables, {.plane = plane, .outputs = all_outputs(tables)}};
    const Tiling tiling{tables.shape, plane, program.capacity(), program.capacity()};
    table_makers_.push_back({std::make_shared<TileLauncher>(std::move(program), tiling, corner_.size(), ThreadBudget{}),
                             static_cast<int>(tables.outputs.size())});
    for (const Output& table : tables.outputs) {
      table_offsets_.push_back(table_bytes_);
      table_bytes_ += round_up(tables.shape[axis] * size_of(table.operand.dtype), cache_line);
    }
  }
}

void TileLauncher::run(const Arguments& arguments) const {
  table_makers_.empty() ? run_tiles(arguments) : run_with_tables(arguments);
}

[[gnu::noinline]] void TileLauncher::run_with_tables(const Arguments& arguments) const {
  alignas(cache_line) std::array<std::byte, 16 << 10> on_stack;
  const std::unique_ptr<Memory> on_heap = table_bytes_ > on_stack.size() ? allocate_memory(table_bytes_) : nullptr;
  const Address memory{on_heap ? on_heap->host() : on_stack.data()};

  // The operands are the inputs, then the tables, then the outputs. A maker's outputs come straight after the inputs.
  std::array<Address, max_operands + 1 + AxisTables::max_tables> operands;
  std::copy_n(arguments.operands.begin(), input_count_, operands.begin());
  const Arguments extended{operands, arguments.scalars};
  const auto put_tables = [&](std::span<const int64_t> offsets) {
    return std::ranges::transform(offsets, operands.begin() + input_count_,
                                  [&](int64_t offset) { return memory + offset; })
        .out;
  };
  std::span<const int64_t> offsets = table_offsets_;
  for (const TableMaker& maker : table_makers_) {
    put_tables(offsets.first(maker.tables));
    maker.map->run_tiles(extended);
    offsets = offsets.subspan(maker.tables);
  }
  std::copy_n(arguments.operands.begin() + input_count_, output_count_, put_tables(table_offsets_));
  run_tiles(extended);
}

void TileLauncher::run_tiles(const Arguments& arguments) const {
  parallel_region(threads_, tiling_.count(), [&](TaskRange& tiles) {
    Evaluator evaluator{program_, arguments};
    Dims origin = corner_;
    for (const int64_t tile : tiles) {
      const Extent extent = tiling_.locate(tile, origin);
      evaluator.run(origin, extent, {}, tiling_.depth_at(origin));
    }
  });
}

std::vector<int> all_outputs(const Problem& problem) {
  std::vector<int> outputs(problem.outputs.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  return outputs;
}

std::shared_ptr<const TileLauncher> make_map(const Machine& machine, const Problem& given, int threads) {
  const Problem problem = with_loaded_axes_merged(given);
  const Listing listing = flatten(output_values(problem));
  const int column_axis = column_axis_for(problem, listing);
  Operand output = problem.outputs.front().operand;
  if (const int innermost = closest_axis(output); innermost > column_axis) output.shape[innermost] = 1;
  std::optional<int> crossing = crossing_axis(problem, listing, column_axis);
  // A tile of two very short axes would be mostly overhead.
  if (crossing && problem.shape[*crossing] * problem.shape[column_axis] < least_transposed_elements) crossing.reset();
  Plane plane{crossing.value_or(row_axis_for(output, column_axis)), column_axis};
  // A tile's rows should be long, even if the store must then transpose.
  if (crossing && problem.shape[column_axis] < std::min(chunk / 2, problem.shape[*crossing]))
    plane = {column_axis, *crossing};
  plane.depth_axis = depth_axis_for(problem, listing, plane);
  const std::optional<AxisTables> hoisted = hoist_axis_tables(*machine.kernels, problem, plane);
  ExprProgram program{
      *machine.kernels, hoisted ? hoisted->map : problem, {.plane = plane, .outputs = all_outputs(problem)}};
  const bool streams = program.is_bufferless() && !program.gathers() && !crossing;
  const int64_t capacity = streams ? streamed_tile_elements : program.capacity();
  // A row that is only a little wider is left whole, since its remainder would make a tile of its own.
  const bool is_narrowed = program.gathers() && problem.shape[plane.column_axis] >= 2 * gathering_width;
  int64_t widest = is_narrowed ? gathering_width : capacity;
  if (crossing) {
    const bool has_aliasing = output.strides[plane.row_axis] * size_of(output.dtype) % aliasing_pitch_bytes == 0;
    widest = std::max(has_aliasing ? aliasing_transposing_width : transposing_width,
                      capacity / problem.shape[plane.row_axis] / chunk * chunk);
  }
  Tiling tiling{problem.shape, plane, capacity, widest};
  if (program.takes_depth() && plane.depth_axis != Plane::none) {
    // What passes over a tile more than once needs it to stay in the cache.
    const bool has_one_pass = streams || problem.outputs.front().value.op() == Op::load;
    const int64_t elements = has_one_pass ? streamed_tile_elements : deep_tile_elements;
    tiling.deepen(std::max<int64_t>(std::min(elements / tiling.tile().count(), tiling.count() / (4 * threads)), 1));
  }
  const auto launcher =
      std::make_shared<TileLauncher>(std::move(program), tiling, problem.shape.size(), machine.budget(threads));
  if (hoisted) launcher->add_tables(machine, *hoisted);
  return launcher;
}

void offer_map(const OfferContext& context) {
  const Problem& problem = *context.problem;
  const double work =
      static_cast<double>(element_count(problem.shape)) * element_cycles(context.machine, output_values(problem));
  const double bytes = cost_of(problem).bytes;
  context.add(
      "cpu.map", "",
      [&](int threads) {
        return map_launch_cycles + std::max(work / threads, traffic_cycles(context.machine, bytes, threads));
      },
      [](const Machine& machine, const Problem& map, int threads) {
        return Prepared{make_map(machine, map, threads)};
      });
}

Staging::Staging(const Machine& machine, const std::vector<Operand>& inputs, const Source& source,
                 const Operand& target, int threads)
    : input_count_(static_cast<int>(inputs.size())) {
  if (element_count(source.shape) == 0) return;
  map_ = make_map(machine, simplify({Map{}, source.shape, inputs, {{source.value, target}}}), threads);
}

void Staging::run(const Arguments& arguments, std::byte* target) const {
  if (!map_) return;
  std::array<Address, max_operands> operands;
  std::copy_n(arguments.operands.begin(), input_count_, operands.begin());
  operands[input_count_] = {target};
  map_->run({std::span{operands}.first(input_count_ + 1), arguments.scalars});
}

double staging_cycles(const Machine& machine, const Source& source, int threads) {
  const auto elements = static_cast<double>(element_count(source.shape));
  return map_launch_cycles + fork_join_cycles(threads) +
         elements * element_cycles(machine, {&source.value, 1}) / threads +
         traffic_cycles(machine, 2 * elements * held_size(source.dtype()), threads);
}

}  // namespace baton::cpu

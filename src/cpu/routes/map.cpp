#include "cpu/routes/map.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/routes/loaded_axes.hpp"
#include "cpu/routes/map_tiles.hpp"
#include "cpu/runtime.hpp"
#include "problem/cost.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton::cpu {
namespace {

constexpr double map_launch_cycles = 250;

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
  const TileForm form = tile_form_for(*machine.kernels, problem);
  const Plane plane = form.plane;
  const std::optional<AxisTables> hoisted = hoist_axis_tables(*machine.kernels, problem, plane);
  // Where rows are not whole chunks, a value for each column must be copied into every row of a tile.
  const int64_t columns = problem.shape[plane.column_axis];
  const bool has_ragged_rows = columns % chunk != 0 && columns < 8 * chunk;
  // A long Expr's values would only fit in L1 with tiles so small that each operation is mostly overhead. More room
  // comes from the heap, which a small Map would not repay.
  const int64_t live_bytes =
      std::max(ExprProgram::Options{}.live_bytes, std::min(4 * element_count(problem.shape), machine.l2_bytes / 8));
  ExprProgram program{*machine.kernels,
                      hoisted ? hoisted->map : problem,
                      {.plane = plane,
                       .outputs = all_outputs(problem),
                       .keeps_fixed_values = has_ragged_rows,
                       .live_bytes = live_bytes}};
  const Tiling tiling = tiling_for(problem, form, program, threads);
  const auto launcher =
      std::make_shared<TileLauncher>(std::move(program), tiling, problem.shape.size(), machine.budget(threads));
  if (hoisted) launcher->add_tables(machine, *hoisted);
  return launcher;
}

void offer_map(const OfferContext& context) {
  const Problem& problem = *context.problem;
  const double work = real(element_count(problem.shape)) * element_cycles(context.machine, output_values(problem));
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

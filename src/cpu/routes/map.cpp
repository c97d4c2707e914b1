#include "cpu/routes/map.hpp"

#include <algorithm>
#include <numeric>

#include "problem/cost.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton::cpu {
namespace {

/// Columns in a tile that transposes, so that both sides move whole cache lines.
constexpr int64_t transposing_width = 32;

constexpr double map_launch_cycles = 250;

/// The axis other than `excluded` along which the operand's elements lie closest, if it varies along any.
int closest_axis(const Operand& operand, int excluded = Plane::none) {
  int closest = Plane::none;
  for (int axis = operand.rank() - 1; axis >= 0; --axis) {
    if (axis == excluded || operand.shape[axis] == 1 || operand.strides[axis] == 0) continue;
    if (closest == Plane::none || std::abs(operand.strides[axis]) < std::abs(operand.strides[closest])) closest = axis;
  }
  return closest;
}

/// The axis along which some input is contiguous while it is strided along the columns.
std::optional<int> crossing_axis(const Problem& problem, int column_axis) {
  for (const Instruction& instruction : flatten(output_values(problem)).instructions) {
    if (instruction.op != Op::read) continue;
    const Operand& input = problem.inputs[instruction.slot];
    const int closest = closest_axis(input);
    if (input.strides[column_axis] != 0 && closest != Plane::none && closest != column_axis) return closest;
  }
  return std::nullopt;
}

}  // namespace

TileLauncher::TileLauncher(ExprProgram program, const Tiling& tiling, int rank, ThreadBudget budget)
    : program_(std::move(program)), tiling_(tiling), corner_(Dims::filled(rank, 0)), threads_(budget) {}

void TileLauncher::run(const Arguments& arguments) const {
  parallel_region(threads_, tiling_.count(), [&](TaskRange& tiles) {
    Evaluator evaluator{program_, arguments};
    Dims origin = corner_;
    for (const int64_t tile : tiles) evaluator.run(origin, tiling_.locate(tile, origin));
  });
}

std::vector<int> all_outputs(const Problem& problem) {
  std::vector<int> outputs(problem.outputs.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  return outputs;
}

std::shared_ptr<const TileLauncher> make_map(const Machine& machine, const Problem& problem, int threads) {
  const Operand& output = problem.outputs.front().operand;
  const int column_axis = std::max(closest_axis(output), 0);
  const std::optional<int> crossing = crossing_axis(problem, column_axis);
  Plane plane{crossing.value_or(closest_axis(output, column_axis)), column_axis};
  // A tile's rows should be long, even if the store must then transpose.
  if (crossing && problem.shape[column_axis] < std::min(chunk / 2, problem.shape[*crossing]))
    plane = {column_axis, *crossing};
  ExprProgram program{*machine.kernels, problem, {.plane = plane, .outputs = all_outputs(problem)}};
  const int64_t capacity = program.capacity();
  const int64_t widest =
      crossing ? std::max(transposing_width, capacity / problem.shape[plane.row_axis] / chunk * chunk) : capacity;
  return std::make_shared<TileLauncher>(std::move(program), Tiling{problem.shape, plane, capacity, widest},
                                        problem.shape.size(), machine.budget(threads));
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

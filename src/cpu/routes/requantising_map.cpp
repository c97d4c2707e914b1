// A Map that quantises, dequantises or adds quantised tensors, run whole by a Requantiser.
#include <algorithm>

#include "cpu/routes/expr_uses.hpp"
#include "cpu/routes/requantiser.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

constexpr int64_t requantising_task_columns = 256;
constexpr int64_t requantising_task_elements = 48 * requantising_task_columns;

/// The kernel goes down a column of vectors, so a Map of one axis is cut into rows of one vector and is read in order.
constexpr int64_t cut_columns = 16;

/// The Map as a matrix. One that had a single axis may have a short last row, which its elements don't fill.
Problem as_rows(const Problem& problem) {
  if (problem.shape.size() > 1) return outputs_as_matrices(problem);
  Problem map = problem;
  const int64_t columns = std::min<int64_t>(problem.shape[0], cut_columns);
  map.shape = {ceil_div(problem.shape[0], columns), columns};
  const auto cut = [&](Operand& operand) {
    operand = viewed(operand, {map.shape, {operand.strides[0] * columns, operand.strides[0]}});
  };
  std::ranges::for_each(map.inputs, cut);
  cut(map.outputs.front().operand);
  return map;
}

std::optional<Requantiser> whole_requantiser(const Kernels& kernels, Problem map) {
  const std::vector<Expr> nodes = share_nodes(map);
  for (const Expr& node : nodes) {
    if (node.op() != Op::read || map.inputs[node.slot()].strides.back() != 1) continue;
    Requantiser requantiser{kernels, map, nodes, node, {}};
    if (requantiser.stores_output()) return requantiser;
  }
  return std::nullopt;
}

class RequantisingMapLauncher final : public Launcher {
 public:
  RequantisingMapLauncher(Requantiser requantiser, const Dims& shape, int64_t elements, ThreadBudget threads)
      : requantiser_(std::move(requantiser)), columns_(shape.back()), elements_(elements), threads_(threads) {
    rows_ = shape.size() == 2 ? elements / columns_ : shape[shape.size() - 2];
    matrices_ = element_count(shape.slice(0, shape.size() - 2));
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const int64_t task_columns = std::min(columns_, requantising_task_columns);
    const int64_t task_rows = requantising_task_elements / round_up(task_columns, cut_columns);
    const int64_t across = ceil_div(columns_, task_columns);
    const int64_t down = ceil_div(rows_, task_rows);
    parallel_for(threads_, matrices_ * down * across, [&](int64_t task) {
      const int64_t row = task / across % down * task_rows;
      const int64_t column = task % across * task_columns;
      requantiser_.run(arguments, task / across / down * rows_ + row, column,
                       {std::min(task_rows, rows_ - row), std::min(task_columns, columns_ - column)});
    });
    if (const int64_t rest = elements_ % columns_; rest > 0) requantiser_.run(arguments, rows_, 0, {1, rest});
  }

 private:
  Requantiser requantiser_;
  int64_t columns_;
  int64_t rows_;
  int64_t matrices_;
  int64_t elements_;
  ThreadBudget threads_;
};

}  // namespace

void offer_requantising_map(const OfferContext& context) {
  const Problem& problem = *context.problem;
  const Expr& value = problem.outputs.front().value;
  const auto holds_bytes = [](const Operand& operand) {
    return operand.dtype == DType::u8 || operand.dtype == DType::i8;
  };
  const bool has_codes =
      holds_bytes(problem.outputs.front().operand) || std::ranges::any_of(problem.inputs, holds_bytes);
  if (!has_codes || problem.outputs.size() > 1 || !is_pointwise(value) || !contains(value, Op::cast)) return;
  const Problem map = as_rows(problem);
  const std::optional<Requantiser> requantiser = whole_requantiser(*context.machine.kernels, map);
  if (!requantiser) return;

  // A vector that is partly filled takes several times as long as a whole one.
  const int64_t lanes = context.machine.kernels->lanes(DType::f32);
  const int64_t columns = map.shape.back() + (map.shape.back() % lanes == 0 ? 0 : 4 * lanes);
  const double work = real(element_count(map.shape) / map.shape.back() * columns) * requantiser->cycles_per_element();
  const double bytes = cost_of(problem).bytes;
  context.add(
      "cpu.requantise", "",
      [&](int threads) { return 150 + std::max(work / threads, traffic_cycles(context.machine, bytes, threads)); },
      [requantiser = *requantiser, shape = map.shape](const Machine& machine, const Problem& whole, int threads) {
        return Prepared{std::make_shared<RequantisingMapLauncher>(requantiser, shape, element_count(whole.shape),
                                                                  machine.budget(threads))};
      });
}

}  // namespace baton::cpu

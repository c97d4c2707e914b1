#include "problem/cost.hpp"

#include <algorithm>
#include <cmath>

#include "problem/chain.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

double count_of(const Dims& shape) { return static_cast<double>(element_count(shape)); }

double bytes_of(const Operand& operand) {
  double bytes = size_of(operand.dtype);
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] != 0 || operand.shape[axis] == 0) bytes *= static_cast<double>(operand.shape[axis]);
  }
  return bytes;
}

/// A load reads one element per index, so a gather is charged for what it picks and not for the whole table.
double bytes_read(const Problem& problem) {
  double indices = count_of(problem.shape);
  for (const Source* source : sources_of(problem)) indices = std::max(indices, count_of(source->shape));
  if (const auto* attention = problem.as<Attention>()) indices = std::max(indices, count_of(attention->score_shape()));
  std::vector<double> taken(problem.inputs.size());
  for (const Instruction& instruction : flatten(all_values(problem)).instructions) {
    if (uses_input(instruction.op))
      taken[instruction.slot] += indices * size_of(problem.inputs[instruction.slot].dtype);
  }
  double bytes = 0;
  for (std::size_t slot = 0; slot < taken.size(); ++slot)
    bytes += std::min(taken[slot], bytes_of(problem.inputs[slot]));
  return bytes;
}

}  // namespace

double function_count(std::span<const Expr> values) {
  const auto is_function = [](const Instruction& instruction) { return !instruction.arguments.empty(); };
  return static_cast<double>(std::ranges::count_if(flatten(values).instructions, is_function));
}

ProductSize product_size(const Problem& problem) {
  const Dims& shape = problem.shape;
  if (const auto* conv = problem.as<Conv>()) {
    return {conv->groups, element_count(shape.slice(0, 3)), shape.back() / conv->groups,
            element_count(conv->filter.shape.slice(1, 4))};
  }
  const int batch_rank = shape.size() - 2;
  return {element_count(shape.slice(0, batch_rank)), shape[batch_rank], shape.back(),
          std::get<Matmul>(problem.kind).a.shape.back()};
}

Cost cost_of(const Problem& problem) {
  if (const auto* chain = problem.as<Chain>()) {
    Cost cost = cost_of(leader_of(problem));
    const Cost later = cost_of(follower_of(problem));
    cost.bytes += later.bytes - (2 * bytes_of(chain->link.operand));
    cost.scalar_operations += later.scalar_operations;
    cost.product_operations += later.product_operations;
    return cost;
  }
  Cost cost{.bytes = bytes_read(problem)};
  for (const Output& output : problem.outputs) cost.bytes += bytes_of(output.operand);

  const double elements = count_of(problem.shape);
  cost.scalar_operations = count_of(problem.outputs.front().operand.shape) * function_count(output_values(problem));
  for (const Source* source : sources_of(problem)) {
    cost.scalar_operations += count_of(source->shape) * function_count({&source->value, 1});
  }
  if (const auto* reduce = problem.as<Reduce>()) {
    for (const Reduction& reduction : reduce->reductions) {
      cost.scalar_operations += elements * (1 + function_count({&reduction.value, 1}));
    }
  } else if (const auto* pool = problem.as<Pool>()) {
    cost.scalar_operations += elements * static_cast<double>(pool->window.size[0] * pool->window.size[1]);
  } else if (const auto* attention = problem.as<Attention>()) {
    constexpr double softmax_functions = 5;
    const double scores = count_of(attention->score_shape());
    cost.scalar_operations += scores * (softmax_functions + function_count({&attention->score, 1}));
    cost.product_operations = 2 * scores * static_cast<double>(attention->query.shape.back() + problem.shape.back());
  } else if (problem.as<PrefixScan>() != nullptr) {
    cost.scalar_operations += elements;
  } else if (const auto* sort = problem.as<Sort>()) {
    cost.scalar_operations += count_of(sort->keys.shape) * std::log2(static_cast<double>(problem.shape.back() + 1));
  } else if (const auto* scatter = problem.as<Scatter>()) {
    cost.scalar_operations += count_of(scatter->updates.shape);
  } else if (const auto* recurrence = problem.as<Recurrence>()) {
    const double cells = count_of(Recurrence::cell_shape(problem.shape));
    cost.scalar_operations += cells * function_count(recurrence->cell);
    cost.product_operations = 2 * cells * static_cast<double>(recurrence->weights.shape[1] * problem.shape.back());
  } else if (problem.as<Map>() == nullptr) {
    cost.product_operations = 2 * elements * static_cast<double>(product_size(problem).k);
  }
  return cost;
}

}  // namespace baton

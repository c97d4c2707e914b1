#include "problem/reference/reference.hpp"

#include <algorithm>
#include <cmath>

#include "problem/chain.hpp"
#include "problem/reference/cores.hpp"

namespace baton::reference {
namespace {

struct Inputs {
  std::span<const Operand> operands;
  std::span<const std::byte* const> data;
  std::span<const Scalar> scalars;
  std::span<const Number> link;  ///< A Chain's intermediate values, read as input number `data.size()`.

  Number at(int input, const Dims& index) const {
    const Operand& operand = operands[input];
    if (input == std::ssize(data)) return link[offset_of(index, operand.strides)];
    return load_number(operand.dtype, data[input] + offset_of(index, operand.strides) * size_of(operand.dtype));
  }
};

/// Evaluates one Expr, an instruction at a time.
class Evaluator {
 public:
  Evaluator(const Expr& value, const Inputs& inputs)
      : code_(flatten({&value, 1}).instructions), inputs_(inputs), values_(code_.size()) {}

  Number at(const Dims& index, std::span<const Number> results) {
    for (std::size_t i = 0; i < code_.size(); ++i) values_[i] = step(code_[i], index, results);
    return values_.back();
  }

 private:
  Number step(const Instruction& instruction, const Dims& index, std::span<const Number> results) const {
    const std::span<const int> arguments = instruction.arguments;
    switch (instruction.op) {
      case Op::constant: return number_of(instruction.value, instruction.dtype);
      case Op::scalar: return number_of(inputs_.scalars[instruction.slot], instruction.dtype);
      case Op::index: return Number::of_integer(index[instruction.slot]);
      case Op::read: return inputs_.at(instruction.slot, index);
      case Op::load: return guarded_load(instruction);
      case Op::result: return results[instruction.slot];
      case Op::cast: return convert(values_[arguments[0]], code_[arguments[0]].dtype, instruction.dtype);
      case Op::select: return choose(values_[arguments[0]], values_[arguments[1]], values_[arguments[2]]);
      default:
        return compute(instruction.op, compute_type(code_[arguments[0]].dtype), values_[arguments.front()],
                       values_[arguments.back()]);
    }
  }

  Number guarded_load(const Instruction& instruction) const {
    const Dims& shape = inputs_.operands[instruction.slot].shape;
    Dims index = shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      index[axis] = values_[instruction.arguments[axis]].integer;
      if (index[axis] < 0 || index[axis] >= shape[axis]) return {};
    }
    return inputs_.at(instruction.slot, index);
  }

  std::vector<Instruction> code_;
  const Inputs& inputs_;
  Numbers values_;
};

/// `value` at each index of `shape`. `results` holds `width` core results for each `run` consecutive indices.
Numbers tabulate(const Expr& value, const Dims& shape, const Inputs& inputs, std::span<const Number> results = {},
                 int64_t width = 0, int64_t run = 1) {
  Evaluator evaluator{value, inputs};
  Numbers values(element_count(shape));
  Dims index = Dims::filled(shape.size(), 0);
  for (int64_t position = 0; position < std::ssize(values); ++position, next_index(index, shape)) {
    values[position] = evaluator.at(index, results.subspan(position / run * width, width));
  }
  return values;
}

/// For each row, the result of each reduction.
Numbers reduce_rows(const Problem& problem, const Reduce& reduce, const Inputs& inputs) {
  const int64_t rows = element_count(problem.shape.slice(0, problem.shape.size() - reduce.axes));
  const int64_t run = reduce.row_length(problem.shape);
  const int64_t width = std::ssize(reduce.reductions);
  Numbers results(rows * width);
  for (int64_t pass = 0; pass < width; ++pass) {
    const auto& [how, value] = reduce.reductions[pass];
    const Numbers values = tabulate(value, problem.shape, inputs, results, width, run);
    for (int64_t row = 0; row < rows; ++row) {
      results[row * width + pass] =
          combine(how, compute_type(value.dtype()), std::span{values}.subspan(row * run, run));
    }
  }
  return results;
}

void turn_into_weights(std::span<Number> scores, const Attention& attention) {
  const DType dtype = attention.value.dtype();
  const DType type = compute_type(dtype);
  const Number top = combine(Combine::max, type, scores);
  const bool is_masked = std::isinf(top.real) && top.real < 0;
  if ((attention.zeroes_masked_rows && is_masked) || (attention.zeroes_nan_rows && !std::isfinite(top.real))) {
    std::ranges::fill(scores, Number{});
    return;
  }
  for (Number& score : scores) {
    const Number shifted = compute(Op::subtract, type, score, top);
    score = compute(Op::exp, type, shifted, shifted);
  }
  const Number total = combine(Combine::sum, type, scores);
  for (Number& score : scores) {
    score = compute(Op::divide, type, score, total);
    score.error += (unit_roundoff(dtype) * score.real) + smallest_step(dtype);
  }
}

Numbers attend(const Problem& problem, const Inputs& inputs, std::vector<Numbers> sources) {
  const auto& attention = std::get<Attention>(problem.kind);
  Problem product = problem;
  product.kind = Matmul{attention.query, attention.key};
  product.shape = attention.score_shape();
  Numbers& weights = sources[1] = tabulate(attention.score, product.shape, inputs, evaluate_core(product, sources), 1);
  for (std::size_t first = 0; first < weights.size(); first += product.shape.back())
    turn_into_weights(std::span{weights}.subspan(first, product.shape.back()), attention);
  product.kind = Matmul{{Expr::constant(0, attention.value.dtype()), product.shape}, attention.value};
  product.shape = problem.shape;
  return evaluate_core(product, std::span{sources}.subspan(1));
}

/// The states of one direction and one row of the batch after every step, written into `result`.
void recur_row(const Problem& problem, const Inputs& inputs, std::span<const Numbers> sources, Dims index,
               Numbers& result) {
  const auto& recurrence = std::get<Recurrence>(problem.kind);
  const int64_t direction = index[0];
  const int64_t steps = problem.shape[2];
  const int64_t units = problem.shape[4];
  const int64_t gates = recurrence.weights.shape[1];
  const Layout layout = row_major(problem.shape);

  const Expr factor = Expr::constant(0, result_type(problem));
  const Problem product{
      Matmul{{factor, {gates * units, units}}, {factor, {units, 1}}}, {gates * units, 1}, {}, {{factor}}};
  const auto weights = sources[0].begin() + (direction * gates * units * units);
  std::array operands{Numbers(weights, weights + (gates * units * units)), Numbers{}};
  std::vector<Numbers> states;
  for (const Numbers& initial : sources.subspan(1)) {
    const auto row = initial.begin() + (((direction * problem.shape[3]) + index[2]) * units);
    states.emplace_back(row, row + units);
  }
  std::vector<Evaluator> cell;
  cell.reserve(recurrence.cell.size());
  for (const Expr& value : recurrence.cell) cell.emplace_back(value, inputs);

  for (int64_t step = 0; step < steps; ++step) {
    index[1] = direction < recurrence.forward_directions ? step : steps - 1 - step;
    operands[1] = states[0];
    const Numbers products = evaluate_core(product, operands);
    for (index[3] = 0; index[3] < units; ++index[3]) {
      Numbers known;
      for (int64_t gate = 0; gate < gates; ++gate) known.push_back(products[(gate * units) + index[3]]);
      for (const Numbers& state : states) known.push_back(state[index[3]]);
      for (int64_t state = 0; state < std::ssize(states); ++state) {
        states[state][index[3]] = cell[state].at(index, known);
        result[offset_of({state, index[0], index[1], index[2], index[3]}, layout.strides)] = states[state][index[3]];
      }
    }
  }
}

/// Result 0 of a core that has sources.
Numbers core_results(const Problem& problem, const Inputs& inputs) {
  std::vector<Numbers> sources;
  for (const Source* source : sources_of(problem)) sources.push_back(tabulate(source->value, source->shape, inputs));
  if (problem.as<Attention>() != nullptr) return attend(problem, inputs, std::move(sources));
  if (problem.as<Recurrence>() == nullptr) return evaluate_core(problem, sources);
  Numbers result(element_count(problem.shape));
  for (int64_t direction = 0; direction < problem.shape[1]; ++direction) {
    for (int64_t row = 0; row < problem.shape[3]; ++row)
      recur_row(problem, inputs, sources, {direction, 0, row, 0}, result);
  }
  return result;
}

std::vector<Numbers> outputs_of(const Problem& problem, const Inputs& inputs) {
  const auto* reduce = problem.as<Reduce>();

  Numbers results;
  int64_t width = 0;
  if (reduce != nullptr) {
    results = reduce_rows(problem, *reduce, inputs);
    width = std::ssize(reduce->reductions);
  } else if (problem.as<Map>() == nullptr) {
    results = core_results(problem, inputs);
    width = 1;
  }

  std::vector<Numbers> outputs;
  for (const Output& output : problem.outputs) {
    const Dims& shape = output.operand.shape;
    outputs.push_back(
        tabulate(output.value, shape, inputs, results, width, reduce != nullptr ? reduce->row_length(shape) : 1));
  }
  return outputs;
}

}  // namespace

std::vector<Numbers> evaluate(const Problem& problem, std::span<const std::byte* const> data,
                              std::span<const Scalar> scalars) {
  if (element_count(problem.outputs.front().operand.shape) == 0) return std::vector<Numbers>(problem.outputs.size());
  const Inputs inputs{problem.inputs, data, scalars};
  if (problem.as<Chain>() == nullptr) return outputs_of(problem, inputs);

  Problem leader = leader_of(problem);
  Output& stored = leader.outputs.front();
  stored.value = cast(stored.value, stored.operand.dtype);
  const Numbers link = outputs_of(leader, inputs).front();
  const Problem follower = follower_of(problem);
  std::vector<Numbers> outputs = outputs_of(follower, {follower.inputs, data, scalars, link});
  outputs.resize(problem.outputs.size(), link);  // A prologue's link may be kept.
  return outputs;
}

void store(const Numbers& values, const Operand& operand, std::byte* data) {
  Dims index = Dims::filled(operand.rank(), 0);
  for (const Number& value : values) {
    std::byte* element = data + offset_of(index, operand.strides) * size_of(operand.dtype);
    is_floating(operand.dtype) ? store_real(operand.dtype, element, value.real)
                               : store_integer(operand.dtype, element, value.integer);
    next_index(index, operand.shape);
  }
}

double tolerance(const Number& expected, DType dtype) {
  return expected.error + 2 * unit_roundoff(dtype) * std::abs(expected.real) + smallest_step(dtype);
}

bool agrees(const Number& expected, DType dtype, const std::byte* element) {
  const Number actual = load_number(dtype, element);
  if (!is_floating(dtype)) {
    const int64_t exact = wrap_to(dtype, expected.integer);
    const bool is_near = expected.error > 0 && std::abs(actual.real - static_cast<double>(exact)) <= expected.error;
    return actual.integer == exact || is_near;
  }
  if (std::isfinite(actual.real) && std::isfinite(expected.real)) {
    return std::abs(actual.real - expected.real) <= tolerance(expected, dtype);
  }
  // An infinity is correct if either end of the error interval overflows to it.
  for (const double end : {expected.real - expected.error, expected.real + expected.error}) {
    const double rounded = round_to(dtype, std::isfinite(expected.real) ? end : expected.real);
    if (rounded == actual.real || (std::isnan(rounded) && std::isnan(actual.real))) return true;
  }
  return false;
}

}  // namespace baton::reference

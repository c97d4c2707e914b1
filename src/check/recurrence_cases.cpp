#include "check/cases.hpp"
#include "core/text.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/recurrent.hpp"

namespace baton::cases {
namespace {

using lower::Recurrent;

Expr sigmoid_of(const Expr& x) { return function_named("sigmoid").build({&x, 1}); }

/// `shape` is [directions, steps, batch, units].
Case recurrence_case(std::string_view label, Recurrent layer, DType dtype, const Dims& shape,
                     bool has_constant_weights = true) {
  const int64_t directions = shape[0];
  const int64_t units = shape[3];
  layer.activations = {sigmoid_of, expr::tanh, expr::tanh};
  std::vector<Operand> operands{dense(dtype, {directions, layer.gate_count(), units, units})};
  operands[0].constant = has_constant_weights;
  operands.insert(operands.end(), layer.state_count(), dense(dtype, {directions, shape[2], units}));
  operands.insert(operands.end(), layer.gate_count(), {dense_in_order(shape, {1, 2, 0, 3}), dtype});
  const int parameters = layer.has_peepholes ? 3 : (layer.cell == Recurrent::Cell::gru ? 1 : 0);
  operands.insert(operands.end(), parameters, dense(dtype, {directions, 1, 1, units}));
  if (layer.has_lengths) operands.push_back(dense(DType::i32, {shape[2], 1}));

  // With larger weights, the reference's error bound would grow at each step until anything passed.
  Case made = of(label, layer, operands);
  const int lengths = layer.has_lengths ? static_cast<int>(operands.size()) - 1 : -1;
  made.data = [=](int input, int64_t position) -> std::optional<double> {
    if (input == 0) return static_cast<double>((position * position % 211) - 105) / 50.0 / static_cast<double>(units);
    return input == lengths ? std::optional<double>{(position / units % shape[2]) % (shape[1] + 1)} : std::nullopt;
  };
  return made;
}

}  // namespace

void add_recurrence_cases(std::vector<Case>& all) {
  using enum Recurrent::Cell;
  using enum DType;
  all.push_back(recurrence_case("LSTM in both directions", {.cell = lstm}, f32, {2, 5, 1, 70}));
  all.push_back(recurrence_case("LSTM with everything",
                                {.cell = lstm, .clip = 0.9, .has_peepholes = true, .has_lengths = true}, f32,
                                {2, 3, 7, 16}, false));
  all.push_back(recurrence_case("LSTM of 256 units", {.cell = lstm}, f32, {1, 3, 2, 256}));
  all.push_back(recurrence_case("LSTM too large for a cluster", {.cell = lstm}, f32, {2, 3, 3, 420}));
  all.push_back(recurrence_case("LSTM of many rows", {.cell = lstm}, f16, {1, 3, 37, 600}));
  all.push_back(recurrence_case("LSTM of a few rows", {.cell = lstm}, bf16, {2, 6, 3, 501}));
  all.push_back(recurrence_case("GRU of many rows", {.cell = gru}, bf16, {2, 3, 300, 42}));
  all.push_back(recurrence_case("GRU backward", {.cell = gru, .forward_directions = 0}, f16, {1, 4, 53, 9}));
  all.push_back(recurrence_case("GRU in half steps", {.cell = gru_in_half_steps}, f32, {1, 6, 2, 33}));
  all.push_back(with_epilogue(recurrence_case("RNN of one unit", {.cell = elman}, f64, {2, 4, 3, 1}), "relu", true));
}

}  // namespace baton::cases

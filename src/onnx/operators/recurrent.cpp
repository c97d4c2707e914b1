// RNN, GRU and LSTM. One product takes the inputs of all steps and directions to the gates, and one Recurrence then
// runs the loop. The outputs are views of its result.
#include <algorithm>
#include <cctype>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/functions.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/product.hpp"
#include "problem/lower/recurrent.hpp"

namespace baton::onnx {
namespace {

using lower::Recurrent;

/// ONNX's numbers for the inputs.
enum RecurrentInput : std::uint8_t {
  sequence,
  input_weights,
  state_weights,
  biases,
  lengths,
  initial_hidden,
  initial_cell,
  peepholes
};

struct RecurrentActivation {
  std::string_view name;
  Expr (*build)(const Expr& x, double alpha, double beta);
  std::optional<double> alpha;  ///< The default, if it takes one.
  std::optional<double> beta;
};

Expr unary(std::string_view function, const Expr& x) { return function_named(function).build({&x, 1}); }

constexpr auto recurrent_activations = std::to_array<RecurrentActivation>({
    {"sigmoid", [](const Expr& x, double, double) { return unary("sigmoid", x); }},
    {"tanh", [](const Expr& x, double, double) { return expr::tanh(x); }},
    {"relu", [](const Expr& x, double, double) { return unary("relu", x); }},
    {"softplus", [](const Expr& x, double, double) { return unary("softplus", x); }},
    {"softsign", [](const Expr& x, double, double) { return x / (expr::abs(x) + 1); }},
    {"leakyrelu", [](const Expr& x, double a, double) { return select(expr::less(x, 0), x * a, x); }, 0.01},
    {"thresholdedrelu", [](const Expr& x, double a, double) { return select(expr::less(a, x), x, expr::zero_like(x)); },
     1},
    {"elu", [](const Expr& x, double a, double) { return select(expr::less(x, 0), expr::expm1(x) * a, x); }, 1},
    {"affine", [](const Expr& x, double a, double b) { return (x * a) + b; }, 1, 0},
    {"scaledtanh", [](const Expr& x, double a, double b) { return expr::tanh(x * b) * a; }, 1, 1},
    {"hardsigmoid", [](const Expr& x, double a, double b) { return expr::minimum(expr::maximum((x * a) + b, 0), 1); },
     0.2, 0.5},
});

/// An entry of that table, with the node's values for it.
struct ChosenActivation {
  const RecurrentActivation* entry;
  double alpha;
  double beta;

  Expr operator()(const Expr& x) const { return entry->build(x, alpha, beta); }
  bool operator==(const ChosenActivation&) const = default;
};

/// Those of each direction in turn. Only the functions that take an alpha or a beta use one from the node's lists.
std::vector<ChosenActivation> activations_of(const Call& call, const std::vector<std::string>& defaults,
                                             int directions) {
  const auto given = call.node().attributes.find("activations");
  std::vector<std::string> names;
  for (int i = 0; i < directions; ++i) names.insert(names.end(), defaults.begin(), defaults.end());
  if (given != call.node().attributes.end()) {
    // RNN's own default lists two, even for one direction.
    const std::vector<std::string>& texts = given->second.texts;
    if (texts.size() != names.size() && texts.size() != 2 * defaults.size())
      fail("it lists {} activations, but needs {}", texts.size(), names.size());
    std::copy_n(texts.begin(), names.size(), names.begin());
  }
  std::array lists{call.reals("activation_alpha"), call.reals("activation_beta")};
  const auto take = [](std::vector<double>& list, std::optional<double> otherwise) {
    if (!otherwise || list.empty()) return otherwise.value_or(0);
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  std::vector<ChosenActivation> chosen;
  for (const std::string& name : names) {
    const auto* const entry = std::ranges::find_if(recurrent_activations, [&](const RecurrentActivation& known) {
      return std::ranges::equal(name, known.name, {}, [](unsigned char letter) { return std::tolower(letter); });
    });
    if (entry == recurrent_activations.end()) fail<Unsupported>("the activation {}", in_quotes(name));
    chosen.push_back({entry, take(lists[0], entry->alpha), take(lists[1], entry->beta)});
  }
  return chosen;
}

class RecurrentImporter {
 public:
  RecurrentImporter(const Call& call, Recurrent::Cell cell, const std::vector<std::string>& default_activations)
      : call_(call), is_batch_first_(call.flag("layout")), dtype_(call.input(sequence).dtype) {
    const int direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
    directions_ = direction == 2 ? 2 : 1;
    layer_ = {.cell = cell,
              .clip = call.has("clip") ? std::optional{call.real("clip", 0)} : std::nullopt,
              .forward_directions = direction == 1 ? 0 : 1,
              .couples_gates = call.flag("input_forget"),
              .has_peepholes = cell == Recurrent::Cell::lstm && call.has_input(peepholes),
              .has_lengths = call.has_input(lengths)};
    activations_ = activations_of(call, default_activations, directions_);

    const Value& x = call.input(sequence);
    const Value& weights = call.input(state_weights);
    if (x.rank() != 3 || weights.rank() != 3)
      fail("X is {} and R is {}, but each must have three axes", x.shape, weights.shape);
    require_floating("rnn", dtype_);
    steps_ = x.shape[is_batch_first_ ? 1 : 0];
    batch_ = x.shape[is_batch_first_ ? 0 : 1];
    units_ = call.has("hidden_size") ? SymInt{call.integer("hidden_size")} : weights.shape[2];
  }

  Values outputs() const {
    Values operands{call_.reshape(checked(state_weights, {directions_, gate_units(), units_}),
                                  {directions_, layer_.gate_count(), units_, units_})};
    for (int state = 0; state < layer_.state_count(); ++state) operands.push_back(initial(state));
    add_cell_operands(operands);
    const Value states = run_directions(operands);

    const Value hidden = without_padding(call_.select(states, 0, 0));
    Values all{call_.cast(call_.permute(hidden, is_batch_first_ ? Dims{2, 1, 0, 3} : Dims{1, 0, 2, 3}), dtype_)};
    for (int state = 0; state < (layer_.cell == Recurrent::Cell::lstm ? 2 : 1); ++state) {
      const Value last = without_empty_rows(last_of(call_.select(states, 0, state), operands[1 + state]));
      all.push_back(call_.cast(is_batch_first_ ? call_.permute(last, {1, 0, 2}) : last, dtype_));
    }
    return all;
  }

 private:
  SymInt gate_units() const { return units_ * layer_.gate_count(); }
  bool has_half_steps() const { return layer_.cell == Recurrent::Cell::gru_in_half_steps; }

  const Value& checked(RecurrentInput index, const SymDims& shape) const {
    const Value& value = call_.input(index);
    if (value.shape != shape) fail("input {} is {}, but must be {}", int{index}, value.shape, shape);
    if (index == lengths ? !is_integer(value.dtype) : value.dtype != dtype_)
      fail<InvalidType>("input {} is {}, but X is {}", int{index}, value.dtype, dtype_);
    return value;
  }

  Value zeros(const SymDims& shape) const { return call_.broadcast(call_.number(0, dtype_), shape); }

  Value initial(int state) const {
    const RecurrentInput index = state == 1 && layer_.cell == Recurrent::Cell::lstm ? initial_cell : initial_hidden;
    if (!call_.has_input(index)) return zeros({directions_, batch_, units_});
    if (is_batch_first_) return call_.permute(checked(index, {batch_, directions_, units_}), {1, 0, 2});
    return checked(index, {directions_, batch_, units_});
  }

  /// Part `number` of [directions, parts * units], as the cell reads it.
  Value unit_parameter(const Value& parts, int number) const {
    return call_.reshape(call_.slice(parts, 1, units_ * number, units_ * (number + 1)), {directions_, 1, 1, units_});
  }

  /// The sum of the two biases, less what a GRU's reset gate must scale.
  Value input_bias(const Value& both) const {
    Value of_state = call_.slice(both, 1, gate_units(), gate_units() * 2);
    if (layer_.cell == Recurrent::Cell::gru)
      of_state = call_.concat({call_.slice(of_state, 1, 0, units_ * 2), zeros({directions_, units_})}, 1);
    return call_.reshape(call_.map("add", {call_.slice(both, 1, 0, gate_units()), of_state}),
                         {gate_units() * directions_});
  }

  void add_cell_operands(Values& operands) const {
    const Value& x = call_.input(sequence);
    const SymDims bias_shape{directions_, gate_units() * 2};
    const Value both = call_.has_input(biases) ? checked(biases, bias_shape) : zeros(bias_shape);
    const Value weights = call_.reshape(checked(input_weights, {directions_, gate_units(), x.shape[2]}),
                                        {gate_units() * directions_, x.shape[2]});
    Value product = call_.apply("matmul", lower::Product{}, {x, call_.permute(weights, {1, 0})});
    if (call_.has_input(biases)) product = call_.map("add", {product, input_bias(both)});

    product = call_.reshape(product, {x.shape[0], x.shape[1], directions_, layer_.gate_count(), units_});
    product = call_.permute(product, is_batch_first_ ? Dims{3, 2, 1, 0, 4} : Dims{3, 2, 0, 1, 4});
    if (has_half_steps()) {
      const Value twice = call_.broadcast(call_.unsqueeze(product, 3), {3, directions_, steps_, 2, batch_, units_});
      product = call_.reshape(twice, {3, directions_, steps_ * 2, batch_, units_});
    }
    for (int gate = 0; gate < layer_.gate_count(); ++gate) operands.push_back(call_.select(product, 0, gate));
    if (layer_.cell == Recurrent::Cell::gru) operands.push_back(unit_parameter(both, 5));
    for (int gate = 0; gate < 3 && layer_.has_peepholes; ++gate)
      operands.push_back(unit_parameter(checked(peepholes, {directions_, units_ * 3}), gate));
  }

  Value row_lengths() const { return call_.unsqueeze(checked(lengths, {batch_}), 1); }

  /// The range check takes a negative index to count from the end, so such a length is moved out of range.
  Value without_negative_lengths() const {
    return call_.formula("lengths", {row_lengths(), call_.size_scalar(steps_)}, DType::i64,
                         [](Exprs x) { return select(expr::less(x[0], 0), x[0] - x[1] - 1, x[0]); });
  }

  /// Both directions share a step if their cells are the same.
  Value run_directions(const Values& operands) const {
    const std::size_t count = activations_.size() / directions_;
    const std::span<const ChosenActivation> all = activations_;
    const int together = !has_half_steps() && std::ranges::equal(all.first(count), all.last(count)) ? directions_ : 1;
    Values results;
    for (int first = 0; first < directions_; first += together) {
      Recurrent layer = layer_;
      layer.activations.assign(all.begin() + (first * count), all.begin() + ((first + 1) * count));
      layer.forward_directions -= first;
      Values own;
      for (const Value& operand : operands) own.push_back(call_.slice(operand, 0, first, first + together));
      if (layer.has_lengths) own.push_back(without_negative_lengths());
      Value states = call_.apply("rnn", layer, own);
      if (has_half_steps()) {
        states = call_.reshape(call_.slice(states, 0, 0, 1), {1, 1, steps_, 2, batch_, units_});
        states = call_.select(states, 3, layer.forward_directions);
      }
      results.push_back(states);
    }
    return call_.concat(results, 1);
  }

  Value last_of(const Value& states, const Value& initial) const {
    if (steps_ == 0) return initial;
    Values ends;
    for (int direction = 0; direction < directions_; ++direction) {
      const SymInt step = direction < layer_.forward_directions ? steps_ - 1 : SymInt{0};
      ends.push_back(call_.select(call_.slice(states, 0, direction, direction + 1), 1, step));
    }
    return call_.concat(ends, 0);
  }

  Value without_padding(const Value& hidden) const {
    if (!layer_.has_lengths) return hidden;
    const Value is_active = call_.map("less", {call_.indices_along(hidden.shape, 1), row_lengths()});
    return call_.map("where", {is_active, hidden, SymScalar{0.0}});
  }

  /// A row of length 0 ends with states of 0, as in ONNX Runtime.
  Value without_empty_rows(const Value& last) const {
    if (!layer_.has_lengths) return last;
    return call_.map("where", {call_.map("less", {SymScalar{0}, row_lengths()}), last, SymScalar{0.0}});
  }

  const Call& call_;
  bool is_batch_first_;
  DType dtype_;
  int directions_;
  Recurrent layer_;
  std::vector<ChosenActivation> activations_;
  SymInt steps_;
  SymInt batch_;
  SymInt units_;
};

Values import_rnn(const Call& call) { return RecurrentImporter{call, Recurrent::Cell::elman, {"Tanh"}}.outputs(); }

Values import_gru(const Call& call) {
  const auto cell = call.flag("linear_before_reset") ? Recurrent::Cell::gru : Recurrent::Cell::gru_in_half_steps;
  return RecurrentImporter{call, cell, {"Sigmoid", "Tanh"}}.outputs();
}

Values import_lstm(const Call& call) {
  return RecurrentImporter{call, Recurrent::Cell::lstm, {"Sigmoid", "Tanh", "Tanh"}}.outputs();
}

/// The weights are [directions, inputs, gates * units], with a scale and a zero point for each direction or column.
/// They are dequantised once, and the activations stay in f32.
Values import_quantised_lstm(const Call& call) {
  constexpr std::size_t first_scale = 8;
  Values inputs;
  for (std::size_t i = 0; i < first_scale; ++i) inputs.push_back(call.optional_input(i));
  for (const std::size_t index : {input_weights, state_weights}) {
    const Value& codes = call.input(index);
    if (codes.rank() != 3) fail("input {} is {}, but must have three axes", index, codes.shape);
    const auto for_columns = [&](std::size_t parameter) {
      return call.reshape(call.input(first_scale + (2 * (index - input_weights)) + parameter), {codes.shape[0], -1, 1});
    };
    inputs[index] = call.formula("dequantize", {call.permute(codes, {0, 2, 1}), for_columns(0), for_columns(1)},
                                 DType::f32, [](Exprs x) { return (x[0] - x[2]) * x[1]; });
  }
  return import_lstm(call.with_inputs(inputs));
}

#define BATON_COMMON_ATTRIBUTES \
  "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size"

constexpr auto recurrent_table = std::to_array<Operator>({
    {"GRU", BATON_COMMON_ATTRIBUTES " layout linear_before_reset", import_gru},
    {"LSTM", BATON_COMMON_ATTRIBUTES " input_forget layout", import_lstm},
    {"RNN", BATON_COMMON_ATTRIBUTES " layout", import_rnn},
    {"com.microsoft.DynamicQuantizeLSTM", BATON_COMMON_ATTRIBUTES " input_forget", import_quantised_lstm},
});

#undef BATON_COMMON_ATTRIBUTES

}  // namespace

std::span<const Operator> recurrent_operators() { return recurrent_table; }

}  // namespace baton::onnx

// The fused operators that ONNX Runtime's optimiser writes. Each is taken apart, and Baton's own passes fuse it again.
#include <algorithm>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/product.hpp"

namespace baton::onnx {
namespace {

Values biased_activation(const Call& call, std::string_view function) {
  const Value& x = call.input(0);
  if (!call.has_input(1)) return {call.map(function, {x})};
  const Value sum = call.map("add", {call.widen(x), call.broadcast(call.widen(call.input(1)), x.shape)});
  return {call.cast(call.map(function, {sum}), x.dtype)};
}

/// Applies the operator that the attribute `activation` names. `parameters` are the values of that operator's own
/// attributes, in the order of the table.
Value fused_activation(const Call& call, const Value& x, std::span<const double> parameters) {
  if (!call.has("activation")) return x;
  struct Activation {
    std::string_view name;
    std::vector<std::string> attributes;
  };
  static const std::vector<Activation> activations{{"Clip", {"min", "max"}},
                                                   {"Elu", {"alpha"}},
                                                   {"HardSigmoid", {"alpha", "beta"}},
                                                   {"HardSwish"},
                                                   {"LeakyRelu", {"alpha"}},
                                                   {"Relu"},
                                                   {"Sigmoid"},
                                                   {"Softplus"},
                                                   {"Softsign"},
                                                   {"Tanh"},
                                                   {"ThresholdedRelu", {"alpha"}}};
  const std::string_view name = call.text("activation", "");
  const auto found = std::ranges::find(activations, name, &Activation::name);
  if (found == activations.end()) fail<Unsupported>("activation = {}", in_quotes(name));
  if (parameters.size() < found->attributes.size())
    fail("activation {} needs {} parameters, but has {}", name, found->attributes.size(), parameters.size());
  Node node{.op_type = std::string{name}, .inputs = {"x"}};
  for (std::size_t i = 0; i < found->attributes.size(); ++i)
    node.attributes[found->attributes[i]].reals = {parameters[i]};
  return find_operator(name)->import(call.with_node(node, {x})).front();
}

Values fused_conv(const Call& call) {
  Value result = import_as("Conv", call, {call.input(0), call.input(1), call.optional_input(2)});
  if (call.has_input(3)) result = call.map("add", {result, call.broadcast(call.input(3), result.shape)});
  return {fused_activation(call, result, call.reals("activation_params"))};
}

Values fused_gemm(const Call& call) {
  std::vector<double> parameters = call.reals("activation_alpha");
  if (!parameters.empty() && call.has("activation_beta")) parameters.push_back(call.real("activation_beta", 0));
  return {fused_activation(call, import_as("Gemm", call, {call.input(0), call.input(1), call.optional_input(2)}),
                           parameters)};
}

/// `transBatch` means that the operand is stored as [rows, batch..., columns].
Values fused_matmul(const Call& call) {
  const auto operand = [&](std::size_t index, std::string_view attribute) {
    const Value& given = call.input(index);
    if (!call.flag(attribute)) return given;
    if (given.rank() < 3) fail("{} needs a batch axis, but the input is {}", attribute, given.shape);
    Dims order = trailing_axes(1, given);
    order.insert(order.size() - 1, 0);
    return call.permute(given, order);
  };
  require_floating("matmul", call.input(0).dtype);
  const lower::Product op{.transpose_a = call.flag("transA"), .transpose_b = call.flag("transB"), .has_alpha = true};
  return {call.apply("matmul", op, {operand(0, "transBatchA"), operand(1, "transBatchB")}, {call.real("alpha", 1)})};
}

/// A layer norm over the last axis, with the weight in input `first` and an optional bias after it.
Value last_axis_norm(const Call& call, const Value& x, std::size_t first) {
  Values operands{x, call.input(first)};
  if (call.has_input(first + 1)) operands.push_back(call.input(first + 1));
  const lower::Normalize op{.has_weight = true, .has_bias = call.has_input(first + 1)};
  return call.apply("layer_norm", op, operands, {call.real("epsilon", 1e-12)});
}

/// The input of a norm with a skip connection. `bias` is the number of an optional input.
Value skip_sum(const Call& call, std::size_t bias) {
  const Value& input = call.input(0);
  const Value biased =
      call.has_input(bias) ? call.map("add", {input, call.broadcast(call.input(bias), input.shape)}) : input;
  return call.map("add", {biased, call.broadcast(call.input(1), input.shape)});
}

/// Its second and third outputs, the mean and the inverse deviation, are only for training.
Values skip_layer_norm(const Call& call) {
  const Value sum = skip_sum(call, 4);
  return {last_axis_norm(call, sum, 2), {}, {}, sum};
}

Values skip_rms_norm(const Call& call) {
  const Value sum = skip_sum(call, 3);
  const lower::Normalize op{1, false, true, false};
  return {call.apply("rms_norm", op, {sum, call.input(2)}, {call.real("epsilon", 1e-12)}), {}, {}, sum};
}

/// BERT's input layer. Its outputs are the normalised embeddings, each row's count of unmasked tokens, and the
/// embeddings before the norm.
Values embed_layer_norm(const Call& call) {
  const Value& tokens = call.input(0);
  if (tokens.rank() != 2) fail("input_ids is {}, but must be [batch, length]", tokens.shape);
  Value sum = call.gather(call.input(2), tokens, 0);
  const auto add = [&](const Value& rows) { sum = call.map("add", {sum, call.broadcast(rows, sum.shape)}); };
  const Value& positions = call.input(3);
  if (call.has_input(8)) {
    add(call.gather(positions, call.input(8), 0));
  } else {
    if (positions.rank() != 2 || positions.shape[0] < tokens.shape[1])
      fail("there are {} tokens in a row, but the position embeddings are {}", tokens.shape[1], positions.shape);
    add(call.slice(positions, 0, 0, tokens.shape[1]));
  }
  if (call.has_input(1)) add(call.gather(call.input(4), call.input(1), 0));

  Value lengths = call.broadcast(call.number(0, DType::i32), {tokens.shape[0]});
  if (call.has_input(7)) {
    const Value is_token = call.map("equal", {call.broadcast(call.input(7), tokens.shape), SymScalar{1}});
    lengths = call.cast(call.reduce(lower::Statistic::sum, is_token, Dims{1}, false), DType::i32);
  }
  return {last_axis_norm(call, sum, 5), lengths, sum};
}

constexpr auto contrib_fused_table = std::to_array<Operator>({
    {"com.microsoft.BiasGelu", "", [](const Call& c) { return biased_activation(c, "gelu"); }},
    {"com.microsoft.EmbedLayerNormalization", "epsilon mask_index_type", embed_layer_norm},
    {"com.microsoft.FastGelu", "", [](const Call& c) { return biased_activation(c, "gelu_tanh"); }},
    {"com.microsoft.FusedConv",
     "activation=Clip|Elu|HardSigmoid|HardSwish|LeakyRelu|Relu|Sigmoid|Softplus|Softsign|Tanh|ThresholdedRelu "
     "activation_params auto_pad dilations group kernel_shape pads strides",
     fused_conv},
    {"com.microsoft.FusedGemm",
     "activation=Clip|Elu|HardSigmoid|HardSwish|LeakyRelu|Relu|Sigmoid|Softplus|Softsign|Tanh|ThresholdedRelu "
     "activation_alpha activation_beta alpha beta transA transB",
     fused_gemm},
    {"com.microsoft.FusedMatMul", "alpha transA transB transBatchA transBatchB", fused_matmul},
    {"com.microsoft.Gelu", "", [](const Call& c) { return Values{c.map("gelu", {c.input(0)})}; }},
    {"com.microsoft.SkipLayerNormalization", "epsilon", skip_layer_norm},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "epsilon", skip_rms_norm},
});

}  // namespace

std::span<const Operator> contrib_fused_operators() { return contrib_fused_table; }

}  // namespace baton::onnx

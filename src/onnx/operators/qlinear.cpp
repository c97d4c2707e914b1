// Operators that take quantised tensors together with their scales and zero points: the standard's two, and those that
// ONNX Runtime's quantisers write. Products and convolutions run on the 8-bit codes. The rest dequantise, compute in
// f32 and quantise again, which fuses into one kernel.
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/operators/quantisation.hpp"

namespace baton::onnx {
namespace {

/// An input of one element, as f32.
Value real_scalar(const Call& call, std::size_t index) {
  return call.cast(call.reshape(call.input(index), {}), DType::f32);
}

/// The real values of input `first`, which is followed by its scale and its optional zero point.
Value dequantized_input(const Call& call, std::size_t first) {
  const Value zero_point = call.has_input(first + 2) ? call.reshape(call.input(first + 2), {}) : Value{};
  require_one_dtype({call.input(first), zero_point});
  return dequantize(call, {before_recoding(call, {call.input(first), zero_point}), real_scalar(call, first + 1)},
                    DType::f32);
}

/// Quantises `real` with the scale in input `first` and the optional zero point after it.
Values quantized_output(const Call& call, const Value& real, std::size_t first, DType dtype) {
  const Value zero_point = call.has_input(first + 1) ? call.reshape(call.input(first + 1), {}) : call.number(0, dtype);
  return {quantize(call, real, real_scalar(call, first), zero_point, dtype)};
}

/// For the operators whose inputs are (x, its scale and zero point, the output's scale and zero point).
Values requantized(const Call& call, const std::function<Value(const Value&)>& function) {
  return quantized_output(call, function(dequantized_input(call, 0)), 3, call.input(0).dtype);
}

Values qlinear_unary(const Call& call, std::string_view name) {
  return requantized(call, [&](const Value& x) { return import_as(name, call, {x}); });
}

Values qlinear_binary(const Call& call, std::string_view function) {
  return quantized_output(call, call.map(function, {dequantized_input(call, 0), dequantized_input(call, 3)}), 6,
                          call.input(0).dtype);
}

Values qlinear_pool(const Call& call, std::string_view name) {
  if (!call.flag("channels_last")) return qlinear_unary(call, name);
  return requantized(call, [&](const Value& x) {
    if (x.rank() < 3) fail("the input is {}, but needs a batch, a spatial and a channel axis", x.shape);
    Dims to_first = identity_axes(x.rank() - 1);
    to_first.insert(1, x.rank() - 1);
    Dims to_last = identity_axes(x.rank());
    to_last.erase(1);
    to_last.push_back(1);
    return call.permute(import_as(name, call, {call.permute(x, to_first)}), to_last);
  });
}

/// The attribute `opset` says which version of Softmax the node replaced.
Values qlinear_softmax(const Call& call) {
  return requantized(call, [&](const Value& x) {
    const int axis = checked_axis("softmax", call.integer("axis", -1), x.shape);
    const Dims axes = call.integer("opset") >= 13 ? Dims{axis} : trailing_axes(axis, x);
    return call.apply("softmax", lower::Softmax{lower::AxisList::of("softmax", axes)}, {x});
  });
}

Values qlinear_concat(const Call& call) {
  Values parts;
  for (std::size_t first = 2; first < call.node().inputs.size(); first += 3)
    parts.push_back(quantized_output(call, dequantized_input(call, first), 0, call.input(1).dtype).front());
  return {call.concat(parts, call.integer("axis"))};
}

Values qlinear_where(const Call& call) {
  const Value chosen = call.map("where", {call.input(0), dequantized_input(call, 1), dequantized_input(call, 4)});
  return quantized_output(call, chosen, 7, call.input(1).dtype);
}

/// The i32 sums of a product, times `scale`.
Value scaled_sums(const Call& call, const Value& sums, const Value& scale) {
  return call.formula("scale", {sums, call.broadcast(scale, sums.shape)}, DType::f32,
                      [](Exprs x) { return x[0] * x[1]; });
}

/// Quantises the sums of a product whose operands' scales multiply to `scale`. Dividing the scales first leaves one
/// multiplication for each element, as in ONNX Runtime.
Values requantized_sums(const Call& call, const Value& sums, const Value& scale, std::size_t first) {
  const Value ratio = call.map("divide", {scale, call.widen(per_row(call, call.input(first)))});
  const Value& zero_point = call.input(first + 1);
  return {rounded_into(call, scaled_sums(call, sums, ratio), per_row(call, zero_point), zero_point.dtype)};
}

/// A scale of the right operand, which has one element, or one for each column.
Value column_scale(const Call& call, std::size_t index) {
  return element_count(call.input(index).shape) == 1 ? real_scalar(call, index) : call.widen(call.input(index));
}

Values qlinear_matmul(const Call& call) {
  const Value sums = integer_product(call, {call.input(0), call.input(2)}, {call.input(3), call.input(5)});
  return requantized_sums(call, sums,
                          call.map("multiply", {call.widen(per_row(call, call.input(1))), column_scale(call, 4)}), 6);
}

Values qlinear_conv(const Call& call) {
  const Value& filters = call.input(3);
  Value sums = integer_convolution(call, {call.input(0), call.input(2)}, {filters, call.input(5)});
  if (call.has_input(8)) sums = call.map("add", {sums, per_filter(call, call.input(8), filters)});
  const Value scale =
      call.map("multiply", {real_scalar(call, 1), call.widen(per_filter(call, call.input(4), filters))});
  return requantized_sums(call, sums, scale, 6);
}

/// Without an output scale, the result is f32.
Values quantized_gemm(const Call& call) {
  const auto matrix = [&](std::size_t index, std::string_view transposes) {
    return call.permute(call.input(index), call.flag(transposes) ? Dims{1, 0} : Dims{0, 1});
  };
  Value sums = integer_product(call, {matrix(0, "transA"), call.optional_input(2)},
                               {matrix(3, "transB"), call.optional_input(5)});
  if (call.has_input(6)) sums = call.map("add", {sums, call.broadcast(call.input(6), sums.shape)});
  const Value a_scale = call.map("multiply", {real_scalar(call, 1), SymScalar{call.real("alpha", 1)}});
  const Value scale = call.map("multiply", {a_scale, column_scale(call, 4)});
  return call.has_input(7) ? requantized_sums(call, sums, scale, 7) : Values{scaled_sums(call, sums, scale)};
}

/// Its inputs are a, b, their scales, their zero points and a bias.
Values integer_product_to_real(const Call& call) {
  const Value sums =
      integer_product(call, {call.input(0), call.optional_input(4)}, {call.input(1), call.optional_input(5)});
  Value result = scaled_sums(call, sums, call.map("multiply", {column_scale(call, 2), column_scale(call, 3)}));
  if (call.has_input(6)) result = call.map("add", {result, call.broadcast(call.input(6), result.shape)});
  return {call.cast(result, call.input(2).dtype)};
}

Values dynamic_quantize_matmul(const Call& call) {
  const Values a = find_operator("DynamicQuantizeLinear")->import(call.with_inputs({call.input(0)}));
  return integer_product_to_real(call.with_inputs(
      {a[0], call.input(1), a[1], call.input(2), a[2], call.optional_input(3), call.optional_input(4)}));
}

/// Inputs 2 to 6 are EmbedLayerNormalization's three tables, weight and bias, but quantised. Their scales are inputs 8
/// to 12, and their zero points 13 to 17.
Values quantized_embed_layer_norm(const Call& call) {
  Values inputs{call.input(0), call.optional_input(1)};
  for (std::size_t i = 2; i < 7; ++i) {
    const Call table =
        call.with_inputs({call.optional_input(i), call.optional_input(i + 6), call.optional_input(i + 11)});
    inputs.push_back(call.has_input(i) ? dequantized_input(table, 0) : Value{});
  }
  inputs.push_back(call.optional_input(7));
  return find_operator("com.microsoft.EmbedLayerNormalization")->import(call.with_inputs(std::move(inputs)));
}

constexpr auto qlinear_table = std::to_array<Operator>({
    {"QLinearConv", "auto_pad dilations group kernel_shape pads strides", qlinear_conv},
    {"QLinearMatMul", "", qlinear_matmul},
    {"com.microsoft.DequantizeLinear", "axis",
     [](const Call& c) { return find_operator("DequantizeLinear")->import(c); }},
    {"com.microsoft.DynamicQuantizeMatMul", "", dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", "", integer_product_to_real},
    {"com.microsoft.QEmbedLayerNormalization", "epsilon mask_index_type", quantized_embed_layer_norm},
    {"com.microsoft.QGemm", "alpha transA transB", quantized_gemm},
    {"com.microsoft.QLinearAdd", "", [](const Call& c) { return qlinear_binary(c, "add"); }},
    {"com.microsoft.QLinearAveragePool", "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
     [](const Call& c) { return qlinear_pool(c, "AveragePool"); }},
    {"com.microsoft.QLinearConcat", "axis", qlinear_concat},
    {"com.microsoft.QLinearGlobalAveragePool", "channels_last",
     [](const Call& c) { return qlinear_pool(c, "GlobalAveragePool"); }},
    {"com.microsoft.QLinearLeakyRelu", "alpha", [](const Call& c) { return qlinear_unary(c, "LeakyRelu"); }},
    {"com.microsoft.QLinearMul", "", [](const Call& c) { return qlinear_binary(c, "multiply"); }},
    {"com.microsoft.QLinearReduceMean", "axes keepdims", [](const Call& c) { return qlinear_unary(c, "ReduceMean"); }},
    {"com.microsoft.QLinearSigmoid", "", [](const Call& c) { return qlinear_unary(c, "Sigmoid"); }},
    {"com.microsoft.QLinearSoftmax", "axis opset", qlinear_softmax},
    {"com.microsoft.QLinearWhere", "", qlinear_where},
    {"com.microsoft.QuantizeLinear", "axis", [](const Call& c) { return find_operator("QuantizeLinear")->import(c); }},
});

}  // namespace

std::span<const Operator> qlinear_operators() { return qlinear_table; }

}  // namespace baton::onnx

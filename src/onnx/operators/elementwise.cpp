// ONNX operators that work on each element alone.
#include "onnx/operators/elementwise.hpp"

#include <algorithm>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/operators/dequantisation.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/tensor_data.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/expr_math.hpp"

namespace baton::onnx {
namespace {

/// A function's name as a template argument.
template <std::size_t Size>
struct Name {
  constexpr Name(const char (&letters)[Size]) { std::ranges::copy(letters, text.begin()); }
  std::array<char, Size> text{};
};

template <Name Function>
Values unary(const Call& call) {
  return {call.map(Function.text.data(), {call.input(0)})};
}

template <Name Function>
Values binary(const Call& call) {
  if (call.node().inputs.size() != 2) fail("it takes two inputs, but has {}", call.node().inputs.size());
  return {call.map(Function.text.data(), {call.input(0), call.input(1)})};
}

/// Folds any number of inputs from the left.
template <Name Function>
Values chain(const Call& call) {
  Value result = call.input(0);
  for (std::size_t i = 1; i < call.node().inputs.size(); ++i)
    result = call.map(Function.text.data(), {result, call.input(i)});
  return {result};
}

Values mean_of_inputs(const Call& call) {
  Value sum = call.widen(call.input(0));
  require_floating("mean", sum.dtype);
  const std::size_t count = call.node().inputs.size();
  for (std::size_t i = 1; i < count; ++i) sum = call.map("add", {sum, call.widen(call.input(i))});
  return {call.cast(call.map("divide", {sum, SymScalar{count}}), call.input(0).dtype)};
}

Values exclusive_or(const Call& call) {
  return binary<"not_equal">(
      call.with_inputs({call.cast(call.input(0), DType::boolean), call.cast(call.input(1), DType::boolean)}));
}

Values divide(const Call& call) {
  return {call.map(is_floating(call.input(0).dtype) ? "divide" : "divide_toward_zero", {call.input(0), call.input(1)})};
}

Values modulo(const Call& call) {
  return {call.map(call.integer("fmod", 0) != 0 ? "fmod" : "remainder", {call.input(0), call.input(1)})};
}

bool takes_roots(double exponent) { return exponent == 0.5 || exponent == -0.5 || exponent == 0.75; }

Values power(const Call& call) {
  const Value& base = call.input(0);
  const SymScalar number = call.input(1).rank() <= base.rank() ? call.known_number(1).value_or(0) : 0;
  const double exponent = number.fixed().value_or(0).real();
  if (is_floating(base.dtype) && takes_roots(exponent)) return {real_power(call, base, exponent)};
  if (exponent != 2 && exponent != 3) {
    const bool is_mixed = !is_floating(base.dtype) && is_floating(call.input(1).dtype);
    return {call.cast(call.map("pow", {is_mixed ? call.cast(base, DType::f64) : base, call.input(1)}), base.dtype)};
  }
  const Value square = call.map("multiply", {base, base});
  return {exponent == 2 ? square : call.map("multiply", {square, base})};
}

Values clip(const Call& call) {
  Value result = call.input(0);
  for (const auto& [index, attribute, function] : {std::tuple{1, "min", "maximum"}, std::tuple{2, "max", "minimum"}}) {
    if (call.has(attribute)) result = call.map(function, {result, SymScalar{call.real(attribute, 0)}});
    if (call.has_input(index)) result = call.map(function, {result, call.reshape(call.input(index), {})});
  }
  return {result};
}

Values hard_sigmoid(const Call& call) {
  const Value scaled = call.map("multiply", {call.input(0), SymScalar{call.real("alpha", 0.2)}});
  return {
      call.map("clamp", {call.map("add", {scaled, SymScalar{call.real("beta", 0.5)}}), SymScalar{0}, SymScalar{1}})};
}

Values gelu(const Call& call) {
  return {call.map(call.choice("approximate", {"none", "tanh"}) == 1 ? "gelu_tanh" : "gelu", {call.input(0)})};
}

Values prelu(const Call& call) {
  const Value& x = call.input(0);
  return {call.map("where", {call.map("less", {x, SymScalar{0}}), call.map("multiply", {x, call.input(1)}), x})};
}

Values cast_to(const Call& call, DType dtype) {
  if (call.has_input(1) && has_four_bits(call, call.input(1))) fail<Unsupported>("a cast to 4 bits");
  // A 4-bit tensor is held in bytes already, but its cast must be a tensor of its own, which has all 8 bits.
  if (has_four_bits(call, call.input(0))) return {call.apply("cast", lower::Convert{.dtype = dtype}, {call.input(0)})};
  return {saturating_cast(call, call.input(0), dtype)};
}

Values dropout(const Call& call) {
  const bool trains = call.has_input(2) && call.known_integers(2) != std::vector<int64_t>{0};
  if (trains && (!call.has_input(1) || call.known_reals(1) != std::vector{0.0})) fail<Unsupported>("training_mode");
  const Value kept = call.number(1, call.opset() < 10 ? call.input(0).dtype : DType::boolean);
  return {call.input(0), call.broadcast(kept, call.input(0).shape)};
}

constexpr auto elementwise_table = std::to_array<Operator>({
    {"Abs", "", unary<"abs">},
    {"Add", "", binary<"add">},
    {"And", "", binary<"logical_and">},
    {"Cast", "to saturate round_mode", [](const Call& c) { return cast_to(c, dtype_from_code(c.integer("to"))); }},
    {"CastLike", "saturate round_mode", [](const Call& c) { return cast_to(c, c.input(1).dtype); }},
    {"Ceil", "", unary<"ceil">},
    {"Clip", "min max", clip},
    {"Cos", "", unary<"cos">},
    {"Div", "", divide},
    {"Dropout", "ratio seed", dropout},
    {"Elu", "alpha", [](const Call& c) { return Values{c.map("elu", {c.input(0), SymScalar{c.real("alpha", 1)}})}; }},
    {"Equal", "", binary<"equal">},
    {"Erf", "", unary<"erf">},
    {"Exp", "", unary<"exp">},
    {"Floor", "", unary<"floor">},
    {"Gelu", "approximate=none|tanh", gelu},
    {"Greater", "", binary<"greater">},
    {"GreaterOrEqual", "", binary<"greater_equal">},
    {"HardSigmoid", "alpha beta", hard_sigmoid},
    {"HardSwish", "", unary<"hardswish">},
    {"IsNaN", "", unary<"isnan">},
    {"LeakyRelu", "alpha",
     [](const Call& c) { return Values{c.map("leaky_relu", {c.input(0), SymScalar{c.real("alpha", 0.01)}})}; }},
    {"Less", "", binary<"less">},
    {"LessOrEqual", "", binary<"less_equal">},
    {"Log", "", unary<"log">},
    {"Max", "", chain<"maximum">},
    {"Mean", "", mean_of_inputs},
    {"Min", "", chain<"minimum">},
    {"Mod", "fmod", modulo},
    {"Mul", "", binary<"multiply">},
    {"Neg", "", unary<"negative">},
    {"Not", "", unary<"logical_not">},
    {"Or", "", binary<"logical_or">},
    {"Pow", "", power},
    {"PRelu", "", prelu},
    {"Reciprocal", "", unary<"reciprocal">},
    {"Relu", "", unary<"relu">},
    {"Round", "", unary<"round">},
    {"Sigmoid", "", unary<"sigmoid">},
    {"Sign", "", unary<"sign">},
    {"Sin", "", unary<"sin">},
    {"Softplus", "", unary<"softplus">},
    {"Sqrt", "", unary<"sqrt">},
    {"Sub", "", binary<"subtract">},
    {"Sum", "", chain<"add">},
    {"Tanh", "", unary<"tanh">},
    {"Where", "", [](const Call& c) { return Values{c.map("where", {c.input(0), c.input(1), c.input(2)})}; }},
    {"Xor", "", exclusive_or},
});

}  // namespace

Value real_power(const Call& call, const Value& base, double exponent) {
  if (!takes_roots(exponent)) return call.map("pow", {base, SymScalar{exponent}});
  return call.formula("pow", {base}, base.dtype, [&](Exprs x) {
    // Unlike a root, a power of minus infinity or of -0 is that of its magnitude.
    const Expr root = expr::abs(expr::sqrt(select(expr::is_infinite(x[0]), expr::abs(x[0]), x[0])));
    return exponent == 0.5 ? root : (exponent < 0 ? expr::reciprocal(root) : root * expr::sqrt(root));
  });
}

std::span<const Operator> elementwise_operators() { return elementwise_table; }

}  // namespace baton::onnx

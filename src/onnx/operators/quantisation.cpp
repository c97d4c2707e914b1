// ONNX's linear quantisation, and its product of 8-bit integers.
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/tensor_data.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/product.hpp"

namespace baton::onnx {
namespace {

using lower::Statistic;

/// A scale or a zero point, which is one number, one for each place along an axis, or one for each block along it.
Value parameter(const Call& call, std::size_t index) {
  const Value& given = call.input(index);
  const SymDims& shape = call.input(0).shape;
  const int64_t block = call.integer("block_size", 0);
  if (element_count(given.shape) == 1) return call.reshape(given, {});
  const int axis = checked_axis("quantize", call.integer("axis", 1), shape);
  if (block > 0) {
    const Value blocks = call.map("divide_toward_zero", {call.count_to(shape[axis]), SymScalar{block}});
    return call.broadcast(call.apply("gather", lower::Gather{axis}, {given, blocks}), shape);
  }
  SymDims along = SymDims::filled(shape.size(), 1);
  along[axis] = shape[axis];
  return call.reshape(given, along);
}

DType dtype_attribute(const Call& call, std::string_view name, DType otherwise) {
  return call.integer(name, 0) == 0 ? otherwise : dtype_from_code(call.integer(name));
}

Value rounded_into(const Call& call, const Value& steps, const Value& zero_point, DType dtype) {
  if (size_of(dtype) != 1 || dtype == DType::boolean) fail<Unsupported>("quantising to {}", dtype);
  const Value offset = call.cast(zero_point, DType::f32);
  if (is_floating(dtype)) return saturating_cast(call, call.map("add", {call.cast(steps, DType::f32), offset}), dtype);
  const double lowest = dtype == DType::i8 ? -128 : 0;
  const Value shifted = call.map("add", {call.map("round", {call.cast(steps, DType::f32)}), offset});
  return call.cast(call.map("clamp", {shifted, SymScalar{lowest}, SymScalar{lowest + 255}}), dtype);
}

Values quantize(const Call& call) {
  const DType dtype = dtype_attribute(call, "output_dtype", call.has_input(2) ? call.input(2).dtype : DType::u8);
  const DType arithmetic = dtype_attribute(call, "precision", call.input(1).dtype);
  const Value steps =
      call.map("divide", {call.cast(call.input(0), arithmetic), call.cast(parameter(call, 1), arithmetic)});
  return {rounded_into(call, steps, call.has_input(2) ? parameter(call, 2) : call.number(0, dtype), dtype)};
}

Values dequantize(const Call& call) {
  Value steps = call.cast(call.input(0), compute_type(call.input(0).dtype));
  if (call.has_input(2)) steps = call.map("subtract", {steps, call.cast(parameter(call, 2), steps.dtype)});
  const Value scaled = call.map("multiply", {call.cast(steps, DType::f32), call.cast(parameter(call, 1), DType::f32)});
  return {call.cast(scaled, dtype_attribute(call, "output_dtype", call.input(1).dtype))};
}

Values quantize_dynamically(const Call& call) {
  const Value& x = call.input(0);
  const auto bound = [&](Statistic statistic, std::string_view function) {
    if (element_count(x.shape) == 0) return call.number(0, x.dtype);
    return call.map(function, {call.reduce(statistic, x, std::nullopt, false), SymScalar{0}});
  };
  const Value low = bound(Statistic::min, "minimum");
  const Value high = bound(Statistic::max, "maximum");
  const Value step = call.map("divide", {call.map("subtract", {high, low}), SymScalar{255}});
  const Value scale = call.map("where", {call.map("equal", {high, low}), SymScalar{1}, step});
  const Value below_zero = call.map("negative", {call.map("divide", {low, scale})});
  const Value zero_point = rounded_into(call, below_zero, call.number(0, DType::u8), DType::u8);
  return {rounded_into(call, call.map("divide", {x, scale}), zero_point, DType::u8), scale, zero_point};
}

/// `(a - p) @ (b - q)` is `a @ b - p * (sums of b's columns) - (sums of a's rows - k * p) * q`, so the product itself
/// is of the 8-bit numbers as they are.
Values integer_product(const Call& call) {
  const Value& a = call.input(0);
  const Value& b = call.input(1);
  const auto zero_point = [&](std::size_t index) -> std::optional<Value> {
    if (!call.has_input(index)) return std::nullopt;
    const Value wide = call.cast(call.input(index), DType::i32);
    const std::optional<Tensor> known = call.builder().evaluate(wide);
    if (known && known->to_vector<int>() == std::vector<int>(known->size())) return std::nullopt;
    if (a.rank() < 2 || b.rank() < 2) fail<Unsupported>("a zero point for a product with a vector");
    return index == 2 && wide.rank() == 1 ? call.reshape(wide, {-1, 1}) : wide;
  };
  const auto sums = [&](const Value& operand, int64_t axis) {
    return call.cast(call.reduce(Statistic::sum, operand, Dims{axis}, true), DType::i32);
  };
  const std::optional<Value> p = zero_point(2);
  const std::optional<Value> q = zero_point(3);
  Value result = call.apply("matmul", lower::Product{}, {a, b});
  if (p) result = call.map("subtract", {result, call.map("multiply", {*p, sums(b, -2)})});
  if (!q) return {result};
  const Value rows =
      p ? call.map("subtract", {sums(a, -1), call.map("multiply", {*p, SymScalar{a.shape.back()}})}) : sums(a, -1);
  return {call.map("subtract", {result, call.map("multiply", {rows, *q})})};
}

constexpr auto quantisation_table = std::to_array<Operator>({
    {"DequantizeLinear", "axis block_size output_dtype", dequantize},
    {"DynamicQuantizeLinear", "", quantize_dynamically},
    {"MatMulInteger", "", integer_product},
    {"QuantizeLinear", "axis block_size output_dtype precision saturate", quantize},
});

}  // namespace

std::span<const Operator> quantisation_operators() { return quantisation_table; }

}  // namespace baton::onnx

// ONNX's linear quantisation, and its operators on 8-bit integers.
#include "onnx/operators/quantisation.hpp"

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/quantising.hpp"

namespace baton::onnx {
namespace {

using lower::Statistic;

/// A scale or a zero point, shaped to broadcast to the data. It is per tensor, per axis, or per block along an axis.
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

Values quantize_linear(const Call& call) {
  const DType dtype = call.dtype("output_dtype", call.has_input(2) ? call.input(2).dtype : DType::u8);
  const Value scale = call.cast(parameter(call, 1), call.dtype("precision", call.input(1).dtype));
  return {quantize(call, call.input(0), scale, call.has_input(2) ? parameter(call, 2) : call.number(0, dtype), dtype)};
}

Values dequantize_linear(const Call& call) {
  const Value& codes = call.input(0);
  Dequantised tensor{{codes, call.optional_input(2)}, call.input(1)};
  require_one_dtype(tensor.codes);
  if (call.integer("block_size", 0) > 0 && element_count(tensor.scale.shape) != 1) {
    tensor.block_size = call.integer("block_size");
    tensor.block_axis = checked_axis("dequantize", call.integer("axis", 1), codes.shape);
  } else {
    tensor.scale = parameter(call, 1);
    if (call.has_input(2)) tensor.codes.zero_point = parameter(call, 2);
    tensor.codes = before_recoding(call, tensor.codes);
  }
  return {dequantize(call, tensor, call.dtype("output_dtype", call.input(1).dtype))};
}

/// The codes from which `real` was dequantised, if quantising it with these parameters would give them back.
std::optional<Value> codes_of_round_trip(const Call& call, const Value& real, const Value& scale,
                                         const Value& zero_point, DType dtype) {
  const auto is_byte = [](DType type) { return type == DType::i8 || type == DType::u8; };
  const std::optional<Dequantised> given = dequantised_from(call, real);
  if (!given || !given->varies_only_along(-1) || real.dtype != DType::f32 || scale.dtype != DType::f32)
    return std::nullopt;
  if (!is_byte(dtype) || !is_byte(given->codes.values.dtype) || has_four_bits(call, zero_point)) return std::nullopt;
  const Codes& codes = given->codes;
  const std::optional<double> step = uniform_number(call, scale);
  const std::optional<double> zero = uniform_number(call, zero_point);
  const double shift = dtype == codes.values.dtype ? 0 : dtype == DType::u8 ? 128 : -128;
  // With such a scale, 255 steps neither overflow nor underflow.
  if (!step || !zero || !(*step > 0x1p-100 && *step < 0x1p100) || step != uniform_number(call, given->scale))
    return std::nullopt;
  if ((codes.zero_point.is_present() ? uniform_number(call, codes.zero_point) : 0) != *zero - shift)
    return std::nullopt;
  return recoded(call, {codes.values}, dtype).values;
}

/// The parts and the axis of `real`, if it is the whole of a concatenation of dequantised tensors.
std::optional<std::pair<Values, int>> dequantised_parts(const Call& call, const Value& real) {
  const Step* const step = writer_of(call, real);
  if (step == nullptr || step->ops.front() != "concat" || !is_zero(real.ref.offset) ||
      !same_elements(step->problem.outputs.front().operand, real)) {
    return std::nullopt;
  }
  Values parts;
  for (std::size_t slot = 0; slot < step->inputs.size(); ++slot)
    parts.push_back({step->problem.inputs[slot], step->inputs[slot]});
  if (!std::ranges::all_of(parts, [&](const Value& part) { return dequantised_from(call, part).has_value(); }))
    return std::nullopt;
  for (int axis = 0; axis < real.rank() && parts.size() > 1; ++axis) {
    SymInt total = 0;
    for (const Value& part : parts) total += part.shape[axis];
    if (known_equal(total, real.shape[axis])) return std::pair{parts, axis};
  }
  return std::nullopt;
}

/// The scale of `x`, or with u8 for `dtype` its zero point. `merge_reductions` makes one step of the two.
Value dynamic_parameter(const Call& call, const Value& x, DType dtype) {
  const auto lower = [&](SymOperands operands) {
    SymLowered lowered = lower::ReduceAxes{Statistic::min}.lower(operands);
    std::vector<Reduction>& reductions = std::get<Reduce>(lowered.problem.kind).reductions;
    reductions.push_back({Combine::max, reductions.front().value});
    const Expr zero = Expr::constant(0, DType::f32);
    const Expr low = baton::call(Op::minimum, {Expr::result(0, DType::f32), zero});
    const Expr high = baton::call(Op::maximum, {Expr::result(1, DType::f32), zero});
    const Expr scale = select(baton::call(Op::equal, {high, low}), constant_like(zero, 1), (high - low) / 255);
    lowered.set_result(dtype == DType::u8 ? Quantising{-(low / scale), zero, 0, 255}.codes() : scale, dtype, {}, {},
                       Dims{lowered.result_axes});
    return lowered;
  };
  return call.builder().apply("range", lower, {&x, 1});
}

Values quantize_dynamically(const Call& call) {
  const Value& x = call.input(0);
  if (x.dtype != DType::f32) fail<InvalidType>("the input is {}, but must be f32", x.dtype);
  const bool is_empty = element_count(x.shape) == 0;
  const Value scale = is_empty ? call.number(1, DType::f32) : dynamic_parameter(call, x, DType::f32);
  const Value zero_point = is_empty ? call.number(0, DType::u8) : dynamic_parameter(call, x, DType::u8);
  return {rounded_into(call, call.map("divide", {x, scale}), zero_point, DType::u8), scale, zero_point};
}

Values matmul_integer(const Call& call) {
  return {integer_product(call, {call.input(0), call.optional_input(2)}, {call.input(1), call.optional_input(3)})};
}

Values conv_integer(const Call& call) {
  return {integer_convolution(call, {call.input(0), call.optional_input(2)}, {call.input(1), call.optional_input(3)})};
}

constexpr auto quantisation_table = std::to_array<Operator>({
    {"ConvInteger", "auto_pad dilations group kernel_shape pads strides", conv_integer},
    {"DequantizeLinear", "axis block_size output_dtype", dequantize_linear},
    {"DynamicQuantizeLinear", "", quantize_dynamically},
    {"MatMulInteger", "", matmul_integer},
    {"QuantizeLinear", "axis block_size output_dtype precision saturate", quantize_linear},
});

}  // namespace

Value rounded_into(const Call& call, const Value& steps, const Value& zero_point, DType dtype) {
  if (size_of(dtype) > (is_floating(dtype) ? 1 : 2) || dtype == DType::boolean)
    fail<Unsupported>("quantising to {}", dtype);
  if (is_floating(dtype)) {
    const bool saturates = call.integer("saturate", 1) != 0;
    const auto lower = [&](SymOperands operands) {
      SymLowered lowered = lower::start_map("quantize", operands);
      const Expr real = add_broadcast_input(lowered.problem, operands[0], DType::f32);
      const Expr zero = add_broadcast_input(lowered.problem, operands[1], DType::f32);
      lower::finish_map(lowered, cast(saturates ? saturated_for_fp8(real, zero, dtype) : real + zero, dtype), dtype);
      return lowered;
    };
    return call.builder().apply("quantize", lower, std::array{steps, zero_point});
  }

  // Activations are stored in the dtype that their products want. The file's own is then only computed if it is read.
  const int bits = has_four_bits(call, zero_point) ? 4 : 8 * size_of(dtype);
  const bool may_recode = bits == 8 && !call.builder().is_known(steps);
  const DType stored = may_recode ? activation_dtype(call, dtype, zero_point) : dtype;
  const double lowest = is_unsigned(stored) ? 0 : -(1 << (bits - 1));
  const double shift = stored == dtype ? 0 : stored == DType::u8 ? 128 : -128;
  const auto lower = [&](SymOperands operands) {
    SymLowered lowered = lower::start_map("quantize", operands);
    const Expr real = add_broadcast_input(lowered.problem, operands[0], DType::f32);
    const Expr zero = add_broadcast_input(lowered.problem, operands[1], DType::f32);
    const Quantising quantising{real, shift == 0 ? zero : zero + shift, lowest, lowest + (1 << bits) - 1};
    lower::finish_map(lowered, quantising.codes(), stored);
    return lowered;
  };
  return recoded(call, {call.builder().apply("quantize", lower, std::array{steps, zero_point})}, dtype).values;
}

Value quantize(const Call& call, const Value& real, const Value& scale, const Value& zero_point, DType dtype) {
  if (const std::optional<Value> codes = codes_of_round_trip(call, real, scale, zero_point, dtype)) return *codes;
  const bool is_per_tensor = scale.rank() == 0 && zero_point.rank() == 0 && size_of(dtype) == 1 && !is_floating(dtype);
  if (auto joined = is_per_tensor ? dequantised_parts(call, real) : std::nullopt) {
    auto& [parts, axis] = *joined;
    const DType stored = has_four_bits(call, zero_point) ? dtype : activation_dtype(call, dtype, zero_point);
    for (Value& part : parts) part = recoded(call, {quantize(call, part, scale, zero_point, dtype)}, stored).values;
    return recoded(call, {call.concat(parts, axis)}, dtype).values;
  }
  return rounded_into(call, call.map("divide", {call.cast(real, scale.dtype), scale}), zero_point, dtype);
}

std::span<const Operator> quantisation_operators() { return quantisation_table; }

}  // namespace baton::onnx

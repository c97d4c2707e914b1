#include "onnx/operators/qdq.hpp"

#include "core/text.hpp"
#include "onnx/operators/block_quantisation.hpp"
#include "onnx/operators/integer_products.hpp"
#include "onnx/operators/layers.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/product.hpp"

namespace baton::onnx {
namespace {

/// The most products of two differences of bytes whose sum always fits in an i32.
constexpr int64_t longest_exact_sum = std::numeric_limits<std::int32_t>::max() / (255 * 255);

bool is_int8(const Dequantised& tensor) {
  return tensor.codes.values.dtype == DType::i8 || tensor.codes.values.dtype == DType::u8;
}

bool lacks_zero_point(const Call& call, const Codes& codes) {
  if (!codes.zero_point.is_present()) return true;
  const std::optional<Tensor> known = call.builder().evaluate(call.cast(codes.zero_point, DType::f32));
  return known && known->to_vector<float>() == std::vector<float>(known->size());
}

bool is_scaled_fp8(const Call& call, const Dequantised& tensor) {
  const DType dtype = tensor.codes.values.dtype;
  return is_floating(dtype) && size_of(dtype) == 1 && lacks_zero_point(call, tensor.codes);
}

/// The two operands of a product, if both are 8-bit integers or both fp8. Activations have one scale, and weights may
/// have one for each position along `channel_axis`.
std::optional<std::array<Dequantised, 2>> quantised_operands(const Call& call, const Value& activations,
                                                             const Value& weights, int channel_axis, SymInt depth) {
  const std::optional<Dequantised> x = dequantised_from(call, activations);
  const std::optional<Dequantised> w = x ? dequantised_from(call, weights) : std::nullopt;
  if (!w || !x->varies_only_along(-1) || !w->varies_only_along(channel_axis)) return std::nullopt;
  const std::array both{x->with_parameters_along(-1), w->with_parameters_along(channel_axis)};
  const auto is_fp8 = [&](const Dequantised& one) { return is_scaled_fp8(call, one); };
  const bool suits =
      std::ranges::all_of(both, is_int8) ? depth <= longest_exact_sum : std::ranges::all_of(both, is_fp8);
  return suits ? std::optional{both} : std::nullopt;
}

/// `sums * x_scale * w_scale`, and the bias if it is present. All broadcast to the sums.
Value real_sums(const Call& call, const Value& sums, const Value& x_scale, const Value& w_scale, const Value& bias,
                DType dtype) {
  const Value scale = call.map("multiply", {call.widen(x_scale), call.widen(w_scale)});
  // The store rounds to 16 bits, and not a cast, so that fusion may leave that out.
  const auto lower = [&](SymOperands operands) {
    SymLowered lowered = lower::start_map("scale", operands);
    const auto input = [&](int number) { return add_broadcast_input(lowered.problem, operands[number], DType::f32); };
    const Expr wide = input(0);
    const Expr scaled = wide * input(1);
    lower::finish_map(lowered, bias.is_present() ? scaled + input(2) : scaled, dtype);
    return lowered;
  };
  return call.builder().apply("scale", lower, bias.is_present() ? Values{sums, scale, bias} : Values{sums, scale});
}

/// A vector with an element for each channel, shaped to broadcast to a convolution's result.
Value along_channels(const Call& call, const Value& vector, const Value& result) {
  if (!vector.is_present() || vector.rank() == 0) return vector;
  if (vector.shape != SymDims{result.shape[1]})
    fail("{} values are given for {} channels", vector.shape, result.shape[1]);
  SymDims shape = SymDims::filled(result.rank() - 1, 1);
  shape[0] = result.shape[1];
  return call.reshape(vector, shape);
}

Value real_convolution(const Call& call, const Value& sums, const Dequantised& x, const Dequantised& w) {
  return real_sums(call, sums, x.scale, along_channels(call, w.scale, sums),
                   along_channels(call, call.optional_input(2), sums), call.input(0).dtype);
}

bool has_one_or_two_spatial_axes(const Call& call) {
  return (call.input(0).rank() == 3 || call.input(0).rank() == 4) && call.input(1).rank() == call.input(0).rank();
}

}  // namespace

std::optional<Value> quantised_product(const Call& call, const Value& a, const Value& b) {
  if (a.dtype != b.dtype || a.rank() == 0 || b.rank() < 2) return std::nullopt;
  const auto both = a.rank() < 2 ? std::nullopt : quantised_operands(call, a, b, b.rank() - 1, a.shape.back());
  if (!both) {
    const std::optional<Dequantised> weights = dequantised_from(call, b);
    return weights ? weight_only_product(call, a, *weights) : std::nullopt;
  }
  const auto& [x, w] = *both;
  const Value sums = is_floating(x.codes.values.dtype)
                         ? call.apply("matmul", lower::Product{}, {x.codes.values, w.codes.values})
                         : integer_product(call, x.codes, w.codes);
  return real_sums(call, sums, x.scale, w.scale, {}, a.dtype);
}

std::optional<Value> quantised_convolution(const Call& call) {
  const Value& filters = call.input(1);
  if (!has_one_or_two_spatial_axes(call)) return std::nullopt;
  const auto both =
      quantised_operands(call, call.input(0), filters, 0, element_count(filters.shape.slice(1, filters.rank())));
  if (!both) return std::nullopt;
  const auto& [x, w] = *both;
  const Value sums = is_floating(x.codes.values.dtype)
                         ? convolve_with_padding_value(call, x.codes.values, w.codes.values, {})
                         : integer_convolution(call, x.codes, w.codes);
  return real_convolution(call, sums, x, w);
}

// How many taps reach an output pixel depends on where it lies. So the zero point's share is itself a convolution, of
// an image that is all that zero point, and is only cheap where it is a constant.
std::optional<Value> quantised_transposed_convolution(const Call& call, Values (*convolve)(const Call&)) {
  const Value& filters = call.input(1);
  if (!has_one_or_two_spatial_axes(call) || filters.shape[1] == 0) return std::nullopt;
  const auto both = quantised_operands(call, call.input(0), filters, call.integer("group", 1) == 1 ? 1 : -1,
                                       element_count(filters.shape) / filters.shape[1]);
  if (!both) return std::nullopt;
  auto [x, w] = *both;
  if (!is_floating(x.codes.values.dtype)) std::tie(x.codes, w.codes) = recoded_for_product(call, x.codes, w.codes);
  SymDims one_image = x.codes.values.shape;
  one_image[0] = 1;
  const bool needs_correction = !lacks_zero_point(call, x.codes);
  if (!lacks_zero_point(call, w.codes) || (needs_correction && !is_fixed(one_image))) return std::nullopt;

  const auto sums_of = [&](const Value& image) { return convolve(call.with_inputs({image, w.codes.values})).front(); };
  Value sums = sums_of(x.codes.values);
  if (needs_correction) sums = call.map("subtract", {sums, sums_of(call.broadcast(x.codes.zero_point, one_image))});
  return real_convolution(call, sums, x, w);
}

std::optional<Value> quantised_selection(const Call& call, Values (*pick)(const Call&)) {
  const std::optional<Dequantised> given = call.has_output(1) ? std::nullopt : dequantised_from(call, call.input(0));
  if (!given || !given->varies_only_along(-1) || !(is_int8(*given) || is_scaled_fp8(call, *given))) return std::nullopt;
  Dequantised picked = given->with_parameters_along(-1);
  if (!(uniform_number(call, picked.scale) > 0)) return std::nullopt;
  picked.codes.values = pick(call.with_inputs({picked.codes.values})).front();
  return dequantize(call, picked, call.input(0).dtype);
}

}  // namespace baton::onnx

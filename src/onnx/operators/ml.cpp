// The operators of ai.onnx.ml that scikit-learn's preprocessing steps and neural networks are exported with.
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/tensor_data.hpp"

namespace baton::onnx {
namespace {

/// The input, which is one row of features or a batch of rows.
const Value& feature_rows(const Call& call) {
  const Value& input = call.input(0);
  if (input.rank() != 1 && input.rank() != 2)
    fail("the input is {}, but must be [features] or [rows, features]", input.shape);
  return input;
}

Values scaler(const Call& call) {
  const Value& input = feature_rows(call);
  const DType dtype = input.dtype == DType::f64 ? DType::f64 : DType::f32;
  const auto per_feature = [&](std::string_view attribute) {
    const std::vector<double> values = call.reals(attribute);
    if (values.size() != 1 && std::ssize(values) != input.shape.back())
      fail("{} has {} values, but the input is {}", attribute, values.size(), input.shape);
    return call.builder().constant(snapshot_of({std::ssize(values)}, dtype, values));
  };
  const Value centred = call.map("subtract", {call.cast(input, dtype), per_feature("offset")});
  return {call.cast(call.map("multiply", {centred, per_feature("scale")}), DType::f32)};
}

/// A row whose norm is 0 stays as it is. MAX divides by the greatest element, and not by the greatest magnitude.
Values normalizer(const Call& call) {
  using lower::Statistic;
  enum class Norm : std::uint8_t { max, l1, l2 };
  const auto norm = static_cast<Norm>(call.choice("norm", {"MAX", "L1", "L2"}));
  const Value x = call.cast(feature_rows(call), DType::f32);
  Value terms = x;
  if (norm == Norm::l1) terms = call.map("abs", {x});
  if (norm == Norm::l2) terms = call.map("multiply", {x, x});
  Value divisor = call.reduce(norm == Norm::max ? Statistic::max : Statistic::sum, terms, Dims{-1}, true);
  if (norm == Norm::l2) divisor = call.map("sqrt", {divisor});
  return {call.map("where", {call.map("equal", {divisor, SymScalar{0}}), x, call.map("divide", {x, divisor})})};
}

/// The indices count as one flat list, and a vector counts as one row.
Values array_feature_extractor(const Call& call) {
  const Value& input = call.input(0);
  const Value indices = call.reshape(call.input(1), {element_count(call.input(1).shape)});
  return {call.gather(input.rank() == 1 ? call.unsqueeze(input, 0) : input, indices, -1)};
}

Values binarizer(const Call& call) {
  const Value& input = call.input(0);
  return {call.cast(call.map("greater", {input, SymScalar{call.real("threshold", 0)}}), input.dtype)};
}

constexpr auto ml_table = std::to_array<Operator>({
    {"ai.onnx.ml.ArrayFeatureExtractor", "", array_feature_extractor},
    {"ai.onnx.ml.Binarizer", "threshold", binarizer},
    {"ai.onnx.ml.Normalizer", "norm=MAX|L1|L2", normalizer},
    {"ai.onnx.ml.Scaler", "offset scale", scaler},
});

}  // namespace

std::span<const Operator> ml_operators() { return ml_table; }

}  // namespace baton::onnx

#include "onnx/call.hpp"

#include <algorithm>

#include "core/numbers.hpp"
#include "core/over_limit.hpp"
#include "core/text.hpp"
#include "onnx/tensor_data.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/quantising.hpp"

namespace baton::onnx {

const Value& Call::input(std::size_t index) const {
  if (!has_input(index)) fail("input {} is missing", index);
  return inputs_[index];
}

Values Call::inputs() const {
  Values present = inputs_;
  std::erase_if(present, [](const Value& value) { return !value.is_present(); });
  return present;
}

const Attribute* Call::find(std::string_view attribute) const {
  const auto found = node_.attributes.find(attribute);
  return found == node_.attributes.end() ? nullptr : &found->second;
}

int64_t Call::integer(std::string_view attribute, std::optional<int64_t> otherwise) const {
  const Attribute* found = find(attribute);
  if (found == nullptr && otherwise) return *otherwise;
  if (found == nullptr || found->integers.size() != 1) fail("attribute {} must be an integer", attribute);
  return found->integers.front();
}

double Call::real(std::string_view attribute, double otherwise) const {
  const Attribute* found = find(attribute);
  if (found != nullptr && found->reals.size() != 1) fail("attribute {} must be a float", attribute);
  return found == nullptr ? otherwise : found->reals.front();
}

std::string_view Call::text(std::string_view attribute, std::string_view otherwise) const {
  const Attribute* found = find(attribute);
  if (found != nullptr && !found->text) fail("attribute {} must be a string", attribute);
  return found == nullptr ? otherwise : *found->text;
}

std::optional<std::vector<int64_t>> Call::integers(std::string_view attribute) const {
  const Attribute* found = find(attribute);
  if (found == nullptr) return std::nullopt;
  if (!found->reals.empty() || found->text || found->tensor) fail("attribute {} must be a list of integers", attribute);
  return found->integers;
}

std::vector<double> Call::reals(std::string_view attribute) const {
  const Attribute* found = find(attribute);
  if (found == nullptr) return {};
  if (!found->integers.empty() || found->text || found->tensor)
    fail("attribute {} must be a list of floats", attribute);
  return found->reals;
}

DType Call::dtype(std::string_view attribute, DType otherwise) const {
  return integer(attribute, 0) == 0 ? otherwise : dtype_from_code(integer(attribute));
}

std::optional<std::vector<int64_t>> Call::integers(std::string_view attribute, std::size_t index) const {
  return has_input(index) ? known_integers(index) : integers(attribute);
}

std::optional<std::vector<SymInt>> Call::sizes(std::string_view attribute, std::size_t index) const {
  if (has_input(index)) return known_sizes(index);
  const std::optional<std::vector<int64_t>> numbers = integers(attribute);
  return numbers ? std::optional{std::vector<SymInt>(numbers->begin(), numbers->end())} : std::nullopt;
}

std::vector<SymScalar> Call::known_elements(std::size_t index) const {
  const Value& list = input(index);
  if (element_count(list.shape) > limits::list_length)
    fail<OverLimit>("input {} is {}, but the limit for a list is {} numbers", index, list.shape, limits::list_length);
  if (builder().is_known(list)) return builder().elements(list);
  const std::string_view name = index < node_.inputs.size() ? std::string_view{node_.inputs[index]} : "";
  return known_elements(list, formatted("input {} decides a shape", in_quotes(name)));
}

std::vector<SymScalar> Call::known_elements(const Value& value, std::string_view subject) const {
  if (builder().is_known(value)) return builder().elements(value);
  throw NeedsValues{formatted("{}, so it must follow from sizes, constants and inputs of at most {} elements. Only an "
                              "unedited model that runs by itself may compute it from other data",
                              subject, KnownValues::most_sizes),
                    builder().inputs_behind(value)};
}

std::vector<SymInt> Call::known_sizes(std::size_t index) const {
  if (is_floating(input(index).dtype))
    fail<InvalidType>("input {} is {}, but must be of integers", index, input(index).dtype);
  std::vector<SymInt> all;
  std::ranges::transform(known_elements(index), std::back_inserter(all), &SymScalar::word);
  return all;
}

std::vector<int64_t> Call::known_integers(std::size_t index) const {
  std::vector<int64_t> all;
  std::ranges::transform(known_sizes(index), std::back_inserter(all), &SymInt::pinned);
  return all;
}

std::vector<double> Call::known_reals(std::size_t index) const {
  std::vector<double> all;
  std::ranges::transform(pinned(known_elements(index)), std::back_inserter(all), &Scalar::real);
  return all;
}

std::optional<SymScalar> Call::known_number(std::size_t index) const {
  const Value& given = input(index);
  if (!is_one(element_count(given.shape)) || !builder().is_known_symbolically(given)) return std::nullopt;
  return builder().elements(given).front();
}

Value Call::formula(std::string_view name, const Values& inputs, DType dtype,
                    const std::function<Expr(Exprs)>& element) const {
  const auto lower = [&](SymOperands operands) {
    SymLowered lowered = lower::start_map(name, operands);
    std::vector<Expr> arguments;
    for (const SymOperand& operand : operands)
      arguments.push_back(add_broadcast_input(lowered.problem, operand, dtype));
    const Expr value = element(arguments);
    lower::finish_map(lowered, value, value.dtype() == DType::boolean ? DType::boolean : dtype);
    return lowered;
  };
  return builder().apply(name, lower, inputs);
}

int Call::choice(std::string_view attribute, std::initializer_list<std::string_view> names) const {
  const std::string_view given = text(attribute, *names.begin());
  const auto* const found = std::ranges::find(names, given);
  if (found == names.end()) fail<Unsupported>("{} = {}. Baton takes {}", attribute, in_quotes(given), joined(names));
  return static_cast<int>(found - names.begin());
}

Dims axes_or_all(std::string_view op, const std::optional<std::vector<int64_t>>& given, const SymDims& shape) {
  Dims axes = given ? Dims{*given} : identity_axes(shape.size());
  for (int64_t& axis : axes) axis = checked_axis(op, axis, shape);
  return axes;
}

Value saturating_cast(const Call& call, Value value, DType dtype) {
  if (is_floating(dtype) && size_of(dtype) == 1 && call.integer("saturate", 1) != 0) {
    const double largest = largest_fp8(dtype);
    value = call.map("clamp",
                     {call.cast(value, promote(value.dtype, DType::f32)), SymScalar{-largest}, SymScalar{largest}});
  }
  return call.cast(value, dtype);
}

Value Call::size_list(const SymDims& sizes) const {
  return builder().sizes({sizes.size()}, DType::i64, {sizes.begin(), sizes.end()});
}

}  // namespace baton::onnx

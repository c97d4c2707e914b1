#include "onnx/call.hpp"

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/tensor_data.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

template <class Number>
std::vector<Number> elements_of(const Tensor& tensor, Number (*load)(DType, const void*)) {
  std::vector<Number> values;
  if (tensor.size() == 0) return values;
  const std::byte* origin = tensor.buffer().host() + tensor.byte_offset();
  Dims index = Dims::filled(tensor.rank(), 0);
  do {
    values.push_back(load(tensor.dtype(), origin + (offset_of(index, tensor.strides()) * size_of(tensor.dtype()))));
  } while (next_index(index, tensor.shape()));
  return values;
}

}  // namespace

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

std::optional<std::vector<int64_t>> Call::integers(std::string_view attribute, std::size_t index) const {
  return has_input(index) ? known_integers(index) : integers(attribute);
}

Tensor Call::known(std::size_t index) const {
  if (element_count(input(index).shape) > limits::list_length)
    fail("input {} is {}, but the limit for a list is {} numbers", index, input(index).shape, limits::list_length);
  std::optional<Tensor> tensor = builder_.evaluate(input(index));
  if (!tensor) {
    throw NeedsValues{
        formatted("input {} decides a shape, so it may depend on the model's small inputs but not on its data",
                  in_quotes(node_.inputs[index])),
        builder_.inputs_behind(input(index))};
  }
  return *std::move(tensor);
}

std::vector<int64_t> Call::known_integers(std::size_t index) const {
  if (is_floating(input(index).dtype))
    fail<InvalidType>("input {} is {}, but must be of integers", index, input(index).dtype);
  return elements_of(known(index), load_integer);
}

std::vector<double> Call::known_reals(std::size_t index) const { return elements_of(known(index), load_real); }

std::optional<Scalar> Call::known_number(std::size_t index) const {
  if (element_count(input(index).shape) != 1) return std::nullopt;
  const std::optional<Tensor> tensor = builder_.evaluate(input(index));
  if (!tensor) return std::nullopt;
  return is_floating(tensor->dtype()) ? Scalar{elements_of(*tensor, load_real).front()}
                                      : Scalar{elements_of(*tensor, load_integer).front()};
}

Value Call::map(std::string_view function, std::initializer_list<std::variant<Value, Scalar>> arguments) const {
  lower::Elementwise op{.function = &function_named(function)};
  Values tensors;
  std::vector<Scalar> numbers;
  for (const auto& argument : arguments) {
    if (const Scalar* number = std::get_if<Scalar>(&argument)) {
      op.places.at(tensors.size() + numbers.size()) = lower::place_of(*number);
      numbers.push_back(*number);
    } else {
      tensors.push_back(std::get<Value>(argument));
    }
  }
  return apply(op.function->name, op, tensors, numbers);
}

Value Call::cast(const Value& value, DType dtype) const {
  return value.dtype == dtype ? value : apply("cast", lower::Convert{.dtype = dtype}, {value});
}

Value Call::reshape(const Value& value, const Dims& shape) const { return builder_.view(value, views::reshape(shape)); }

Value Call::permute(const Value& value, const Dims& axes) const { return builder_.view(value, views::permute(axes)); }

Value Call::slice(const Value& value, int64_t axis, int64_t start, int64_t stop, int64_t step) const {
  return builder_.view(value, views::slice(axis, start, stop, step));
}

Value Call::broadcast(const Value& value, const Dims& shape) const {
  return builder_.view(value, views::broadcast_to(shape));
}

Value Call::fold(lower::Statistic statistic, const Value& input, const std::optional<Dims>& axes, bool keepdims) const {
  const std::string_view name = to_string(statistic);
  return apply(name, lower::Fold{statistic, axes ? lower::AxisList::of(name, *axes) : lower::AxisList{}, keepdims},
               {input});
}

Value Call::count_to(int64_t count) const { return apply("arange", lower::Arange{count}, {}, {0, 1}); }

Value Call::number(double value, DType dtype) const {
  return builder_.constant(snapshot_of({}, dtype, std::array{value}));
}

int Call::choice(std::string_view attribute, std::initializer_list<std::string_view> names) const {
  const std::string_view given = text(attribute, *names.begin());
  const auto* const found = std::ranges::find(names, given);
  if (found == names.end()) fail<Unsupported>("{} = {}. Baton takes {}", attribute, in_quotes(given), joined(names));
  return static_cast<int>(found - names.begin());
}

Value saturating_cast(const Call& call, Value value, DType dtype) {
  if (is_floating(dtype) && size_of(dtype) == 1 && call.integer("saturate", 1) != 0) {
    const double largest = dtype == DType::f8e4m3 ? 448 : 57344;
    value = call.map("clamp", {call.cast(value, promote(value.dtype, DType::f32)), Scalar{-largest}, Scalar{largest}});
  }
  return call.cast(value, dtype);
}

Value Call::constant(const Dims& shape, const std::vector<int64_t>& values) const {
  return builder_.constant(snapshot_of(shape, DType::i64, values));
}

}  // namespace baton::onnx

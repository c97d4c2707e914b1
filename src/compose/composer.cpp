#include "compose/composer.hpp"

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::compose {

Value Composer::map(std::string_view function, std::initializer_list<std::variant<Value, SymScalar>> arguments) const {
  lower::Elementwise op{.function = &function_named(function)};
  Values tensors;
  std::vector<SymScalar> numbers;
  for (const auto& argument : arguments) {
    if (const SymScalar* number = std::get_if<SymScalar>(&argument)) {
      op.argument_kinds.at(tensors.size() + numbers.size()) = lower::argument_kind_of(number->dtype());
      numbers.push_back(*number);
    } else {
      tensors.push_back(std::get<Value>(argument));
    }
  }
  return prepare(op.function->name, op, tensors, numbers);
}

Value Composer::cast(const Value& value, DType dtype) const {
  return value.dtype == dtype ? value : prepare("cast", lower::Convert{.dtype = dtype}, {value});
}

Value Composer::widen(const Value& value) const { return cast(value, compute_type(value.dtype)); }

Value Composer::unsqueeze(const Value& value, int64_t axis) const { return view(value, views::unsqueeze(axis)); }

Value Composer::select(const Value& value, int64_t axis, SymInt index) const {
  return view(value, views::select(axis, index));
}

Value Composer::gather(const Value& data, const Value& indices, int64_t axis) const {
  return prepare("gather", lower::Gather{axis}, {data, indices});
}

Value Composer::concat(Values parts, int64_t axis) const {
  if (parts.empty()) fail("there is nothing to concatenate");
  const lower::Concat op{checked_axis("concat", axis, parts.front().shape)};
  while (parts.size() > 1) {
    Values joined;
    for (std::size_t i = 0; i < parts.size(); i += most_parts_at_once) {
      const Values group(parts.begin() + i, parts.begin() + std::min(i + most_parts_at_once, parts.size()));
      joined.push_back(group.size() == 1 ? group.front() : prepare("concat", op, group));
    }
    parts = std::move(joined);
  }
  return parts.front();
}

Value Composer::stack(Values parts, int64_t axis) const {
  for (Value& part : parts) part = unsqueeze(part, axis);
  return concat(std::move(parts), axis);
}

Value Composer::reshape(const Value& value, const SymDims& shape) const { return view(value, views::reshape(shape)); }

Value Composer::permute(const Value& value, const Dims& axes) const { return view(value, views::permute(axes)); }

Value Composer::slice(const Value& value, int64_t axis, SymInt start, SymInt stop, int64_t step) const {
  return view(value, views::slice(axis, start, stop, step));
}

Value Composer::broadcast(const Value& value, const SymDims& shape) const {
  return view(value, views::broadcast_to(shape));
}

Value Composer::reduce(lower::Statistic statistic, const Value& input, const std::optional<Dims>& axes,
                       bool keepdims) const {
  const std::string_view name = to_string(statistic);
  return prepare(name,
                 lower::ReduceAxes{statistic, axes ? lower::AxisList::of(name, *axes) : lower::AxisList{}, keepdims},
                 {input});
}

Value Composer::count_to(SymInt count) const { return prepare("arange", lower::Arange{count}, {}, {0, 1}); }

Value Composer::indices_along(const SymDims& shape, int axis) const {
  SymDims along = SymDims::filled(shape.size() - axis, 1);
  along[0] = shape[axis];
  return reshape(count_to(shape[axis]), along);
}

Value GraphComposer::add_step(std::string_view name, const AnyOp& op, std::span<const Value> inputs,
                              std::span<const SymScalar> scalars, Importance importance) const {
  return builder_.apply(name, op.lower, inputs, scalars, importance == Importance::main ? settings_ : OpSettings{});
}

}  // namespace baton::compose

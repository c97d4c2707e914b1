// One node being imported: its inputs and attributes, and short ways to add steps for it.
#pragma once

#include <initializer_list>
#include <variant>

#include "onnx/model.hpp"
#include "problem/lower/reduction.hpp"

namespace baton::onnx {

using Values = std::vector<Value>;

class Call {
 public:
  Call(Builder& builder, const Node& node, int64_t opset, Values inputs)
      : builder_(builder), node_(node), opset_(opset), inputs_(std::move(inputs)) {}

  int64_t opset() const { return opset_; }
  const Node& node() const { return node_; }
  Builder& builder() const { return builder_; }

  /// Throws InvalidArgument if it is left out.
  const Value& input(std::size_t index) const;
  bool has_input(std::size_t index) const { return index < inputs_.size() && inputs_[index].is_present(); }
  bool has_output(std::size_t index) const { return index < node_.outputs.size() && !node_.outputs[index].empty(); }
  /// Those that are present.
  Values inputs() const;

  bool has(std::string_view attribute) const { return node_.attributes.contains(attribute); }
  /// Without a default, each throws InvalidArgument if the attribute is missing. All do if it is of another type.
  int64_t integer(std::string_view attribute, std::optional<int64_t> otherwise = std::nullopt) const;
  double real(std::string_view attribute, double otherwise) const;
  std::string_view text(std::string_view attribute, std::string_view otherwise) const;
  std::optional<std::vector<int64_t>> integers(std::string_view attribute) const;
  /// A list that was an attribute in early opsets, and is an input in later ones.
  std::optional<std::vector<int64_t>> integers(std::string_view attribute, std::size_t index) const;

  /// The same for a list of sizes, which may depend on free axes.
  std::optional<std::vector<SymInt>> sizes(std::string_view attribute, std::size_t index) const;

  /// An input's elements, which shapes may depend on. Each throws NeedsValues if they depend on the model's inputs.
  std::vector<SymScalar> known_elements(std::size_t index) const;
  std::vector<SymInt> known_sizes(std::size_t index) const;
  /// These two pin what depends on free axes, so they suit axes and scales, and not sizes.
  std::vector<int64_t> known_integers(std::size_t index) const;
  std::vector<double> known_reals(std::size_t index) const;
  /// The one element of an input, if it has just one and that is known.
  std::optional<SymScalar> known_number(std::size_t index) const;

  template <class Op>
  Value apply(std::string_view name, const Op& op, const Values& inputs,
              const std::vector<SymScalar>& scalars = {}) const {
    return builder_.apply(name, [&](SymOperands operands) { return op.lower(operands); }, inputs, scalars);
  }
  /// One of the table of elementwise functions.
  Value map(std::string_view function, std::initializer_list<std::variant<Value, SymScalar>> arguments) const;
  Value cast(const Value& value, DType dtype) const;
  Value reshape(const Value& value, const SymDims& shape) const;
  Value permute(const Value& value, const Dims& axes) const;
  Value slice(const Value& value, int64_t axis, SymInt start, SymInt stop, int64_t step = 1) const;
  Value broadcast(const Value& value, const SymDims& shape) const;
  /// Along the axes given, or all.
  Value reduce(lower::Statistic statistic, const Value& input, const std::optional<Dims>& axes, bool keepdims) const;
  /// 0, 1 and so on, as i64.
  Value count_to(SymInt count) const;
  /// Without axes.
  Value number(double value, DType dtype) const;
  /// The place in `names` of a string attribute's value, whose default is the first. Throws Unsupported for another.
  int choice(std::string_view attribute, std::initializer_list<std::string_view> names) const;
  /// As i64, in a tensor of that shape.
  Value sizes(const Dims& shape, const SymDims& values) const;

 private:
  const Attribute* find(std::string_view attribute) const;

  Builder& builder_;
  const Node& node_;
  int64_t opset_;
  Values inputs_;
};

/// Rounds `value` to `dtype`. For fp8 it first clamps, unless the node says `saturate = 0`.
Value saturating_cast(const Call& call, Value value, DType dtype);

}  // namespace baton::onnx

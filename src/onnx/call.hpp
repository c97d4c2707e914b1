// One node being imported: its inputs and attributes, and short ways to add steps for it.
#pragma once

#include <functional>
#include <initializer_list>

#include "compose/composer.hpp"
#include "onnx/model.hpp"

namespace baton::onnx {

using compose::Values;
using Exprs = std::span<const Expr>;

class Call : public compose::GraphComposer {
 public:
  Call(Builder& builder, const Node& node, int64_t opset, Values inputs)
      : GraphComposer(builder), node_(node), opset_(opset), inputs_(std::move(inputs)) {}

  int64_t opset() const { return opset_; }
  const Node& node() const { return node_; }

  /// The same node and attributes with other inputs, for an operator that is composed of another.
  Call with_inputs(Values inputs) const { return {builder(), node_, opset_, std::move(inputs)}; }
  /// The same with other attributes too. `node` must outlive the result.
  Call with_node(const Node& node, Values inputs) const { return {builder(), node, opset_, std::move(inputs)}; }

  /// Throws InvalidArgument if the input is left out.
  const Value& input(std::size_t index) const;
  /// The result is not present if the input is left out.
  Value optional_input(std::size_t index) const { return has_input(index) ? inputs_[index] : Value{}; }
  bool has_input(std::size_t index) const { return index < inputs_.size() && inputs_[index].is_present(); }
  bool has_output(std::size_t index) const { return index < node_.outputs.size() && !node_.outputs[index].empty(); }
  /// The inputs that are present.
  Values inputs() const;

  bool has(std::string_view attribute) const { return node_.attributes.contains(attribute); }
  /// These getters throw InvalidArgument if the attribute has another type, or is missing and has no default.
  int64_t integer(std::string_view attribute, std::optional<int64_t> otherwise = std::nullopt) const;
  double real(std::string_view attribute, double otherwise) const;
  std::string_view text(std::string_view attribute, std::string_view otherwise) const;
  std::optional<std::vector<int64_t>> integers(std::string_view attribute) const;
  /// Empty if the attribute is missing.
  std::vector<double> reals(std::string_view attribute) const;
  bool flag(std::string_view attribute, bool otherwise = false) const {
    return integer(attribute, otherwise ? 1 : 0) != 0;
  }
  /// The dtype whose ONNX code the attribute holds. A code of 0 counts as missing.
  DType dtype(std::string_view attribute, DType otherwise) const;
  /// A list that was an attribute in early opsets, and is an input in later ones.
  std::optional<std::vector<int64_t>> integers(std::string_view attribute, std::size_t index) const;

  /// The same for a list of sizes, which may depend on free axes.
  std::optional<std::vector<SymInt>> sizes(std::string_view attribute, std::size_t index) const;

  /// An input's elements at trace time, for use in shapes. These throw NeedsValues if the elements depend on the data
  /// of the model's inputs.
  std::vector<SymScalar> known_elements(std::size_t index) const;
  std::vector<SymInt> known_sizes(std::size_t index) const;
  /// These two compile the graph again for each value that a free axis gives. Use them for axes and scales, not sizes.
  std::vector<int64_t> known_integers(std::size_t index) const;
  std::vector<double> known_reals(std::size_t index) const;
  /// The elements of any value. `subject` starts the error's message, as in "the condition decides a branch".
  std::vector<SymScalar> known_elements(const Value& value, std::string_view subject) const;
  /// The only element of an input, if it has exactly one and that is known at trace time.
  std::optional<SymScalar> known_number(std::size_t index) const;

  /// As the Composer's, also for an op whose attributes make no cache key.
  template <class Op>
  Value apply(std::string_view name, const Op& op, const Values& inputs,
              const std::vector<SymScalar>& scalars = {}) const {
    return builder().apply(name, [&](SymOperands operands) { return op.lower(operands); }, inputs, scalars);
  }
  /// A Map of `element` over the broadcast inputs, each of which is read in the compute type of `dtype`. The result has
  /// `dtype`, unless `element` gives a boolean. `name` has static storage.
  Value formula(std::string_view name, const Values& inputs, DType dtype,
                const std::function<Expr(Exprs)>& element) const;
  /// The index in `names` of a string attribute's value. The default is the first name, and any other value throws
  /// Unsupported.
  int choice(std::string_view attribute, std::initializer_list<std::string_view> names) const;
  /// Sizes as an i64 vector, and as an i64 tensor of rank 0.
  Value size_list(const SymDims& sizes) const;
  Value size_scalar(SymInt size) const { return builder().sizes({}, DType::i64, {size}); }

 private:
  const Attribute* find(std::string_view attribute) const;

  const Node& node_;
  int64_t opset_;
  Values inputs_;
};

/// The given axes counted from the front, or all the axes of `shape`.
Dims axes_or_all(std::string_view op, const std::optional<std::vector<int64_t>>& given, const SymDims& shape);

/// The axes of `value` from `first` on.
inline Dims trailing_axes(int first, const Value& value) {
  return identity_axes(value.rank()).slice(first, value.rank());
}

/// Rounds `value` to `dtype`. For fp8 it first clamps, unless the node says `saturate = 0`.
Value saturating_cast(const Call& call, Value value, DType dtype);

}  // namespace baton::onnx

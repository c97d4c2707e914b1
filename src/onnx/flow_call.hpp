// The Call of an operator that handles sequences, optionals or subgraphs.
#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "onnx/call.hpp"

namespace baton::onnx {

/// A sequence exists only while the model is traced, so its length is always known.
using Sequence = std::shared_ptr<const Values>;
/// The sequence of a tensor's equal parts, of which the last may be shorter. Their count may be a free size.
struct EvenSplit {
  Value whole;
  int axis = 0;
  SymInt size = 1;
  bool keeps_axis = true;

  SymInt count() const { return ceil_div(whole.shape[axis], size); }
  Value part(const Call& call, SymInt position) const;
};
/// An optional that holds something is represented by what it holds.
struct EmptyOptional {};

/// What a name in a model stands for.
using Item = std::variant<Value, Sequence, EvenSplit, EmptyOptional>;
using Items = std::vector<Item>;

/// False for an input that is left out.
bool is_present(const Item& item);
bool is_sequence(const Item& item);
/// Throws Unsupported for a sequence that is too long to trace.
void check_sequence_length(int64_t length);
/// Throws InvalidType, which quotes `name`, if the item is a sequence or an empty optional.
const Value& tensor_in(const Item& item, std::string_view name);

/// Call's own functions see only the inputs that are tensors.
class FlowCall : public Call {
 public:
  using RunBody = std::function<Items(const Body&, const Items&)>;

  FlowCall(Builder& builder, const Node& node, int64_t opset, Items inputs, RunBody run);

  const Items& items() const { return items_; }
  /// Each throws InvalidArgument if the input is missing, and `sequence` throws InvalidType if it is something else.
  const Item& item(std::size_t index) const;
  /// Listing an EvenSplit compiles the model again for each count.
  Values sequence(std::size_t index) const;

  /// Inlines one of the node's subgraphs, and returns its outputs.
  Items run(const Body& body, const Items& inputs) const { return run_(body, inputs); }

 private:
  Items items_;
  RunBody run_;
};

}  // namespace baton::onnx

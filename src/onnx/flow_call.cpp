#include "onnx/flow_call.hpp"

#include "core/text.hpp"

namespace baton::onnx {
namespace {

Values tensors_among(const Items& items) {
  Values tensors(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (const Value* tensor = std::get_if<Value>(&items[i])) tensors[i] = *tensor;
  }
  return tensors;
}

}  // namespace

bool is_present(const Item& item) { return !std::holds_alternative<Value>(item) || std::get<Value>(item).is_present(); }

bool is_sequence(const Item& item) {
  return std::holds_alternative<Sequence>(item) || std::holds_alternative<EvenSplit>(item);
}

void check_sequence_length(int64_t length) {
  constexpr int64_t longest_sequence = 4096;
  if (length > longest_sequence)
    fail<Unsupported>("a sequence of {} tensors. The limit is {}", length, longest_sequence);
}

Value EvenSplit::part(const Call& call, SymInt position) const {
  if (!keeps_axis) return call.select(whole, axis, position);
  const SymInt stop = (position + 1) * size;
  return call.slice(whole, axis, position * size, stop - maximum(stop - whole.shape[axis], 0));
}

const Value& tensor_in(const Item& item, std::string_view name) {
  if (const Value* tensor = std::get_if<Value>(&item)) return *tensor;
  fail<InvalidType>("{} is {}, but must be a tensor", in_quotes(name),
                    is_sequence(item) ? "a sequence" : "an empty optional");
}

FlowCall::FlowCall(Builder& builder, const Node& node, int64_t opset, Items inputs, RunBody run)
    : Call(builder, node, opset, tensors_among(inputs)), items_(std::move(inputs)), run_(std::move(run)) {}

const Item& FlowCall::item(std::size_t index) const {
  if (index >= items_.size() || !is_present(items_[index])) fail("input {} is missing", index);
  return items_[index];
}

Values FlowCall::sequence(std::size_t index) const {
  if (!is_sequence(item(index))) fail<InvalidType>("input {} must be a sequence", index);
  if (const auto* listed = std::get_if<Sequence>(&item(index))) return **listed;
  const auto& split = std::get<EvenSplit>(item(index));
  const int64_t count = split.count().pinned();
  check_sequence_length(count);
  Values parts;
  for (int64_t position = 0; position < count; ++position) parts.push_back(split.part(*this, position));
  return parts;
}

}  // namespace baton::onnx

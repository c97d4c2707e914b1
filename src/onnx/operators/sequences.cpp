// Sequences and optionals, in a model without cuts. They exist only at trace time, as lists of values.
#include <algorithm>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/subgraphs.hpp"

namespace baton::onnx {
namespace {

Item sequence_of(Values tensors) {
  check_sequence_length(std::ssize(tensors));
  for (const Value& tensor : tensors) {
    if (!tensor.is_present()) fail("an element of a sequence is missing");
    check_sequence_dtype(tensors.front().dtype, tensor.dtype);
  }
  return std::make_shared<const Values>(std::move(tensors));
}

SymInt length_of_sequence(const FlowCall& call) {
  if (const auto* split = std::get_if<EvenSplit>(&call.item(0))) return split->count();
  if (const auto* listed = std::get_if<Sequence>(&call.item(0))) return std::ssize(**listed);
  fail<InvalidType>("input 0 must be a sequence");
}

/// Input `index` as a position from 0 to `last`, which is also its default. A negative one counts from the end.
SymInt position_in_sequence(const FlowCall& call, std::size_t index, SymInt last) {
  const SymInt length = length_of_sequence(call);
  const std::vector<SymInt> given = call.has_input(index) ? call.known_sizes(index) : std::vector{last};
  if (given.size() != 1) fail("the position must be one number");
  if (given[0] < -length || given[0] > last) return checked_position(given[0].pinned(), length.pinned(), last.pinned());
  return given[0] < 0 ? given[0] + length : given[0];
}

Items construct_sequence(const FlowCall& call) {
  Values tensors;
  for (std::size_t i = 0; i < call.items().size(); ++i)
    tensors.push_back(tensor_in(call.item(i), call.node().inputs[i]));
  return {sequence_of(std::move(tensors))};
}

Items sequence_at(const FlowCall& call) {
  if (!call.has_input(1)) fail("the position is missing");
  const SymInt position = position_in_sequence(call, 1, length_of_sequence(call) - 1);
  if (const auto* split = std::get_if<EvenSplit>(&call.item(0))) return {split->part(call, position)};
  return {std::get<Sequence>(call.item(0))->at(position.pinned())};
}

Items sequence_insert(const FlowCall& call) {
  Values tensors = call.sequence(0);
  tensors.insert(tensors.begin() + position_in_sequence(call, 2, std::ssize(tensors)).pinned(), call.input(1));
  return {sequence_of(std::move(tensors))};
}

Items sequence_erase(const FlowCall& call) {
  Values tensors = call.sequence(0);
  tensors.erase(tensors.begin() + position_in_sequence(call, 1, std::ssize(tensors) - 1).pinned());
  return {sequence_of(std::move(tensors))};
}

Items concat_from_sequence(const FlowCall& call) {
  const int64_t axis = call.integer("axis");
  return {call.flag("new_axis") ? call.stack(call.sequence(0), axis) : call.concat(call.sequence(0), axis)};
}

/// The second input lists the parts' sizes, or is the one size of all parts but the last.
Items split_to_sequence(const FlowCall& call) {
  const Value& input = call.input(0);
  const int axis = checked_axis("split", call.integer("axis", 0), input.shape);
  if (!call.has_input(1)) return {EvenSplit{input, axis, 1, call.flag("keepdims", true)}};
  const std::vector<SymInt> sizes = call.known_sizes(1);
  if (call.input(1).rank() == 0) {
    if (sizes.front() < 1) fail("a part has size {}", sizes.front());
    return {EvenSplit{input, axis, sizes.front()}};
  }
  check_sequence_length(std::ssize(sizes));
  Values parts;
  SymInt start = 0;
  for (const SymInt size : sizes) {
    if (size < 0) fail("a part has size {}", size);
    parts.push_back(call.slice(input, axis, start, start + size));
    start += size;
  }
  if (start != input.shape[axis]) fail("the parts add up to {}, but axis {} of {} does not", start, axis, input.shape);
  return {sequence_of(std::move(parts))};
}

/// Runs the body on each element of the sequences. An input that is a tensor goes to every run.
Items sequence_map(const FlowCall& call) {
  const Body& body = body_of(call, "body");
  const std::size_t length = call.sequence(0).size();
  std::map<std::size_t, Values> sequences;
  for (std::size_t i = 0; i < call.items().size(); ++i) {
    if (!is_sequence(call.items()[i])) continue;
    sequences[i] = call.sequence(i);
    if (sequences[i].size() != length) fail("the sequences have {} and {} tensors", length, sequences[i].size());
  }
  std::vector<Values> lists(body.outputs.size());
  for (std::size_t position = 0; position < length; ++position) {
    Items inputs = call.items();
    for (const auto& [i, tensors] : sequences) inputs[i] = tensors[position];
    const Items outputs = call.run(body, inputs);
    for (std::size_t i = 0; i < lists.size(); ++i) lists[i].push_back(tensor_in(outputs[i], body.outputs[i].name));
  }
  Items results;
  std::ranges::transform(lists, std::back_inserter(results), sequence_of);
  return results;
}

bool has_element(const FlowCall& call) {
  return !call.items().empty() && is_present(call.items()[0]) &&
         !std::holds_alternative<EmptyOptional>(call.items()[0]);
}

Items optional_element(const FlowCall& call) {
  if (!has_element(call)) fail("the optional is empty");
  return {call.item(0)};
}

constexpr auto sequence_table = std::to_array<Operator>({
    {"ConcatFromSequence", "axis new_axis", nullptr, concat_from_sequence},
    {"Identity", "", nullptr, [](const FlowCall& c) { return Items{c.item(0)}; }},
    {"Optional", "type", nullptr,
     [](const FlowCall& c) { return Items{has_element(c) ? c.item(0) : EmptyOptional{}}; }},
    {"OptionalGetElement", "", nullptr, optional_element},
    {"OptionalHasElement", "", nullptr,
     [](const FlowCall& c) { return Items{c.number(has_element(c) ? 1 : 0, DType::boolean)}; }},
    {"SequenceAt", "", nullptr, sequence_at},
    {"SequenceConstruct", "", nullptr, construct_sequence},
    {"SequenceEmpty", "dtype", nullptr, [](const FlowCall& /*call*/) { return Items{sequence_of({})}; }},
    {"SequenceErase", "", nullptr, sequence_erase},
    {"SequenceInsert", "", nullptr, sequence_insert},
    {"SequenceLength", "", nullptr, [](const FlowCall& c) { return Items{c.size_scalar(length_of_sequence(c))}; }},
    {"SequenceMap", "body", nullptr, sequence_map},
    {"SplitToSequence", "axis keepdims", nullptr, split_to_sequence},
});

}  // namespace

std::span<const Operator> sequence_operators() { return sequence_table; }

}  // namespace baton::onnx

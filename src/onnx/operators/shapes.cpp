// ONNX operators that make constants, compute with shapes, or only change how data is viewed.
#include <algorithm>
#include <cmath>

#include "compose/compositions.hpp"
#include "core/text.hpp"
#include "graph/ir/shape_values.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/tensor_data.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

Values constant(const Call& call) {
  if (call.node().attributes.size() != 1) fail("it needs just one value");
  const auto& [name, value] = *call.node().attributes.begin();
  if (value.tensor) return {call.builder().constant(*value.tensor)};
  const bool is_real = name.starts_with("value_float");
  const Dims shape{is_real ? std::ssize(value.reals) : std::ssize(value.integers)};
  const Value list = is_real ? call.builder().constant(snapshot_of(shape, DType::f32, value.reals))
                             : call.builder().constant(snapshot_of(shape, DType::i64, value.integers));
  return {name.ends_with('s') ? list : call.reshape(list, {})};
}

Values constant_of_shape(const Call& call) {
  const auto attribute = call.node().attributes.find("value");
  const bool has_value = attribute != call.node().attributes.end() && attribute->second.tensor;
  const Value element =
      call.builder().constant(has_value ? *attribute->second.tensor : snapshot_of({}, DType::f32, std::array{0.0}));
  return {call.builder().view(call.reshape(element, {}), views::broadcast_to(SymDims{call.known_sizes(0)}))};
}

Values shape(const Call& call) {
  const SymDims& whole = call.input(0).shape;
  const auto clamped = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + whole.size() : at, 0, whole.size());
  };
  const int64_t first = clamped(call.integer("start", 0));
  const int64_t last = std::max(first, clamped(call.integer("end", whole.size())));
  return {call.size_list(whole.slice(static_cast<int>(first), static_cast<int>(last)))};
}

Values range(const Call& call) {
  std::array<SymScalar, 3> limits;
  for (std::size_t i = 0; i < limits.size(); ++i) {
    const std::vector<SymScalar> given = call.known_elements(i);
    if (given.size() != 1) fail("each input must be one number");
    limits[i] = converted(given.front(), is_floating(call.input(0).dtype) ? DType::f64 : DType::i64);
  }
  const auto& [start, stop, step] = limits;
  return {compose::arange(call, start, stop, step.pinned(), call.input(0).dtype)};
}

SymInt count_without_zeros(const SymDims& shape) {
  SymInt count = 1;
  for (const SymInt extent : shape) count *= std::max<SymInt>(extent, 1);
  return count;
}

Values reshape(const Call& call) {
  const Value& input = call.input(0);
  SymDims target{call.known_sizes(1)};
  for (int axis = 0; axis < std::min(target.size(), input.rank()); ++axis) {
    if (target[axis] == 0 && call.integer("allowzero", 0) == 0) target[axis] = input.shape[axis];
  }
  // In an empty tensor a -1 could be any size. It gets the one that it would have if the empty axes had size 1.
  auto* const unknown = std::ranges::find(target, SymInt{-1});
  if (unknown != target.end() && std::ranges::count(target, SymInt{0}) > 0 && element_count(input.shape) == 0)
    *unknown = count_without_zeros(input.shape) / count_without_zeros(target);
  return {call.reshape(input, target)};
}

Values flatten(const Call& call) {
  const SymDims& whole = call.input(0).shape;
  const int64_t given = call.integer("axis", 1);
  const int axis = given == whole.size() ? whole.size() : checked_axis("flatten", given, whole);
  return {call.reshape(call.input(0),
                       {element_count(whole.slice(0, axis)), element_count(whole.slice(axis, whole.size()))})};
}

Values squeeze(const Call& call) {
  const SymDims& whole = call.input(0).shape;
  std::vector<int64_t> axes = call.integers("axes", 1).value_or(std::vector<int64_t>{});
  for (int64_t& axis : axes) axis = checked_axis("squeeze", axis, whole);
  SymDims kept;
  for (int axis = 0; axis < whole.size(); ++axis) {
    const bool goes = axes.empty() ? whole[axis] == 1 : std::ranges::count(axes, axis) > 0;
    if (goes && whole[axis] != 1) fail("axis {} of {} is not of size 1", axis, whole);
    if (!goes) kept.push_back(whole[axis]);
  }
  return {call.reshape(call.input(0), kept)};
}

Values unsqueeze(const Call& call) {
  SymDims grown = call.input(0).shape;
  std::optional<std::vector<int64_t>> axes = call.integers("axes", 1);
  if (!axes) fail("axes is missing");
  const Dims ones = Dims::filled(grown.size() + static_cast<int>(axes->size()), 1);
  for (int64_t& axis : *axes) axis = checked_axis("unsqueeze", axis, ones);
  std::ranges::sort(*axes);
  if (std::ranges::adjacent_find(*axes) != axes->end()) fail("axes names an axis twice");
  for (const int64_t axis : *axes) grown.insert(static_cast<int>(axis), 1);
  return {call.reshape(call.input(0), grown)};
}

Values transpose(const Call& call) {
  Dims axes = identity_axes(call.input(0).rank());
  std::ranges::reverse(axes);
  if (const auto given = call.integers("perm")) axes = Dims{*given};
  return {call.permute(call.input(0), axes)};
}

Values expand(const Call& call) {
  const SymDims wanted{call.known_sizes(1)};
  const std::optional<SymDims> both = broadcast_shapes(call.input(0).shape, wanted);
  if (!both) fail("{} does not broadcast with {}", call.input(0).shape, wanted);
  return {call.broadcast(call.input(0), *both)};
}

Values tile(const Call& call) {
  const std::vector<SymInt> repeats = call.known_sizes(1);
  Value value = call.input(0);
  if (std::ssize(repeats) != value.rank()) fail("there are {} repeats for {}", repeats.size(), value.shape);
  // One copy repeats as many axes as the limit on the rank leaves room for.
  for (int axis = value.rank() - 1; axis >= 0;) {
    SymDims merged = value.shape;
    SymDims split = value.shape;
    SymDims repeated = value.shape;
    do {
      if (!is_one(repeats[axis])) {
        split.insert(axis, 1);
        repeated.insert(axis, repeats[axis]);
        merged[axis] = checked_multiply(merged[axis], repeats[axis]);
      }
      --axis;
    } while (axis >= 0 && split.size() < max_rank);
    value = call.reshape(call.broadcast(call.reshape(value, split), repeated), merged);
  }
  return {value};
}

Values slice(const Call& call) {
  const auto starts = call.sizes("starts", 1);
  const auto ends = call.sizes("ends", 2);
  if (!starts || !ends) fail("starts or ends is missing");
  const Dims in_order = identity_axes(static_cast<int>(starts->size()));
  const std::vector<int64_t> axes = call.integers("axes", 3).value_or(std::vector(in_order.begin(), in_order.end()));
  const std::vector<int64_t> steps =
      call.has_input(4) ? call.known_integers(4) : std::vector<int64_t>(starts->size(), 1);
  if (ends->size() != starts->size() || axes.size() != starts->size() || steps.size() != starts->size()) {
    fail("starts, ends, axes and steps differ in length");
  }
  Value value = call.input(0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    // With a negative step and a start below -extent, ONNX starts at element 0, whereas Python gives nothing.
    const SymInt start = std::max((*starts)[i], -value.shape[checked_axis("slice", axes[i], value.shape)]);
    value = call.slice(value, axes[i], start, (*ends)[i], steps[i]);
  }
  return {value};
}

Values split(const Call& call) {
  const Value& input = call.input(0);
  const int axis = checked_axis("split", call.integer("axis", 0), input.shape);
  const int64_t count = std::ssize(call.node().outputs);
  const std::vector<SymInt> sizes = call.sizes("split", 1).value_or(std::vector<SymInt>{});
  if (call.integer("num_outputs", count) != count || (!sizes.empty() && std::ssize(sizes) != count)) {
    fail("it has {} outputs, but asks for another number of parts", count);
  }
  Values parts;
  SymInt start = 0;
  for (int64_t i = 0; i < count; ++i) {
    const SymInt size =
        sizes.empty() ? std::min(ceil_div(input.shape[axis], count), input.shape[axis] - start) : sizes[i];
    if (size < 0) fail("a part has size {}", size);
    parts.push_back(call.slice(input, axis, start, checked_add(start, size)));
    start += size;
  }
  if (start != input.shape[axis]) fail("the parts add up to {}, but axis {} of {} does not", start, axis, input.shape);
  return parts;
}

constexpr auto shape_table = std::to_array<Operator>({
    {"Concat", "axis", [](const Call& c) { return Values{c.concat(c.inputs(), c.integer("axis"))}; }},
    {"Constant", "value value_float value_floats value_int value_ints", constant},
    {"ConstantOfShape", "value", constant_of_shape},
    {"Expand", "", expand},
    {"Flatten", "axis", flatten},
    {"Range", "stash_type", range},
    {"Reshape", "allowzero", reshape},
    {"Shape", "start end", shape},
    {"Size", "", [](const Call& c) { return Values{c.size_scalar(element_count(c.input(0).shape))}; }},
    {"Slice", "starts ends axes", slice},
    {"Split", "axis num_outputs split", split},
    {"Squeeze", "axes", squeeze},
    {"Tile", "", tile},
    {"Transpose", "perm", transpose},
    {"Unsqueeze", "axes", unsqueeze},
});

}  // namespace

std::span<const Operator> shape_operators() { return shape_table; }

}  // namespace baton::onnx

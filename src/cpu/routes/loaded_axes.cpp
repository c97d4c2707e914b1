#include "cpu/routes/loaded_axes.hpp"

#include <algorithm>
#include <utility>

namespace baton::cpu {
namespace {

/// Two axes of a layout, of which the outer is to join the inner.
struct AxisPair {
  int outer = -1;
  int inner = -1;

  bool operator==(const AxisPair&) const = default;
};

/// The axes of the node's input that the two indices address. Nothing if it uses them in any other way.
std::optional<AxisPair> axes_addressed(const Listing& listing, const Instruction& node, AxisPair indices) {
  if (node.op == Op::read) return indices;
  AxisPair found;
  for (int place = 0; place < node.arguments.size(); ++place) {
    const Instruction& argument = listing.instructions[node.arguments[place]];
    if (argument.op != Op::index || (argument.slot != indices.outer && argument.slot != indices.inner)) continue;
    int& axis = argument.slot == indices.outer ? found.outer : found.inner;
    if (node.op != Op::load || axis >= 0) return std::nullopt;
    axis = place;
  }
  return (found.outer < 0) == (found.inner < 0) ? std::optional{found} : std::nullopt;
}

void merge_if_possible(Problem& map, const Listing& listing, AxisPair indices) {
  std::vector<std::pair<Layout*, AxisPair>> layouts;
  layouts.reserve(map.outputs.size());
  for (Output& output : map.outputs) layouts.emplace_back(&output.operand, indices);
  for (const Instruction& node : listing.instructions) {
    const std::optional<AxisPair> axes = axes_addressed(listing, node, indices);
    if (!axes) return;
    if (node.op != Op::read && node.op != Op::load) continue;
    Layout* const input = &map.inputs[node.slot];
    const auto known = std::ranges::find(layouts, input, &std::pair<Layout*, AxisPair>::first);
    if (known != layouts.end() && known->second != *axes) return;
    if (known == layouts.end()) layouts.emplace_back(input, *axes);
  }
  std::erase_if(layouts, [](const auto& entry) { return entry.second.outer < 0; });
  for (const auto& [layout, axes] : layouts) {
    if (layout->shape[axes.outer] != map.shape[indices.outer] ||
        layout->shape[axes.inner] != map.shape[indices.inner] ||
        layout->strides[axes.outer] != layout->strides[axes.inner] * layout->shape[axes.inner])
      return;
  }
  for (const auto& [layout, axes] : layouts) {
    layout->shape[axes.inner] *= std::exchange(layout->shape[axes.outer], 1);
    layout->strides[axes.outer] = 0;
  }
  map.shape[indices.inner] *= std::exchange(map.shape[indices.outer], 1);
}

}  // namespace

Problem with_loaded_axes_merged(Problem map) {
  const std::vector<Expr> values = output_values(map);
  if (!contains(values, Op::load) || std::ranges::count(values, Op::index, &Expr::op) > 0) return map;
  const Listing listing = flatten(values);
  int outer = -1;
  for (int axis = 0; axis < map.shape.size(); ++axis) {
    if (map.shape[axis] == 1) continue;
    if (outer >= 0) merge_if_possible(map, listing, {outer, axis});
    outer = axis;
  }
  return map;
}

Dims strides_of(const Problem& problem, const Listing& listing, const Instruction& access) {
  const Dims& own = problem.inputs[access.slot].strides;
  if (access.op == Op::read) return own;
  Dims strides = Dims::filled(problem.shape.size(), 0);
  for (int axis = 0; axis < own.size(); ++axis) {
    const Instruction* index = &listing.instructions[access.arguments[axis]];
    while (index->op == Op::add || index->op == Op::subtract) index = &listing.instructions[index->arguments[0]];
    if (index->op == Op::index) strides[index->slot] += own[axis];
  }
  return strides;
}

}  // namespace baton::cpu

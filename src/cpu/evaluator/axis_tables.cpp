#include "cpu/evaluator/axis_tables.hpp"

#include <algorithm>
#include <bit>

#include "cpu/evaluator/affine_load.hpp"
#include "cpu/evaluator/blend.hpp"
#include "problem/slots.hpp"

namespace baton::cpu {
namespace {

/// A table must be read at least this many times over to repay its making.
constexpr int64_t least_reuse = 4;

/// Shifted rows of a load that are at least this long are copied as runs. Shorter ones are faster as a gather.
constexpr int64_t shortest_copied_row = 128;

constexpr int64_t small_map_elements = 64 << 10;

struct Dependence {
  unsigned axes = 0;  ///< A bit for each axis along which the value varies.

  bool is_shifted_index = false;  ///< It is an index plus constants and scalars, so its load can copy runs.
};

std::vector<Dependence> dependences(const Problem& map, const Listing& listing) {
  std::vector<Dependence> all;
  all.reserve(listing.instructions.size());
  for (const Instruction& node : listing.instructions) {
    const bool is_leaf = node.op == Op::constant || node.op == Op::scalar || node.op == Op::index;
    Dependence own{.is_shifted_index = is_leaf || node.op == Op::add || node.op == Op::subtract};
    if (node.op == Op::index) own.axes = 1U << node.slot;
    for (int axis = 0; node.op == Op::read && axis < map.shape.size(); ++axis) {
      if (map.inputs[node.slot].strides[axis] != 0) own.axes |= 1U << axis;
    }
    for (const int argument : node.arguments) {
      own.axes |= all[argument].axes;
      own.is_shifted_index &= all[argument].is_shifted_index;
    }
    all.push_back(own);
  }
  return all;
}

/// Marks the largest Exprs that depend on one axis.
std::vector<bool> choose_tables(const Kernels& kernels, const Problem& map, const Listing& listing,
                                std::span<const Dependence> dependence, Plane plane) {
  const int column_axis = plane.column_axis;
  const int64_t elements = element_count(map.shape);
  // What is computed once for each long row costs less than a table in a small Map, unless it divides.
  const auto divides = [](const Instruction& node) { return node.op == Op::divide || node.op == Op::remainder; };
  const bool are_rows_cheap = elements <= small_map_elements && map.shape[column_axis] >= shortest_copied_row &&
                              std::ranges::none_of(listing.instructions, divides);
  std::vector<bool> is_table(dependence.size());
  const auto consider = [&](int number, bool is_gathered) {
    const auto [axes, is_shifted_index] = dependence[number];
    if (!std::has_single_bit(axes)) return;
    const int axis = std::countr_zero(axes);
    if (axis != column_axis && are_rows_cheap) return;
    const bool is_short_row = is_gathered && axis == column_axis && map.shape[axis] < shortest_copied_row;
    const bool is_computed = listing.instructions[number].op != Op::read && (!is_shifted_index || is_short_row);
    if (is_computed && map.shape[axis] * least_reuse <= elements) is_table[number] = true;
  };
  // An affine load computes no index, so a table of any part of one would only hide its form.
  std::vector<bool> is_needed(dependence.size());
  for (const int root : listing.roots) is_needed[root] = true;
  for (int number = static_cast<int>(dependence.size()) - 1; number >= 0; --number) {
    if (!is_needed[number] || std::has_single_bit(dependence[number].axes)) continue;
    const Instruction& node = listing.instructions[number];
    if (AffineLoad::of(kernels, map, listing, number, plane)) continue;
    const bool gathers = node.op == Op::load && size_of(node.dtype) == 4 && held_size(node.dtype) == 4;
    for (int place = 0; place < node.arguments.size(); ++place) {
      is_needed[node.arguments[place]] = true;
      const bool is_copied = gathers && node.dtype == DType::f32 && is_whole_run(map, listing, node, place, plane);
      consider(node.arguments[place], gathers && !is_copied);
    }
  }
  for (const int root : listing.roots) consider(root, false);
  return is_table;
}

}  // namespace

std::optional<AxisTables> hoist_axis_tables(const Kernels& kernels, const Problem& map, Plane plane) {
  const std::vector<Expr> values = output_values(map);
  if (std::ranges::all_of(values, is_pointwise)) return std::nullopt;
  const Listing listing = flatten(values);
  const std::vector<Dependence> dependence = dependences(map, listing);
  const std::vector<bool> is_table = choose_tables(kernels, map, listing, dependence, plane);
  const int64_t tables = std::ranges::count(is_table, true);
  if (tables == 0 || tables > AxisTables::max_tables) return std::nullopt;

  const std::size_t count = listing.instructions.size();
  std::vector<Expr> original;
  original.reserve(count);
  for (const Instruction& node : listing.instructions) original.emplace_back(node, picked(original, node.arguments));

  AxisTables hoisted{map};
  std::vector<Expr> rebuilt(count);
  const int rank = map.shape.size();
  for (int axis = 0; axis < rank; ++axis) {
    Layout table{Dims::filled(rank, 1), Dims::filled(rank, 0)};
    table.shape[axis] = map.shape[axis];
    table.strides[axis] = map.shape[axis] == 1 ? 0 : 1;
    std::vector<Output> outputs;
    for (std::size_t number = 0; number < count; ++number) {
      if (!is_table[number] || dependence[number].axes != 1U << axis) continue;
      const DType dtype = held_type(original[number].dtype());
      outputs.push_back({original[number], {table, dtype}});
      rebuilt[number] = add_input(hoisted.map, {{map.shape, table.strides}, dtype});
    }
    if (!outputs.empty()) hoisted.axes.push_back({axis, {Map{}, table.shape, map.inputs, std::move(outputs)}});
  }
  for (std::size_t number = 0; number < count; ++number) {
    const Instruction& node = listing.instructions[number];
    if (!is_table[number]) rebuilt[number] = Expr{node, picked(rebuilt, node.arguments)};
  }
  for (std::size_t output = 0; output < values.size(); ++output) {
    hoisted.map.outputs[output].value = rebuilt[listing.roots[output]];
  }
  return hoisted;
}

}  // namespace baton::cpu

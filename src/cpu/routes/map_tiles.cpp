#include "cpu/routes/map_tiles.hpp"

#include <algorithm>

#include "cpu/routes/loaded_axes.hpp"
#include "problem/slots.hpp"

namespace baton::cpu {
namespace {

/// Columns in a tile that transposes, so that both sides move whole cache lines.
constexpr int64_t transposing_width = 32;

/// The same where the output's rows evict each other from the caches, so that each needs a longer run.
constexpr int64_t aliasing_transposing_width = 128;

/// Columns in a large tile that gathers, which leaves it enough rows to repay the set-up of each vector's permutation.
constexpr int64_t gathering_width = 128;
/// The elements in the fewest rows that do so.
constexpr int64_t widest_gather = 4096;

constexpr int64_t least_transposed_elements = 24;

/// A copy's planes of this size are better stacked in deep tiles than cut across.
constexpr int64_t least_stacked_elements = 128;

/// The work between two tiles stalls a copy's stream of stores, so a plain copy has large ones.
constexpr int64_t streamed_tile_elements = 128 << 10;

/// A gather passes over its tile more than once, so that must stay in L2.
constexpr int64_t gathered_tile_elements = 32 << 10;

/// A tile of several planes that is not a plain copy.
constexpr int64_t deep_tile_elements = 8 << 10;

/// The axis other than `excluded` along which the operand's elements lie closest, if it varies along any.
int closest_axis(const Layout& operand, int excluded = Plane::none) {
  int closest = Plane::none;
  for (int axis = operand.rank() - 1; axis >= 0; --axis) {
    if (axis == excluded || operand.shape[axis] == 1 || operand.strides[axis] == 0) continue;
    if (closest == Plane::none || std::abs(operand.strides[axis]) < std::abs(operand.strides[closest])) closest = axis;
  }
  return closest;
}

/// The output's next closest axis, unless the two span so little that a tile would be mostly overhead.
int row_axis_for(const Operand& output, int column_axis) {
  constexpr int64_t smallest_tile = 512;
  int best = closest_axis(output, column_axis);
  if (best == Plane::none) return best;
  const Dims order = memory_order(output);
  for (int place = order.size() - 1; place >= 0 && output.shape[best] * output.shape[column_axis] < smallest_tile;
       --place) {
    const auto axis = static_cast<int>(order[place]);
    if (axis != column_axis && output.shape[axis] >= 4 * output.shape[best]) best = axis;
  }
  return best;
}

/// The axis along which some input is contiguous while it is strided along the columns.
std::optional<int> crossing_axis(const Problem& problem, const Listing& listing, int column_axis) {
  for (const Instruction& instruction : listing.instructions) {
    if (!uses_input(instruction.op)) continue;
    const Layout input{problem.shape, strides_of(problem, listing, instruction)};
    const int closest = closest_axis(input);
    if (input.strides[column_axis] != 0 && closest != Plane::none && closest != column_axis) return closest;
  }
  return std::nullopt;
}

/// Whether a load computes an index from the position along `axis`, as those of a concatenation along it do.
bool computes_indices_along(const Problem& problem, const Listing& listing, int axis) {
  const std::vector<Varies> varies = variation_of(problem, listing, {.column_axis = axis}, Variation::uniform);
  const auto is_computed = [&](int index) {
    return varies[index].across && listing.instructions[index].op != Op::index;
  };
  return std::ranges::any_of(listing.instructions, [&](const Instruction& node) {
    return node.op == Op::load && std::ranges::any_of(node.arguments, is_computed);
  });
}

/// The axis for a tile's columns. Where parts are interleaved, as in a channel shuffle, that is not the innermost one:
/// a strided store costs less than loads of a few elements each.
int column_axis_for(const Problem& problem, const Listing& listing) {
  constexpr int64_t most_interleaved = 4;
  const Operand& output = problem.outputs.front().operand;
  const int innermost = std::max(closest_axis(output), 0);
  const int next = closest_axis(output, innermost);
  const bool interleaves = output.shape[innermost] <= most_interleaved && next != Plane::none &&
                           output.shape[next] >= chunk && computes_indices_along(problem, listing, innermost);
  return interleaves ? next : innermost;
}

/// The axis along which a load takes contiguous runs, such as a sampled image's channels, if it would otherwise pick
/// each element of a row by an index of its own.
std::optional<int> run_axis_for(const Problem& problem, const Listing& listing, int column_axis) {
  for (const Instruction& node : listing.instructions) {
    if (node.op != Op::load) continue;
    const Dims strides = strides_of(problem, listing, node);
    const auto axis = static_cast<int>(std::ranges::find(strides, 1) - strides.begin());
    const bool has_runs = axis < strides.size() && problem.shape[axis] >= chunk && strides[column_axis] == 0;
    if (has_runs && computes_indices_along(problem, listing, column_axis)) return axis;
  }
  return std::nullopt;
}

/// Whether the position along the axis only moves a plain read, or loads that take it as it is and stay in range.
/// Those must be loads of whole rows: a row's index or weight that comes from a table is looked up once for a tile.
bool only_moves_sources(const Problem& problem, const Listing& listing, Plane plane, int axis) {
  if (listing.instructions.size() == 1) return listing.instructions.front().op == Op::read;
  const std::vector<Varies> varies = variation_of(problem, listing, plane, Variation::uniform);
  for (std::size_t number = 0; number < varies.size(); ++number) {
    const Instruction& node = listing.instructions[number];
    if (node.op == Op::read && problem.inputs[node.slot].strides[axis] != 0) return false;
    for (int place = 0; place < node.arguments.size(); ++place) {
      const Instruction& argument = listing.instructions[node.arguments[place]];
      if (argument.op != Op::index || argument.slot != axis) continue;
      const bool stays_inside = node.op == Op::load && problem.inputs[node.slot].shape[place] >= problem.shape[axis];
      if (!stays_inside || !varies[number].across) return false;
    }
  }
  return true;
}

/// Whether the whole Map is one affine load that can cut its tiles along the axis, as a constant Pad or a Concat is.
bool is_affine_along(const Kernels& kernels, const Problem& problem, const Listing& listing, Plane plane, int axis) {
  plane.depth_axis = axis;
  const std::optional<AffineLoad> load = AffineLoad::of(kernels, problem, listing, listing.roots.front(), plane);
  return listing.roots.size() == 1 && load && load->takes_depth();
}

/// The innermost axis outside the plane, unless both are small and a further axis is longer.
int depth_axis_for(const Kernels& kernels, const Problem& problem, const Listing& listing, Plane plane) {
  constexpr int64_t longest_passed_over = 4;
  int best = Plane::none;
  for (int axis = problem.shape.size() - 1; axis >= 0; --axis) {
    if (axis == plane.row_axis || axis == plane.column_axis || problem.shape[axis] == 1) continue;
    if (!only_moves_sources(problem, listing, plane, axis) && !is_affine_along(kernels, problem, listing, plane, axis))
      break;
    if (best == Plane::none || problem.shape[axis] > problem.shape[best]) best = axis;
    const int64_t elements =
        problem.shape[plane.column_axis] * (plane.row_axis == Plane::none ? 1 : problem.shape[plane.row_axis]);
    if (problem.shape[best] > longest_passed_over || elements >= least_stacked_elements) break;
  }
  return best;
}

/// Whether its one output is elements of its inputs as they are held, in rows that can be written where they lie.
bool only_copies(const Problem& map, const Listing& listing, int column_axis) {
  const Operand& output = map.outputs.front().operand;
  const auto computes = [&](const Instruction& node) {
    return is_floating(node.dtype) &&
           (node.dtype != output.dtype || (node.op != Op::select && !uses_input(node.op) && node.op != Op::constant));
  };
  return map.outputs.size() == 1 && output.dtype == DType::f32 && output.strides[column_axis] == 1 &&
         std::ranges::none_of(listing.instructions, computes);
}

int64_t widest_tile(const Problem& map, const TileForm& form, const ExprProgram& program, int64_t capacity) {
  const Plane plane = form.plane;
  // A run's place is computed again for each tile that it crosses.
  if (form.loads_runs) return std::max(2 * transposing_width, capacity / map.shape[plane.row_axis] / chunk * chunk);
  if (form.transposes) {
    const Operand& output = map.outputs.front().operand;
    const bool has_aliasing = output.strides[plane.row_axis] * size_of(output.dtype) % aliasing_pitch_bytes == 0;
    return std::max(has_aliasing ? aliasing_transposing_width : transposing_width,
                    capacity / map.shape[plane.row_axis] / chunk * chunk);
  }
  if (program.gathered_rows() == 0 || plane.row_axis == Plane::none) return capacity;
  const int64_t rows = std::min(map.shape[plane.row_axis], program.gathered_rows());
  const int64_t narrowed = std::clamp(capacity / rows / chunk * chunk, chunk, widest_gather / rows);
  // A row that is only a little wider is left whole, since its remainder would make a tile of its own.
  return map.shape[plane.column_axis] >= 2 * narrowed ? narrowed : capacity;
}

}  // namespace

TileForm tile_form_for(const Kernels& kernels, const Problem& map) {
  const Listing listing = flatten(output_values(map));
  const int column_axis = column_axis_for(map, listing);
  const auto with_depth = [&](Plane plane) {
    plane.depth_axis = depth_axis_for(kernels, map, listing, plane);
    return plane;
  };
  const std::optional<int> crossing = crossing_axis(map, listing, column_axis);
  // A tile of two very short axes would be mostly overhead.
  if (crossing && map.shape[*crossing] * map.shape[column_axis] >= least_transposed_elements) {
    // A tile's rows should be long, even if the store must then transpose.
    const bool has_short_rows = map.shape[column_axis] < std::min(chunk / 2, map.shape[*crossing]);
    return {with_depth(has_short_rows ? Plane{column_axis, *crossing} : Plane{*crossing, column_axis}), true};
  }

  if (const std::optional<int> runs = run_axis_for(map, listing, column_axis))
    return {.plane = {column_axis, *runs}, .transposes = true, .loads_runs = true};

  Operand output = map.outputs.front().operand;
  if (const int innermost = closest_axis(output); innermost > column_axis) output.shape[innermost] = 1;
  const Plane closest = with_depth({closest_axis(output, column_axis), column_axis});
  const bool stacks = closest.row_axis != Plane::none && closest.depth_axis != Plane::none &&
                      map.shape[closest.row_axis] * map.shape[column_axis] >= least_stacked_elements &&
                      only_copies(map, listing, column_axis);
  return {stacks ? closest : with_depth({row_axis_for(output, column_axis), column_axis})};
}

Tiling tiling_for(const Problem& map, const TileForm& form, const ExprProgram& program, int threads) {
  // What passes over a tile more than once needs it to stay in the cache.
  const bool streams = program.is_bufferless() && program.gathered_rows() == 0 && !form.transposes;
  const bool is_one_load = program.takes_depth() && !form.transposes && map.outputs.front().value.op() == Op::load;
  int64_t capacity = streams ? streamed_tile_elements : program.capacity();
  if (is_one_load && !streams) {
    const int64_t columns = std::min(map.shape[form.plane.column_axis], gathering_width);
    capacity = std::clamp(program.tallest() * columns, capacity, gathered_tile_elements);
  }
  Tiling tiling{map.shape, form.plane, capacity, widest_tile(map, form, program, capacity)};
  if (program.takes_depth() && form.plane.depth_axis != Plane::none) {
    const int64_t elements = streams || is_one_load ? gathered_tile_elements : deep_tile_elements;
    tiling.deepen(std::max<int64_t>(std::min(elements / tiling.tile().count(), tiling.count() / (4 * threads)), 1));
  }
  return tiling;
}

}  // namespace baton::cpu

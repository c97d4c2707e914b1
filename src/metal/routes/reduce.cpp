#include "core/text.hpp"
#include "metal/routes/own.hpp"

namespace baton::metal {
namespace {

constexpr std::array<std::string_view, 4> reducer_names{"Sum", "Max", "Min", "ArgMax"};

// With fewer elements than this for each lane of a split, the extra passes would cost more than they save.
constexpr int64_t least_for_a_split_lane = 32;

/// One pass, or if the rows are split, one for each reduction and one for the outputs.
Passes reduce_passes(const RowLayout& row_layout, const Split& split, int64_t reductions, bool has_whole_outputs) {
  if (split.count == 1) return {{row_layout.groups()}};
  Passes passes{std::vector(reductions, row_layout.groups() * split.count),
                reductions * row_layout.count * split.count * largest_reducer_bytes};
  passes.groups.push_back(row_layout.groups() * (has_whole_outputs ? split.count : 1));
  return passes;
}

void write_reductions(ShaderWriter& writer, const Reduce& reduce, const Coordinates& coordinates) {
  std::string calls;
  for (std::size_t i = 0; i < reduce.reductions.size(); ++i) {
    const auto& [combine, value] = reduce.reductions[i];
    writer.term(formatted("Term{}", i), value, coordinates);
    const std::string reducer =
        formatted("{}<{}>", reducer_names[static_cast<int>(combine)], value_type(value.dtype()));
    calls += formatted("  results.result{0} = {1}::result(reduce_row<{1}, Term{0}>(at, split, {0}, results));\n", i,
                       reducer);
  }
  writer.setting("reduction_count", reduce.reductions.size());
  writer.append(formatted(R"(inline Results reduce_each(thread const Operands& at, RowSplit split) {{
  Results results{{}};
{}  return results;
}}
)",
                          calls));
}

Shader write_reduce(const Problem& problem, Extents extents, const RowLayout& row_layout, const Split& split) {
  const auto& reduce = std::get<Reduce>(problem.kind);
  const int kept = problem.shape.size() - reduce.axes;
  ShaderWriter writer{problem, extents, RowLayout::group_size, row_layout.simd_width};
  const Coordinates coordinates{writer.indices("RowIndices", "row_indices", problem.shape.slice(0, kept)),
                                {"position", reduce.axes}};
  row_layout.write(writer);
  writer.size("length", row_layout.length);
  writer.size("row_blocks", row_layout.groups());
  writer.size("splits", split.count);
  writer.size("split_length", split.length);
  writer.include("split_rows");
  write_reductions(writer, reduce, coordinates);

  Dims reduced = problem.shape;
  std::fill(reduced.begin() + kept, reduced.end(), 1);
  // In rows of one element the two sorts of output have the same shape, but only a whole one uses the inputs.
  const auto is_whole = [&](const Output& output) {
    return output.operand.shape != reduced || contains(output.value, Op::read) || !is_pointwise(output.value);
  };
  const bool has_whole_outputs = std::ranges::any_of(problem.outputs, is_whole);
  writer.setting("has_whole_outputs", has_whole_outputs);
  writer.store("store_reduced", reduced, coordinates, std::not_fn(is_whole));
  writer.store("store_whole", problem.shape, coordinates, is_whole);
  return writer.finish("reduce", reduce_passes(row_layout, split, std::ssize(reduce.reductions), has_whole_outputs),
                       RowLayout::group_memory_bytes);
}

}  // namespace

RowLayout::RowLayout(const Gpu& gpu, int64_t count, int64_t length, bool is_contiguous)
    : count(count),
      length(length),
      is_contiguous(is_contiguous),
      simd_width(gpu.has_simdgroup_matrix() ? apple_simd_width : 1) {
  // A row gets more threads until the GPU is full and, if the row is contiguous, until they read whole cache lines.
  constexpr int least_for_a_lane = 4;
  constexpr int lanes_for_a_cache_line = 32;
  const auto gains = [&] {
    return occupancy(gpu, count * lanes) < 1 || (is_contiguous && lanes < lanes_for_a_cache_line);
  };
  while (lanes < group_size && 2 * lanes * least_for_a_lane <= length && gains()) lanes *= 2;
}

void RowLayout::write(ShaderWriter& writer) const {
  writer.size("lanes_are_neighbours", is_contiguous ? 1 : 0);
  writer.size("row_count", count);
  writer.size("lanes", lanes);
  writer.include("reducers");
  writer.include("row_reduction");
}

Variant reduce_variant(const Gpu& gpu, const Problem& problem) {
  const auto& reduce = std::get<Reduce>(problem.kind);
  const int rank = problem.shape.size();
  const int kept = rank - reduce.axes;
  const RowLayout row_layout{gpu, element_count(problem.shape.slice(0, kept)),
                             element_count(problem.shape.slice(kept, rank)),
                             runs_along(problem, reduce.reductions.front().value, rank - 1, kept - 1)};
  const Split split = split_to_fill(gpu, row_layout.groups() * RowLayout::group_size, row_layout.length,
                                    row_layout.lanes * least_for_a_split_lane);
  const auto extra_passes = static_cast<double>(split.count > 1 ? reduce.reductions.size() : 0);
  return {"metal.reduce",
          streaming_seconds(gpu, problem, row_layout.threads() * split.count) +
              extra_passes * gpu.performance.launch_seconds,
          [row_layout, split](const Problem& same, Extents extents) {
            return write_reduce(same, extents, row_layout, split);
          }};
}

}  // namespace baton::metal

#include "core/text.hpp"
#include "metal/routes/own.hpp"

namespace baton::metal {
namespace {

constexpr std::array<std::string_view, 4> reducer_names{"Sum", "Max", "Min", "ArgMax"};

Shader write_reduce(const Problem& problem, Extents extents, const RowLayout& row_layout) {
  const auto& reduce = std::get<Reduce>(problem.kind);
  const int kept = problem.shape.size() - reduce.axes;
  const Coordinates coordinates{{"row", kept}, {"position", reduce.axes}};
  ShaderWriter writer{problem, extents, RowLayout::group_size};
  row_layout.write(writer);

  std::string reductions;
  for (std::size_t i = 0; i < reduce.reductions.size(); ++i) {
    const auto& [combine, value] = reduce.reductions[i];
    writer.pass(formatted("Pass{}", i), value, coordinates);
    const std::string reducer =
        formatted("{}<{}>", reducer_names[static_cast<int>(combine)], value_type(value.dtype()));
    reductions +=
        formatted("  results.result{0} = {1}::result(reduce_row<{1}, Pass{0}>(at, threads, results));\n", i, reducer);
  }
  writer.append(
      formatted("inline Results reduce_each(thread const Operands& at, RowThreads threads) {{\n  Results "
                "results{{}};\n{}  return "
                "results;\n}}\n",
                reductions));

  Dims reduced = problem.shape;
  std::fill(reduced.begin() + kept, reduced.end(), 1);
  // In rows of one element the two sorts of output have the same shape, but only a whole one uses the inputs.
  const auto is_whole = [&](const Output& output) {
    return output.operand.shape != reduced || contains(output.value, Op::read) || !is_pointwise(output.value);
  };
  writer.setting("has_whole_outputs", std::ranges::any_of(problem.outputs, is_whole) ? 1 : 0);
  writer.store("store_reduced", reduced, coordinates, std::not_fn(is_whole));
  writer.store("store_whole", problem.shape, coordinates, is_whole);
  return writer.finish("reduce", row_layout.groups(), RowLayout::group_memory_bytes);
}

}  // namespace

RowLayout::RowLayout(const Gpu& gpu, int64_t count, int64_t length, bool is_contiguous)
    : count(count), length(length), is_contiguous(is_contiguous) {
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
  writer.size("length", length);
  writer.size("lanes", lanes);
  writer.include("row_reduction");
}

Variant reduce_variant(const Gpu& gpu, const Problem& problem) {
  const auto& reduce = std::get<Reduce>(problem.kind);
  const int rank = problem.shape.size();
  const int kept = rank - reduce.axes;
  const RowLayout row_layout{gpu, element_count(problem.shape.slice(0, kept)),
                             element_count(problem.shape.slice(kept, rank)),
                             runs_along(problem, reduce.reductions.front().value, rank - 1, kept - 1)};
  return {"metal.reduce", streaming_seconds(gpu, problem, row_layout.count * row_layout.lanes),
          [row_layout](const Problem& same, Extents extents) { return write_reduce(same, extents, row_layout); }};
}

}  // namespace baton::metal

// Scans, sorts and scatters.
#include <cmath>

#include "core/text.hpp"
#include "metal/routes/own.hpp"
#include "problem/accumulation.hpp"
#include "problem/primitives.hpp"

namespace baton::metal {
namespace {

constexpr int ordering_group_size = 128;

/// A row that is no longer than this gains nothing from a second pass.
constexpr int64_t shortest_scan_chunk = 64;

/// The sort's first pass makes runs of this length, and each later one merges this many runs.
constexpr int64_t first_sorted_run = 32;
constexpr int64_t merged_runs = 4;
constexpr int64_t entry_bytes = 16;

/// In the order of Accumulation: the identity, and the function of `x` and `y`.
constexpr auto accumulation_code = std::to_array<std::array<std::string_view, 2>>({
    {"0", "math::add(x, y)"},
    {"1", "math::multiply(x, y)"},
    {"-infinity()", "x == y ? x + 0.69314718f : math::maximum(x, y) + math::log1p(math::exp(-math::abs(x - y)))"},
});

Shader write_scan(const Problem& problem, Extents extents) {
  const auto& scan = std::get<PrefixScan>(problem.kind);
  const int64_t length = problem.shape.back();
  const int64_t rows = element_count(problem.shape) / length;
  const int64_t chunk_length = std::max(shortest_scan_chunk, static_cast<int64_t>(std::sqrt(length)));
  const int64_t chunks = ceil_div(length, chunk_length);
  const Coordinates coordinates{{"row", problem.shape.size() - 1}, {"column"}};
  const auto& [identity, function] = accumulation_code[static_cast<int>(scan.accumulation)];

  ShaderWriter writer{problem, extents, ordering_group_size};
  writer.setting("is_exclusive", scan.exclusive);
  writer.setting("is_reversed", scan.reverse);
  writer.size("rows", rows);
  writer.size("length", length);
  writer.size("chunks", chunks);
  writer.size("chunk_length", chunk_length);
  writer.append(formatted("inline Value identity() {{ return {}; }}\n", identity));
  writer.append(formatted("inline Value accumulate(Value x, Value y) {{ return {}; }}\n", function));
  writer.source("values", scan.values, coordinates);
  writer.store("store", problem.shape, coordinates);
  return writer.finish("scan", {std::vector(chunks > 1 ? 2 : 1, ceil_div(rows * chunks, ordering_group_size)),
                                rows * chunks * size_of(result_type(problem))});
}

int64_t sort_passes(int64_t length) {
  int64_t passes = length > 0 ? 1 : 0;
  for (int64_t run = first_sorted_run; run < length; run *= merged_runs) ++passes;
  return passes;
}

/// Writes kernels/merge_sort.metal for keys whose first `batch_axes` axes count the rows.
Passes write_merge_sort(ShaderWriter& writer, const Sort& sort, int batch_axes, int64_t kept) {
  const Dims& shape = sort.keys.shape;
  const int64_t rows = element_count(shape.slice(0, batch_axes));
  const int64_t length = element_count(shape) / rows;
  writer.setting("is_descending", sort.descending);
  writer.setting("first_run", first_sorted_run);
  writer.setting("merged_runs", merged_runs);
  writer.size("rows", rows);
  writer.size("length", length);
  writer.size("kept", kept);
  writer.size("sort_passes", sort_passes(length));
  writer.source("keys", sort.keys, {{"row", batch_axes}, {"column", shape.size() - batch_axes}});
  writer.include("merge_sort");
  return {std::vector(sort_passes(length), ceil_div(rows * length, ordering_group_size)),
          2 * rows * length * entry_bytes};
}

Shader write_sort(const Problem& problem, Extents extents) {
  const int batch_axes = problem.shape.size() - 1;
  ShaderWriter writer{problem, extents, ordering_group_size};
  Passes passes = write_merge_sort(writer, std::get<Sort>(problem.kind), batch_axes, problem.shape.back());
  writer.store("store", problem.shape, {{"row", batch_axes}, {"column"}});
  return writer.finish("sort", std::move(passes));
}

Shader write_scatter(const Problem& problem, Extents extents) {
  const auto& scatter = std::get<Scatter>(problem.kind);
  const std::optional<Op> function = function_of(scatter.reduction);
  ShaderWriter writer{problem, extents, ordering_group_size};
  Passes passes = write_merge_sort(writer, Sort{scatter.rows}, 0, element_count(scatter.rows.shape));
  passes.groups.push_back(ceil_div(element_count(problem.shape), ordering_group_size));
  writer.setting("replaces", !function);
  writer.size("elements", element_count(problem.shape));
  writer.size("update_elements", element_count(scatter.updates.shape));  // It only bounds the indices.
  writer.size("slice_length", scatter.slice_length);
  writer.append(formatted("inline Value combine(Value old, Value update) {{ return {}; }}\n",
                          function ? formatted("math::{}(old, update)", primitive(*function).name) : "update"));
  writer.source("data", scatter.data, {{"element", problem.shape.size()}});
  writer.source("updates", scatter.updates, {{"element", scatter.updates.shape.size()}});
  writer.store("store", problem.shape, {{"element", problem.shape.size()}});
  return writer.finish("scatter", std::move(passes));
}

Shader write_scatter_in_place(const Problem& problem, Extents extents) {
  const auto& scatter = std::get<Scatter>(problem.kind);
  const int64_t elements = element_count(scatter.updates.shape);
  ShaderWriter writer{problem, extents, ordering_group_size};
  writer.size("elements", elements);
  writer.size("row_count", element_count(problem.shape) / scatter.slice_length);
  writer.size("slice_length", scatter.slice_length);
  writer.source("rows", scatter.rows, {{"element", scatter.rows.shape.size()}});
  writer.source("updates", scatter.updates, {{"element", scatter.updates.shape.size()}});
  writer.store("store", problem.shape, {{"element", problem.shape.size()}});
  return writer.finish("scatter_in_place", {{ceil_div(std::max<int64_t>(elements, 1), ordering_group_size)}});
}

}  // namespace

Variant scan_variant(const Gpu& gpu, const Problem& problem) {
  return {"metal.scan",
          2 * streaming_seconds(gpu, problem, ceil_div(element_count(problem.shape), shortest_scan_chunk)), write_scan};
}

Variant sort_variant(const Gpu& gpu, const Problem& problem) {
  const Dims& keys = problem.as<Sort>()->keys.shape;
  const auto passes = static_cast<double>(sort_passes(keys.back()));
  return {"metal.sort", passes * streaming_seconds(gpu, problem, element_count(keys)), write_sort};
}

Variant scatter_variant(const Gpu& gpu, const Problem& problem) {
  if (problem.outputs.front().overwrites >= 0)
    return {"metal.scatter", streaming_seconds(gpu, problem, element_count(problem.shape)), write_scatter_in_place};
  const auto passes = static_cast<double>(sort_passes(element_count(problem.as<Scatter>()->rows.shape)) + 1);
  return {"metal.scatter", passes * streaming_seconds(gpu, problem, element_count(problem.shape)), write_scatter};
}

}  // namespace baton::metal

// The families of scans, sorts and scatters. Their kernels read any source and write any outputs, an element at a time.
#include <cmath>

#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"
#include "problem/accumulation.hpp"
#include "problem/primitives.hpp"

namespace baton::cuda {
namespace {

constexpr int ordering_threads = 128;

/// A row with no more elements than this for each member of its team gains nothing from a second launch.
constexpr int64_t shortest_scan_chunk = 64;

/// The sort's first pass makes runs of this length, and each later one merges this many runs.
constexpr int64_t first_sorted_run = 32;
constexpr int64_t merged_runs = 4;
constexpr int64_t entry_bytes = 16;

/// `runs` is as in IndexSpace.
void write_single_outputs(KernelWriter& kernel, const Dims& runs) {
  ExprWriter outputs{kernel, "Outputs", {kernel.spec().problem.shape, runs}};
  outputs.all_outputs();
  outputs.finish();
}

Kernel with_a_thread_for_each(KernelWriter& kernel, int64_t items) {
  kernel.setting("threads", ordering_threads);
  kernel.reaches(items + ordering_threads);
  return kernel.finish({ceil_div(items, ordering_threads), ordering_threads});
}

KernelSequence scan_kernels(const KernelSpec& spec) {
  const auto& scan = std::get<PrefixScan>(spec.problem.kind);
  const Dims& shape = spec.problem.shape;
  const int64_t length = shape.back();
  const int64_t rows = element_count(shape) / length;
  const auto is_along_row = [](const Operand& input) { return std::abs(input.strides.back()) <= 1; };
  const bool takes_warps = length >= warp_size / 2 && std::ranges::all_of(spec.problem.inputs, is_along_row);
  const int team = takes_warps ? warp_size : 1;
  const int64_t balanced = round_up(static_cast<int64_t>(std::sqrt(length) / team) + 1, takes_warps ? 16 : 1) * team;
  const int64_t chunk_length = length <= shortest_scan_chunk * team ? length : std::max(shortest_scan_chunk, balanced);
  const int64_t chunks = ceil_div(length, chunk_length);
  const DType type = result_type(spec.problem);

  KernelSequence sequence;
  const Location totals = sequence.workspace.reserve(chunks > 1 ? rows * chunks * size_of(type) : 0);
  for (const bool writes_totals : {true, false}) {
    if (writes_totals && chunks == 1) continue;
    KernelWriter kernel{spec, "scan"};
    kernel.type("Element", type);
    kernel.setting("team", team);
    kernel.setting("is_product", scan.accumulation == Accumulation::product);
    kernel.setting("is_log_sum_exp", scan.accumulation == Accumulation::log_sum_exp);
    kernel.setting("exclusive", scan.exclusive);
    kernel.setting("reverse", scan.reverse);
    kernel.size("writes_totals", writes_totals ? 1 : 0);
    kernel.size("rows", rows);
    kernel.divisor("rows_divisor", rows);
    kernel.size("length", length);
    kernel.size("chunks", chunks);
    kernel.size("chunk_length", chunk_length);
    kernel.pointer("totals", type, totals);
    write_source(kernel, "Values", scan.values, {shape.size() - 1, 1});
    write_single_outputs(kernel, {shape.size() - 1, 1});
    sequence.kernels.push_back(with_a_thread_for_each(kernel, rows * chunks * team));
  }
  return sequence;
}

/// The run that each warp of kernels/top_k.cu takes. A longer one has fewer keys to insert, and leaves fewer to merge.
int64_t top_k_run(const Gpu& gpu, int64_t rows, int64_t length) {
  constexpr int64_t shortest_run = 1024;
  constexpr int64_t wanted_warps = 16;  // For each multiprocessor.
  const int64_t runs =
      std::clamp<int64_t>(wanted_warps * gpu.multiprocessors / rows, 1, ceil_div(length, shortest_run));
  return ceil_div(length, runs);
}

/// Sorts each row of the keys, whose first `batch_axes` axes count the rows. For a Sort, the last pass writes the
/// outputs. Otherwise it leaves its entries at the place that this returns.
Location add_sort(KernelSequence& sequence, const KernelSpec& spec, const Sort& sort, int batch_axes, int64_t kept) {
  const Dims& shape = sort.keys.shape;
  const int64_t rows = element_count(shape.slice(0, batch_axes));
  const int64_t length = element_count(shape) / rows;
  const bool has_outputs = spec.problem.as<Sort>() != nullptr;
  const bool selects = has_outputs && kept <= warp_size && length > first_sorted_run;
  const int64_t first_run = selects ? top_k_run(spec.gpu, rows, length) : first_sorted_run;
  const int64_t bytes = has_outputs && first_run >= length ? 0 : rows * length * entry_bytes;
  Location from = sequence.workspace.reserve(bytes);
  Location to = sequence.workspace.reserve(bytes);
  for (int64_t run = 1, merged = first_run; run == 1 || run < length; run = merged, merged *= merged_runs) {
    const int64_t items_in_run = std::min(run, kept);
    const int64_t items_in_row = ceil_div(length, run) * items_in_run;
    const bool takes_warps = selects && run == 1;
    KernelWriter kernel{spec, takes_warps ? "top_k" : "sort"};
    kernel.setting("descending", sort.descending);
    kernel.flag("BATON_HAS_OUTPUTS", has_outputs);
    kernel.size("rows", rows);
    kernel.size("length", length);
    kernel.size("kept", kept);
    kernel.size("run", run);
    kernel.size("merged_run", merged);
    kernel.size("runs", ceil_div(length, merged));
    kernel.divisor("rows_divisor", rows);
    kernel.divisor("items_in_run", items_in_run);
    kernel.divisor("items_in_row", items_in_row);
    kernel.pointer("from", DType::u8, from);
    kernel.pointer("to", DType::u8, to);
    kernel.reaches((rows * length) + merged);
    write_source(kernel, "Keys", sort.keys, {batch_axes, shape.size() - batch_axes});
    if (has_outputs) write_single_outputs(kernel, {batch_axes, 1});
    sequence.kernels.push_back(
        with_a_thread_for_each(kernel, rows * (takes_warps ? ceil_div(length, merged) * warp_size : items_in_row)));
    std::swap(from, to);
  }
  return from;
}

KernelSequence sort_kernels(const KernelSpec& spec) {
  const Dims& shape = spec.problem.shape;
  KernelSequence sequence;
  add_sort(sequence, spec, std::get<Sort>(spec.problem.kind), shape.size() - 1, shape.back());
  return sequence;
}

KernelSequence scatter_kernels(const KernelSpec& spec) {
  const auto& scatter = std::get<Scatter>(spec.problem.kind);
  const Dims& shape = spec.problem.shape;
  const int64_t updates = element_count(scatter.rows.shape);
  KernelSequence sequence;
  const Location sorted = updates > 0 ? add_sort(sequence, spec, Sort{scatter.rows}, 0, updates) : Location{};

  KernelWriter kernel{spec, "scatter"};
  const std::optional<Op> function = function_of(scatter.reduction);
  kernel.setting("replaces", !function);
  kernel.macro("BATON_COMBINE(old, update)",
               function ? kernel.text("math::{}(old, update)", primitive(*function).name) : kernel.text("update"));
  kernel.size("elements", element_count(shape));
  kernel.size("updates", updates);
  kernel.size("slice_length", scatter.slice_length);
  kernel.divisor("slice_divisor", scatter.slice_length);
  kernel.pointer("sorted", DType::u8, sorted);
  kernel.reaches(element_count(scatter.updates.shape));
  write_source(kernel, "Data", scatter.data, {shape.size()});
  write_source(kernel, "Updates", scatter.updates, {scatter.updates.shape.size()});
  write_single_outputs(kernel, {shape.size()});
  sequence.kernels.push_back(with_a_thread_for_each(kernel, element_count(shape)));
  return sequence;
}

KernelSequence scatter_in_place_kernels(const KernelSpec& spec) {
  const auto& scatter = std::get<Scatter>(spec.problem.kind);
  const int64_t elements = element_count(scatter.updates.shape);
  KernelWriter kernel{spec, "scatter_in_place"};
  kernel.size("elements", elements);
  kernel.size("rows", element_count(spec.problem.shape) / scatter.slice_length);
  kernel.size("slice_length", scatter.slice_length);
  kernel.divisor("slice_divisor", scatter.slice_length);
  write_source(kernel, "Rows", scatter.rows, {scatter.rows.shape.size()});
  write_source(kernel, "Updates", scatter.updates, {scatter.updates.shape.size()});
  write_single_outputs(kernel, {spec.problem.shape.size()});
  return {{with_a_thread_for_each(kernel, std::max<int64_t>(elements, 1))}};
}

/// About how many launches sort a row of this length.
double sort_passes(int64_t length) {
  return 1 +
         std::ceil(std::log2(std::max(1.0, static_cast<double>(length) / first_sorted_run)) / std::log2(merged_runs));
}

Candidate in_launches(std::string name, double launches, const Gpu& gpu, const Problem& problem,
                      KernelSequence (*write)(const KernelSpec&)) {
  return {.name = std::move(name),
          .seconds = launches * streaming_seconds(gpu, problem),
          .write = write,
          .queueing_seconds = launches * launch_queueing_seconds};
}

}  // namespace

void offer_scan(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  candidates.add(
      in_launches("cuda.scan/chunks", problem.shape.back() > shortest_scan_chunk ? 2 : 1, gpu, problem, scan_kernels));
}

void offer_sort(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  candidates.add(
      in_launches("cuda.sort/merge", sort_passes(problem.as<Sort>()->keys.shape.back()), gpu, problem, sort_kernels));
}

void offer_scatter(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  if (problem.outputs.front().overwrites >= 0)
    return candidates.add(
        {.name = "cuda.scatter/in_place", .seconds = kernel_latency, .write = scatter_in_place_kernels});
  const double launches = sort_passes(element_count(problem.as<Scatter>()->rows.shape)) + 1;
  candidates.add(in_launches("cuda.scatter/sorted", launches, gpu, problem, scatter_kernels));
}

}  // namespace baton::cuda

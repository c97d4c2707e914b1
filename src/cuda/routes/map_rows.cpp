// The variants of kernels/map_rows.cu, for a Map with inputs that are the same in every row.
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"

namespace baton::cuda {
namespace {

constexpr int row_threads = 128;
/// With fewer threads than this for each multiprocessor, the work that they share is no longer the limit.
constexpr int64_t least_threads_in_multiprocessor = 448;

int row_vector_width(const Problem& problem) { return std::min(vector_width(problem.outputs.front().operand), 8); }

int64_t threads_for_rows(const Problem& problem, int rows) {
  const Dims& shape = problem.shape;
  const int row_axis = shape.size() - 2;
  return element_count(shape.slice(0, row_axis)) * ceil_div(shape[row_axis], rows) *
         ceil_div(shape.back(), row_vector_width(problem));
}

Kernel map_rows_kernel(const KernelSpec& spec, int rows) {
  const Dims& shape = spec.problem.shape;
  const int row_axis = shape.size() - 2;
  const int width = row_vector_width(spec.problem);
  KernelWriter kernel{spec, "map_rows"};
  kernel.setting("threads", row_threads);
  kernel.setting("rows", rows);
  kernel.size("batches", element_count(shape.slice(0, row_axis)));
  kernel.size("rows", shape[row_axis]);
  kernel.size("columns", shape.back());
  kernel.divisor("runs_in_batch", ceil_div(shape[row_axis], rows));
  kernel.divisor("vectors_in_row", ceil_div(shape.back(), width));
  kernel.reaches(element_count(shape));
  ExprWriter outputs{kernel, "Outputs", {shape, {row_axis, 1, 1}, width}};
  outputs.all_outputs();
  outputs.finish();
  return kernel.finish({ceil_div(threads_for_rows(spec.problem, rows), row_threads), row_threads});
}

}  // namespace

void offer_map_rows(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const int row_axis = problem.shape.size() - 2;
  if (row_axis < 0 || !std::ranges::all_of(problem.outputs, is_pointwise, &Output::value)) return;
  int shared_bytes = 0;
  for (const Operand& input : problem.inputs) {
    if (std::abs(input.strides.back()) > 1) return;
    if (input.strides[row_axis] == 0 && input.strides.back() != 0) shared_bytes += size_of(input.dtype);
  }
  if (shared_bytes <= size_of(problem.outputs.front().operand.dtype)) return;
  for (const int rows : {2, 4}) {
    const bool fills_gpu = problem.shape[row_axis] >= 4 * rows &&
                           threads_for_rows(problem, rows) >= least_threads_in_multiprocessor * gpu.multiprocessors;
    if (!fills_gpu && candidates.wanted.empty()) continue;
    candidates.add(
        {.name = formatted("cuda.map/rows{}", rows),
         .seconds = candidates.predict([&] { return streaming_seconds(gpu, problem) * (0.8 + (0.2 / rows)); }),
         .write = [rows](const KernelSpec& spec) { return KernelSequence{{map_rows_kernel(spec, rows)}}; }});
  }
}

}  // namespace baton::cuda

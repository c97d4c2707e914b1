// The variant of kernels/transpose.cu, for a Map whose one large input lies in another order than its output.
#include "core/arithmetic.hpp"
#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace {

constexpr int large_tile = 64;
constexpr int small_tile = 32;
constexpr int threads_for_a_line = 4;
/// A shorter axis would leave most of a tile empty.
constexpr int64_t least_transposed_extent = 16;

/// An input that is strided along the output's last axis, and the axis along which it is contiguous.
struct Crossing {
  int input;
  int axis;
};

std::optional<Crossing> only_crossing(const Problem& problem) {
  std::optional<Crossing> found;
  for (int slot = 0; slot < std::ssize(problem.inputs); ++slot) {
    const Dims& strides = problem.inputs[slot].strides;
    if (std::abs(strides.back()) <= 1) continue;
    const auto axis = static_cast<int>(std::ranges::find(strides, 1) - strides.begin());
    if (found || axis == strides.size()) return std::nullopt;
    found = {slot, axis};
  }
  return found;
}

Kernel transpose_kernel(KernelSpec spec, Crossing crossing) {
  const int row_axis = spec.problem.shape.size() - 2;
  swap_axes(spec.problem, crossing.axis, row_axis);
  const Dims& shape = spec.problem.shape;
  const Operand& input = spec.problem.inputs[crossing.input];
  Dims rows_last = identity_axes(shape.size());
  std::swap(rows_last[row_axis], rows_last.back());
  const int tile = std::min(shape[row_axis], shape.back()) <= small_tile ? small_tile : large_tile;
  const int threads = tile * threads_for_a_line;
  const int widest = tile / threads_for_a_line;
  const int64_t tiles_down = ceil_div(shape[row_axis], tile);
  const int64_t tiles_across = ceil_div(shape.back(), tile);

  KernelWriter kernel{spec, "transpose"};
  kernel.type("Element", input.dtype);
  kernel.setting("threads", threads);
  kernel.setting("tile", tile);
  kernel.setting("load_width", vector_width(with_axes(input, rows_last), widest));
  kernel.size("rows", shape[row_axis]);
  kernel.size("columns", shape.back());
  kernel.divisor("tiles_down", tiles_down);
  kernel.divisor("tiles_across", tiles_across);
  kernel.reaches(element_count(shape));
  const Dims runs{row_axis, 1, 1};
  ExprWriter transposed{kernel, "Transposed", {shape, runs}};
  transposed.address(crossing.input);
  transposed.finish();
  ExprWriter outputs{kernel, "Outputs", {shape, runs, vector_width(spec.problem.outputs.front().operand, widest)}};
  outputs.supply(crossing.input);
  outputs.all_outputs();
  outputs.finish();
  return kernel.finish({element_count(shape.slice(0, row_axis)) * tiles_down * tiles_across, threads});
}

}  // namespace

bool offer_transpose(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  if (!std::ranges::all_of(problem.outputs, is_pointwise, &Output::value)) return false;
  const std::optional<Crossing> crossing = only_crossing(problem);
  if (!crossing || inputs_used_by(output_values(problem)).size() < problem.inputs.size()) return false;
  const bool fills_tiles = std::min(problem.shape[crossing->axis], problem.shape.back()) >= least_transposed_extent;
  if (!fills_tiles && candidates.wanted.empty()) return false;
  candidates.add_both_forms({.name = "cuda.map/transpose",
                             .seconds = candidates.predict([&] { return streaming_seconds(gpu, problem); }),
                             .write = [crossing](KernelSpec spec) {
                               return KernelSequence{{transpose_kernel(std::move(spec), *crossing)}};
                             }});
  return true;
}

}  // namespace baton::cuda

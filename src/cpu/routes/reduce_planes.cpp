#include "cpu/routes/reduce_planes.hpp"

#include <algorithm>

#include "cpu/routes/map.hpp"

namespace baton::cpu {
namespace {

constexpr int64_t narrowest_plane = 4;
constexpr int64_t widest_plane = 1024;
/// A column is one running sum, which would round too often over more rows.
constexpr int64_t tallest_plane = 160;
/// In a narrow plane each addition waits for the one before, and only a short one overlaps with the next plane's.
constexpr int64_t tallest_narrow_plane = 40;
constexpr int64_t most_tile_results = 1024;

class PlaneReductionLauncher final : public Launcher {
 public:
  PlaneReductionLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        kernels_(*machine.kernels),
        op_(reduction_of(problem).combine == Combine::max ? WindowOp::max : WindowOp::average),
        slot_(reduction_of(problem).value.slot()),
        strides_(problem.inputs[slot_].strides),
        rows_{0, problem.shape[2]},
        outputs_(kernels_, problem, {.plane = plane, .outputs = all_outputs(problem)}),
        tiling_({problem.shape[0], problem.shape[1], 1}, plane, std::min(outputs_.capacity(), most_tile_results),
                widest_plane) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    auto* const input = reinterpret_cast<float*>(arguments.operands[slot_].pointer());
    parallel_region(threads_, tiling_.count(), [&](TaskRange& tiles) {
      Evaluator evaluator{outputs_, arguments};
      Dims origin{0, 0, 0};
      alignas(cache_line) std::array<float, most_tile_results> results;
      for (const int64_t tile : tiles) {
        const Extent extent = tiling_.locate(tile, origin);
        kernels_.pool_lines(op_, {input + offset_of(origin, strides_), strides_[0], strides_[2]}, {&rows_, 1},
                            {results.data(), extent.columns}, extent);
        const Strided held{reinterpret_cast<std::byte*>(results.data()), extent.columns, 1};
        evaluator.run(origin, extent, {&held, 1});
      }
    });
  }

 private:
  static constexpr Plane plane{.row_axis = 0, .column_axis = 1};

  static const Reduction& reduction_of(const Problem& problem) { return problem.as<Reduce>()->reductions.front(); }

  ThreadBudget threads_;
  const Kernels& kernels_;
  WindowOp op_;
  int slot_;
  Dims strides_;
  PooledLine rows_;
  ExprProgram outputs_;
  Tiling tiling_;
};

}  // namespace

bool reduces_small_planes(const Problem& problem) {
  const Reduce& reduce = *problem.as<Reduce>();
  const Dims& shape = problem.shape;
  if (shape.size() != 3 || reduce.axes != 1 || reduce.reductions.size() != 1) return false;
  const auto& [combine, value] = reduce.reductions.front();
  const auto is_reduced = [](const Output& output) { return output.operand.shape[2] == 1; };
  return (combine == Combine::sum || combine == Combine::max) && value.op() == Op::read &&
         value.dtype() == DType::f32 && problem.inputs[value.slot()].strides[1] == 1 && shape[1] >= narrowest_plane &&
         shape[1] <= widest_plane && shape[2] > 1 &&
         shape[2] <= (shape[1] > 2 * chunk ? tallest_plane : tallest_narrow_plane) &&
         std::ranges::all_of(problem.outputs, is_reduced);
}

Prepared prepare_plane_reduction(const Machine& machine, const Problem& problem, int threads) {
  return {std::make_shared<PlaneReductionLauncher>(machine, problem, threads)};
}

}  // namespace baton::cpu

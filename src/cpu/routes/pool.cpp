// Pooling. A window of h × w costs h·w for each output when it slides as a whole, and only h + w when a pass along the
// lines is followed by one down the columns.
#include <algorithm>

#include "cpu/routes/banded_window.hpp"
#include "cpu/routes/planar_pool.hpp"
#include "cpu/routes/sliding_window.hpp"
#include "problem/slots.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view pool_family = "cpu.pool";

/// Smaller windows gain less than the trip through memory costs.
constexpr int64_t least_separable_taps = 16;

/// A Pool as two. `across` writes its one output, and `down` reads that as its last input.
struct PoolPasses {
  explicit PoolPasses(const Problem& problem) : across(problem), down(problem) {
    Pool& first = std::get<Pool>(across.kind);
    Pool& second = std::get<Pool>(down.kind);
    across.shape[1] = first.image.shape[1];
    const Operand lines{row_major(across.shape), result_type(problem)};
    across.outputs = {{Expr::result(0, lines.dtype), lines}};
    second.image = {add_input(down, lines), lines.shape};
    leave_axis_alone(first.window, 0);
    leave_axis_alone(second.window, 1);
  }

  static void leave_axis_alone(Window& window, int axis) {
    window.size[axis] = window.stride[axis] = window.dilation[axis] = 1;
    window.pad_before[axis] = window.pad_after[axis] = 0;
  }

  Problem across;
  Problem down;
};

class SeparablePoolLauncher final : public Launcher {
 public:
  SeparablePoolLauncher(const Machine& machine, const PoolPasses& passes, int threads)
      : across_(prepare_sliding_window(machine, passes.across, threads)),
        down_(prepare_sliding_window(machine, passes.down, threads)),
        input_count_(std::ssize(passes.across.inputs)),
        lines_bytes_(
            round_up(element_count(passes.across.shape) * size_of(result_type(passes.across)), allocation_alignment)) {}

  int64_t workspace_bytes() const { return lines_bytes_ + std::max(across_.workspace_bytes, down_.workspace_bytes); }

  /// With the intermediate result between the inputs and the outputs, one list of operands serves both passes.
  void launch(const Arguments& arguments, Queue& queue) const override {
    std::array<Address, max_operands + 1> operands;
    std::ranges::copy(arguments.operands.first(input_count_), operands.begin());
    operands[input_count_] = arguments.workspace;
    std::ranges::copy(arguments.operands.subspan(input_count_), operands.begin() + input_count_ + 1);
    const Arguments of_passes{operands, arguments.scalars, arguments.workspace + lines_bytes_};
    across_.launcher->launch(of_passes, queue);
    down_.launcher->launch(of_passes, queue);
  }

 private:
  Prepared across_;
  Prepared down_;
  int64_t input_count_;
  int64_t lines_bytes_;
};

}  // namespace

void offer_pool(const OfferContext& context) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  context.add(
      pool_family, "", [&](int threads) { return sliding_window_cycles(machine, problem, threads); },
      prepare_sliding_window);
  if (can_run_in_bands(problem)) {
    context.add(
        pool_family, "banded", [&](int threads) { return banded_window_cycles(machine, problem, threads); },
        prepare_banded_window);
  }
  if (can_pool_planes(problem)) {
    context.add(
        pool_family, "planar", [&](int threads) { return planar_pool_cycles(machine, problem, threads); },
        prepare_planar_pool);
  }

  const Pool& pool = *problem.as<Pool>();
  const auto [height, width] = pool.window.size;
  const bool may_gain = std::min(height, width) > 1 && height * width >= least_separable_taps;
  if (!is_floating(pool.image.dtype()) || element_count(pool.image.shape) == 0) return;
  if (!may_gain && !context.is_binding()) return;
  const auto cycles = [&](int threads) {
    const PoolPasses passes{problem};
    return sliding_window_cycles(machine, passes.across, threads) + fork_join_cycles(threads) +
           sliding_window_cycles(machine, passes.down, threads);
  };
  context.add(pool_family, "separable", cycles, [](const Machine& described, const Problem& pooling, int threads) {
    const auto launcher = std::make_shared<SeparablePoolLauncher>(described, PoolPasses{pooling}, threads);
    return Prepared{launcher, launcher->workspace_bytes()};
  });
}

}  // namespace baton::cpu

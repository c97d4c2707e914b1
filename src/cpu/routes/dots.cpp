// A few rows against a matrix that is contiguous along k: each element of B is read once, where it lies.
#include <algorithm>

#include "core/text.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/left_factor.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view dot_family = "cpu.dot";

/// A multiple of the rows of B that any kernel takes at once.
constexpr int64_t task_columns = 48;

class DotLauncher final : public Launcher {
 public:
  DotLauncher(const Machine& machine, const Problem& problem, int threads)
      : team_(machine.team(threads)),
        size_(product_size(problem)),
        word_bytes_(size_of(result_type(problem))),
        dot_(machine.kernels->dot(result_type(problem))),
        follows_streams_(machine.follows_streams),
        left_(machine, problem, widening_arithmetic(machine, result_type(problem)), 1),
        right_slot_(*plain_input(problem.as<Matmul>()->b)),
        right_(problem.inputs[right_slot_]),
        epilogue_(*machine.kernels, problem, {.uses_finish = false}) {}

  int64_t workspace_bytes() const { return left_.staged_bytes(); }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const std::byte* const left = left_.start(arguments, arguments.workspace.pointer());
    const int64_t parts = ceil_div(size_.n, task_columns);
    for_each_task(team_, size_.batch * parts, [&](int64_t task) {
      const int64_t batch = task / parts;
      const int64_t column = task % parts * task_columns;
      Multiplication rows;
      left_.locate(left, {.batch = batch}, nullptr, rows);
      const int64_t pitch = right_.strides.back();
      std::byte* const right =
          arguments.operands[right_slot_].pointer() + (batch_offset(right_, batch) + column * pitch) * word_bytes_;

      alignas(cache_line) std::array<std::byte, most_dotted_rows * task_columns * sizeof(double)> sums;
      const Extent extent{size_.m, std::min(task_columns, size_.n - column)};
      const Rows out{sums.data(), extent.columns};
      dot_({extent,
            size_.k,
            {const_cast<std::byte*>(rows.a), rows.a_pitch / word_bytes_},
            {right, pitch},
            out,
            follows_streams_});
      epilogue_.complete(arguments, {batch * size_.m, column}, extent, out);
    });
  }

 private:
  Team team_;
  ProductSize size_;
  int64_t word_bytes_;
  Dot dot_;
  bool follows_streams_;
  LeftFactor left_;
  int right_slot_;
  Layout right_;
  Epilogue epilogue_;
};

}  // namespace

void offer_dot(const Offering& offering) {
  const Machine& machine = offering.machine;
  const Problem& problem = *offering.problem;
  const Source& b = problem.as<Matmul>()->b;
  const ProductSize size = product_size(problem);
  if (b.dtype() != DType::f32 && b.dtype() != DType::f64) return offering.refuse(dot_family, "needs f32 or f64 inputs");
  if (size.m > most_dotted_rows) return offering.refuse(dot_family, formatted("takes up to {} rows", most_dotted_rows));
  if (!plain_input(b) || problem.inputs[*plain_input(b)].strides[b.shape.size() - 2] != 1) {
    return offering.refuse(dot_family, "needs b to be contiguous along k");
  }
  const Arithmetic arithmetic = widening_arithmetic(machine, b.dtype());
  const int64_t lanes = machine.kernels->lanes(b.dtype());
  const int64_t columns = round_up(std::min(size.n, task_columns), 6);
  // With many rows, both factors come from the second-level cache at each pass.
  const double slowdown = size.m > 8 ? 1.8 : 1.1;
  const double sum = static_cast<double>(round_up(size.k, lanes)) / arithmetic.words_per_cycle * slowdown + 6;
  const double task = 250 + static_cast<double>(size.m * columns) * sum;
  const int64_t tasks = size.batch * ceil_div(size.n, task_columns);
  const double staging = is_left_staged(problem, arithmetic) ? staging_cycles(machine, problem.as<Matmul>()->a, 1) : 0;
  const double bytes = cost_of(problem).bytes;
  offering.add(
      dot_family, "",
      [&](int threads) {
        const auto busy = static_cast<int>(std::min<int64_t>(threads, tasks));
        return staging +
               overlapped(static_cast<double>(ceil_div(tasks, threads)) * task, traffic_cycles(machine, bytes, busy));
      },
      [](const Machine& described, const Problem& product, int threads) {
        const auto launcher = std::make_shared<DotLauncher>(described, product, threads);
        return Prepared{launcher, launcher->workspace_bytes()};
      });
}

}  // namespace baton::cpu

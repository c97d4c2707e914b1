// GEMV, and products of up to 16 rows, with a B that is contiguous along k. Each element of B is read once, in place.
#include <algorithm>

#include "core/text.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/operand_a.hpp"
#include "cpu/routes/operand_b.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view dot_family = "cpu.dot";

/// A multiple of the rows of B that any kernel takes at once.
constexpr int64_t least_task_columns = 48;
constexpr int64_t task_sums = max_gemv_rows * least_task_columns;

/// Longer tasks stream better, so long as each thread gets several.
int64_t columns_per_task(const ProductSize& size, int threads) {
  constexpr int64_t tasks_per_thread = 8;
  const int64_t most = std::min(task_sums / size.m, size.batch * size.n / (tasks_per_thread * threads));
  return std::max<int64_t>(most / least_task_columns, 1) * least_task_columns;
}

class GemvLauncher final : public Launcher {
 public:
  GemvLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        size_(product_size(problem)),
        task_columns_(columns_per_task(size_, threads)),
        word_bytes_(size_of(result_type(problem))),
        gemv_(machine.kernels->gemv(result_type(problem))),
        has_stream_prefetcher_(machine.has_stream_prefetcher),
        a_(machine, problem, widening_arithmetic(machine, result_type(problem)), 1),
        b_slot_(*plain_input(problem.as<Matmul>()->b)),
        b_(problem.inputs[b_slot_]),
        epilogue_(*machine.kernels, problem, {.uses_post_ops = false}) {}

  int64_t workspace_bytes() const { return a_.staged_bytes(); }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const std::byte* const a = a_.start(arguments, arguments.workspace.pointer());
    const int64_t parts = ceil_div(size_.n, task_columns_);
    parallel_for(threads_, size_.batch * parts, [&](int64_t task) {
      const int64_t batch = task / parts;
      const int64_t column = task % parts * task_columns_;
      GemmBlock rows;
      a_.locate(a, {.batch = batch}, nullptr, rows);
      const int64_t pitch = b_.strides.back();
      std::byte* const b =
          arguments.operands[b_slot_].pointer() + (batch_offset(b_, batch) + column * pitch) * word_bytes_;

      alignas(cache_line) std::array<std::byte, task_sums * sizeof(double)> sums;
      const Extent extent{size_.m, std::min(task_columns_, size_.n - column)};
      const Rows out{sums.data(), extent.columns};
      gemv_({extent,
             size_.k,
             {const_cast<std::byte*>(rows.a), rows.a_pitch / word_bytes_},
             {b, pitch},
             out,
             has_stream_prefetcher_});
      epilogue_.complete(arguments, {batch * size_.m, column}, extent, out);
    });
  }

 private:
  ThreadBudget threads_;
  ProductSize size_;
  int64_t task_columns_;
  int64_t word_bytes_;
  GemvKernel gemv_;
  bool has_stream_prefetcher_;
  OperandA a_;
  int b_slot_;
  Layout b_;
  Epilogue epilogue_;
};

}  // namespace

void offer_gemv(const OfferContext& context) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  const Source& b = problem.as<Matmul>()->b;
  const ProductSize size = product_size(problem);
  if (b.dtype() != DType::f32 && b.dtype() != DType::f64) return context.refuse(dot_family, "needs f32 or f64 inputs");
  if (size.m > max_gemv_rows) return context.refuse(dot_family, formatted("takes up to {} rows", max_gemv_rows));
  if (!plain_input(b) || (problem.inputs[*plain_input(b)].strides[b.shape.size() - 2] != 1 && size.k > 1)) {
    return context.refuse(dot_family, "needs b to be contiguous along k");
  }
  if (requires_packed_b(context.machine, problem)) return context.refuse(dot_family, needs_second_copy);
  const Arithmetic arithmetic = widening_arithmetic(machine, b.dtype());
  const int64_t lanes = machine.kernels->lanes(b.dtype());
  const int64_t columns = round_up(std::min(size.n, least_task_columns), 6);
  // With many rows, both operands come from the second-level cache at each pass.
  const double slowdown = size.m > 8 ? 1.8 : 1.1;
  const double sum = static_cast<double>(round_up(size.k, lanes)) / arithmetic.words_per_cycle * slowdown + 6;
  const double task = 250 + static_cast<double>(size.m * columns) * sum;
  const int64_t tasks = size.batch * ceil_div(size.n, least_task_columns);
  const double staging = is_a_staged(problem, arithmetic) ? staging_cycles(machine, problem.as<Matmul>()->a, 1) : 0;
  const double bytes = cost_of(problem).bytes;
  context.add(
      dot_family, "",
      [&](int threads) {
        const auto busy = static_cast<int>(std::min<int64_t>(threads, tasks));
        return staging +
               overlapped(static_cast<double>(ceil_div(tasks, threads)) * task, traffic_cycles(machine, bytes, busy));
      },
      [](const Machine& described, const Problem& product, int threads) {
        const auto launcher = std::make_shared<GemvLauncher>(described, product, threads);
        return Prepared{launcher, launcher->workspace_bytes()};
      });
}

}  // namespace baton::cpu

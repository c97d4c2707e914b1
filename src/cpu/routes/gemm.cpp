// Matrix products and convolutions (as implicit GEMM), in one loop nest around the microkernel.
//
// A task is a rectangle of the output. It walks along k in blocks whose part of B fits in L2, and passes its rows over
// each block, a group at a time. blocking.hpp chooses the sizes. There is no split-K and tasks share nothing that they
// write, so a product needs no barrier and gives the same bits on every run.
//
// Between blocks of k the partial sums wait in the output if its dtype can hold them, and otherwise in a buffer.
#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "cpu/routes/blocking.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/filter_format.hpp"
#include "cpu/routes/operand_b.hpp"

namespace baton::cpu {
namespace {

/// With more rows of A, packing B costs less than reading it across its rows.
constexpr int64_t most_rows_in_place = 48;

class GemmLauncher final : public Launcher {
 public:
  GemmLauncher(const Machine& machine, const Problem& problem, const ProductWork& work, int threads)
      : threads_(machine.budget(threads)),
        work_(work),
        blocking_(choose_blocking(machine, work, threads)),
        is_conv_(problem.as<Conv>() != nullptr),
        panel_columns_(machine.kernels->panel_columns(work.arithmetic.sum)),
        panels_(ceil_div(work.size.n, panel_columns_)),
        k_blocks_(blocking_.segment_parts * blocking_.depth_parts),
        tasks_(work.size.batch * blocking_.row_parts * blocking_.column_parts),
        a_(machine, problem, work.arithmetic, threads),
        b_(*machine.kernels, problem, work.arithmetic),
        epilogue_(*machine.kernels, problem,
                  {.crosses_axes = is_conv_, .takes_bf16 = work.arithmetic.a == DType::bf16}) {
    const auto [rows, columns] = blocking_.task;
    if (work.packing_mode == PackingMode::packed) sums_offset_ = b_.packed_bytes({blocking_.block_words, columns});
    int64_t buffered_rows = epilogue_.is_direct() ? 0 : std::min(blocking_.group_rows, rows);
    if (k_blocks_ > 1 && !epilogue_.stores_sums()) buffered_rows = rows;
    thread_bytes_ =
        round_up(sums_offset_ + buffered_rows * columns * work.arithmetic.word_bytes(), allocation_alignment);
  }

  static Prepared prepare(const Machine& machine, const Problem& problem, const ProductWork& work, int threads) {
    const auto launcher = std::make_shared<GemmLauncher>(machine, problem, work, threads);
    Prepared prepared{launcher, threads * launcher->thread_bytes_ + launcher->a_.staged_bytes()};
    if (work.packing_mode == PackingMode::prepacked)
      prepared.packings = {launcher->b_.packing(machine.budget(machine.threads))};
    return prepared;
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const workspace = arguments.workspace.pointer();
    const std::byte* const a_data = a_.start(arguments, workspace + threads_.size * thread_bytes_);
    parallel_region(threads_, tasks_, [&](TaskRange& tasks) {
      for (const int64_t task : tasks) run_task(arguments, a_data, task, workspace + tasks.thread() * thread_bytes_);
    });
  }

 private:
  struct Task {
    int64_t batch;
    Interval rows;
    Interval columns;
  };

  Task task_at(int64_t number) const {
    const int64_t row_parts = blocking_.row_parts;
    const int64_t column_parts = blocking_.column_parts;
    const int64_t part = number % (row_parts * column_parts);
    const bool by_rows = blocking_.rows_are_outer;
    const Interval panels = part_of(panels_, column_parts, by_rows ? part % column_parts : part / row_parts);
    const int64_t column = panels.first * panel_columns_;
    return {number / (row_parts * column_parts),
            part_of(work_.size.m, row_parts, by_rows ? part / column_parts : part % row_parts),
            {column, std::min(panels.size * panel_columns_, work_.size.n - column)}};
  }

  BlockOfA block_at(int64_t batch, int64_t k_block) const {
    return {.batch = batch,
            .segments = part_of(work_.row.segments, blocking_.segment_parts, k_block / blocking_.depth_parts),
            .words = part_of(work_.row.depth, blocking_.depth_parts, k_block % blocking_.depth_parts)};
  }

  Interval words_of(const BlockOfA& block) const {
    return {block.segments.first * work_.row.depth + block.words.first, block.segments.size * block.words.size};
  }

  Panels panels_of(const std::byte* b_data, const Task& task, Interval words, std::byte* scratch) const {
    switch (work_.packing_mode) {
      case PackingMode::prepacked: return b_.prepacked(b_data, task.batch, words.first, task.columns.first);
      case PackingMode::in_place: return b_.in_place(b_data, task.batch, words.first, task.columns.first);
      default: return b_.pack(b_data, task.batch, words, task.columns, scratch);
    }
  }

  /// The block of B that this thread is likely to need after `k_block` of task `number`, unless that is the same one.
  Prefetch next_block(const std::byte* b_data, Task task, int64_t number, int64_t k_block) const {
    if (++k_block == k_blocks_) {
      if (number + 1 == tasks_) return {};
      const Task last = std::exchange(task, task_at(number + 1));
      if (k_blocks_ == 1 && last.batch == task.batch && last.columns.first == task.columns.first) return {};
      k_block = 0;
    }
    const Interval words = words_of(block_at(task.batch, k_block));
    return work_.packing_mode == PackingMode::prepacked ? b_.prepacked_runs(b_data, task.batch, words, task.columns)
                                                        : b_.input_runs(b_data, task.batch, words, task.columns);
  }

  void run_task(const Arguments& arguments, const std::byte* a_data, int64_t number, std::byte* scratch) const {
    const std::byte* const b_data = arguments.operands[b_.slot()].pointer();
    const Task task = task_at(number);
    const Corner first = is_conv_ ? Corner{0, task.batch * work_.size.n} : Corner{task.batch * work_.size.m, 0};
    const bool may_skip_padding = !is_floating(work_.arithmetic.sum) ||
                                  (work_.packing_mode == PackingMode::prepacked && b_.may_skip_padding(b_data));
    std::array<const std::byte*, table_size> table;
    for (int64_t k_block = 0; k_block < k_blocks_; ++k_block) {
      BlockOfA block = block_at(task.batch, k_block);
      const Panels panels = panels_of(b_data, task, words_of(block), scratch);
      const bool is_last = k_block + 1 == k_blocks_;
      for (int64_t done = 0; done < task.rows.size; done += block.rows.size) {
        block.rows = {task.rows.first + done, next_group(task.rows.size - done)};
        const Corner corner{first.row + block.rows.first, first.column + task.columns.first};
        const Extent extent{block.rows.size, task.columns.size};
        const bool waits_in_buffer = k_blocks_ > 1 && !epilogue_.stores_sums();
        const int64_t place = waits_in_buffer ? done * extent.columns * work_.arithmetic.word_bytes() : 0;
        const Rows buffer{scratch + sums_offset_ + place, extent.columns};
        const PostOps post_ops = epilogue_.post_ops(arguments, corner, buffer);

        GemmBlock product{
            .extent = extent,
            .padding = may_skip_padding ? padding_entry() : nullptr,
            .b = panels.data,
            .b_pitch = panels.pitch,
            .panel_stride = panels.stride,
            .next = done + extent.rows == task.rows.size ? next_block(b_data, task, number, k_block) : Prefetch{},
            .post_ops =
                post_ops_of_k_block(post_ops, waits_in_buffer ? buffer : Rows{post_ops.out}, k_block == 0, is_last)};
        if (is_last && product.next.runs == 0) product.next = epilogue_.planar_output(arguments, corner, extent);
        a_.locate(a_data, block, table.data(), product);
        blocking_.paced_columns == 0 ? work_.arithmetic.multiply(product) : multiply_paced(product);
        if (is_last) epilogue_.complete(arguments, corner, extent, buffer);
      }
    }
  }

  /// Multiplies `paced_columns` at a time. B is in place, so its elements are as wide as the sums.
  void multiply_paced(GemmBlock part) const {
    const int64_t bytes = blocking_.paced_columns * work_.arithmetic.word_bytes();
    part.next = {};
    for (int64_t left = part.extent.columns;; part.b += bytes) {
      part.extent.columns = std::min(left, blocking_.paced_columns);
      work_.arithmetic.multiply(part);
      left -= part.extent.columns;
      if (left == 0) return;
      for (PostOpRows* matrix : {&part.post_ops.out, &part.post_ops.addend, &part.post_ops.bias}) {
        if (matrix->data != nullptr) matrix->data += bytes;
      }
    }
  }

  /// The last two groups share their rows evenly, so that neither is short.
  int64_t next_group(int64_t rows_left) const {
    if (rows_left <= blocking_.group_rows) return rows_left;
    return std::min(blocking_.group_rows, round_up(rows_left / 2, microtile_rows));
  }

  ThreadBudget threads_;
  ProductWork work_;
  Blocking blocking_;
  bool is_conv_;
  int64_t panel_columns_;
  int64_t panels_;
  int64_t k_blocks_;
  int64_t tasks_;
  OperandA a_;
  OperandB b_;
  Epilogue epilogue_;

  // A thread's workspace holds a block of B and the sums, each where it is needed.
  int64_t thread_bytes_ = 0;
  int64_t sums_offset_ = 0;
};

ProductWork describe_work(const Machine& machine, const Problem& problem, const Arithmetic& arithmetic) {
  const OperandB b{*machine.kernels, problem, arithmetic};
  return {.size = product_size(problem),
          .row = row_shape(problem, arithmetic),
          .arithmetic = arithmetic,
          .has_plain_rows = b.is_usable_in_place(),
          .pack_cycles = b.pack_cycles_per_word(),
          .epilogue_cycles = epilogue_cycles(machine, problem, arithmetic.a == DType::bf16)};
}

void offer_packing_modes(const OfferContext& context, std::string_view family, const Arithmetic& arithmetic) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  ProductWork work = describe_work(machine, problem, arithmetic);
  const auto cycles = [&](int threads) {
    return choose_blocking(machine, work, threads).cycles +
           (is_a_staged(problem, arithmetic) ? staging_cycles(machine, *sources_of(problem).front(), threads) : 0);
  };
  const auto add = [&](PackingMode packing_mode, std::string_view name) {
    work.packing_mode = packing_mode;
    const std::string variant = arithmetic.group() > 1 ? formatted("{}-{}", arithmetic.a, name) : std::string{name};
    context.add(family, variant, cycles, [work](const Machine& described, const Problem& product, int threads) {
      return GemmLauncher::prepare(described, product, work, threads);
    });
  };
  const Operand& b = problem.inputs[*plain_input(*sources_of(problem).back())];
  if (b.shared_by_shapes ? requires_packed_b(context.machine, problem) : b.constant && work.size.k > 0) {
    return add(PackingMode::prepacked, "prepacked");
  }
  add(PackingMode::packed, "packed");
  const bool is_small = work.size.n * work.size.k * arithmetic.word_bytes() <= machine.l2_bytes / 4;
  if (work.has_plain_rows && (is_small || work.size.m <= most_rows_in_place || context.is_binding())) {
    add(PackingMode::in_place, "in-place");
  }
}

}  // namespace

Prepared prepare_plain_gemm(const Machine& machine, const Problem& problem) {
  const ProductWork work = describe_work(machine, problem, widening_arithmetic(machine, result_type(problem)));
  return GemmLauncher::prepare(machine, problem, work, machine.threads);
}

void offer_gemm(const OfferContext& context) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  const auto* conv = problem.as<Conv>();
  const std::string_view family = conv != nullptr ? "cpu.conv" : "cpu.matmul";
  if (conv == nullptr) {
    if (!plain_input(problem.as<Matmul>()->b)) return context.refuse(family, "needs b in memory");
  } else if (const char* obstacle = format_obstacle(machine, problem, FilterFormat::panels)) {
    // Where col2im can run, the family is not refused.
    if (format_obstacle(machine, problem, FilterFormat::col2im) != nullptr && !is_transposed(*conv))
      context.refuse(family, obstacle);
    return;
  }
  if (requires_packed_b(context.machine, problem))
    return offer_packing_modes(context, family, fastest_arithmetic(machine, problem));
  offer_packing_modes(context, family, widening_arithmetic(machine, result_type(problem)));
  if (const std::optional<Arithmetic> narrow = narrow_arithmetic(machine, problem))
    offer_packing_modes(context, family, *narrow);
}

}  // namespace baton::cpu

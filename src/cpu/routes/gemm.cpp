// Matrix products and convolutions, as one loop nest around the microkernel. Tasks share nothing that they write, so
// there is no barrier in a product.
#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "cpu/routes/blocking.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/operand_b.hpp"

namespace baton::cpu {
namespace {

/// With more, packing B costs less than reading it across its rows.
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
    if (work.packing_mode == PackingMode::packed) sums_offset_ = b_.packed_bytes({blocking_.step_words, columns});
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
    const std::byte* const left = a_.start(arguments, workspace + threads_.size * thread_bytes_);
    parallel_region(threads_, tasks_, [&](TaskRange& tasks) {
      for (const int64_t task : tasks) run_task(arguments, left, task, workspace + tasks.thread() * thread_bytes_);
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

  Panels panels_of(const std::byte* right, const Task& task, Interval words, std::byte* scratch) const {
    switch (work_.packing_mode) {
      case PackingMode::prepacked: return b_.prepacked(right, task.batch, words.first, task.columns.first);
      case PackingMode::in_place: return b_.in_place(right, task.batch, words.first, task.columns.first);
      default: return b_.pack(right, task.batch, words, task.columns, scratch);
    }
  }

  /// The block of B that this thread is likely to need after `step` of task `number`, unless that is the same one.
  Prefetch next_block(const std::byte* right, Task task, int64_t number, int64_t k_block) const {
    if (++k_block == k_blocks_) {
      if (number + 1 == tasks_) return {};
      const Task last = std::exchange(task, task_at(number + 1));
      if (k_blocks_ == 1 && last.batch == task.batch && last.columns.first == task.columns.first) return {};
      k_block = 0;
    }
    const Interval words = words_of(block_at(task.batch, k_block));
    return work_.packing_mode == PackingMode::prepacked ? b_.prepacked_runs(right, task.batch, words, task.columns)
                                                        : b_.input_runs(right, task.batch, words, task.columns);
  }

  void run_task(const Arguments& arguments, const std::byte* left, int64_t number, std::byte* scratch) const {
    const std::byte* const right = arguments.operands[b_.slot()].pointer();
    const Task task = task_at(number);
    const Corner first = is_conv_ ? Corner{0, task.batch * work_.size.n} : Corner{task.batch * work_.size.m, 0};
    std::array<const std::byte*, table_size> table;
    for (int64_t k_block = 0; k_block < k_blocks_; ++k_block) {
      BlockOfA block = block_at(task.batch, k_block);
      const Panels panels = panels_of(right, task, words_of(block), scratch);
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
            .b = panels.data,
            .b_pitch = panels.pitch,
            .panel_stride = panels.stride,
            .next = done + extent.rows == task.rows.size ? next_block(right, task, number, k_block) : Prefetch{},
            .post_ops =
                post_ops_of_k_block(post_ops, waits_in_buffer ? buffer : Rows{post_ops.out}, k_block == 0, is_last)};
        a_.locate(left, block, table.data(), product);
        blocking_.paced_columns == 0 ? work_.arithmetic.multiply(product) : multiply_paced(product);
        if (is_last) epilogue_.complete(arguments, corner, extent, buffer);
      }
    }
  }

  /// B lies in place, so its columns are as wide as the sums.
  void multiply_paced(GemmBlock part) const {
    const int64_t bytes = blocking_.paced_columns * work_.arithmetic.word_bytes();
    part.next = {};
    for (int64_t left = part.extent.columns;; part.b += bytes) {
      part.extent.columns = std::min(left, blocking_.paced_columns);
      work_.arithmetic.multiply(part);
      left -= part.extent.columns;
      if (left == 0) return;
      for (PostOpRows* terms : {&part.post_ops.out, &part.post_ops.addend, &part.post_ops.bias}) {
        if (terms->data != nullptr) terms->data += bytes;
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

  // A seat's workspace holds a block of B and the sums, each where it is needed.
  int64_t thread_bytes_ = 0;
  int64_t sums_offset_ = 0;
};

void offer_packing_modes(const OfferContext& context, std::string_view family, const Arithmetic& arithmetic) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  const OperandB right{*machine.kernels, problem, arithmetic};
  ProductWork work{.size = product_size(problem),
                   .row = row_shape(problem, arithmetic),
                   .arithmetic = arithmetic,
                   .has_plain_rows = right.is_usable_in_place(),
                   .pack_cycles = right.pack_cycles_per_word(),
                   .epilogue_cycles = epilogue_cycles(machine, problem, arithmetic.a == DType::bf16)};
  const bool stages = is_a_staged(problem, arithmetic);
  const auto cycles = [&](int threads) {
    return choose_blocking(machine, work, threads).cycles +
           (stages ? staging_cycles(machine, *sources_of(problem).front(), threads) : 0);
  };
  const auto add = [&](PackingMode packing_mode, std::string_view name) {
    work.packing_mode = packing_mode;
    const std::string variant = arithmetic.group() > 1 ? formatted("{}-{}", arithmetic.a, name) : std::string{name};
    context.add(family, variant, cycles, [work](const Machine& described, const Problem& product, int threads) {
      return GemmLauncher::prepare(described, product, work, threads);
    });
  };
  if (right.is_constant() && work.size.k > 0) return add(PackingMode::prepacked, "prepacked");
  add(PackingMode::packed, "packed");
  const bool is_small = work.size.n * work.size.k * arithmetic.word_bytes() <= machine.l2_bytes / 4;
  if (work.has_plain_rows && (is_small || work.size.m <= most_rows_in_place)) add(PackingMode::in_place, "in-place");
}

}  // namespace

void offer_gemm(const OfferContext& context) {
  const Problem& problem = *context.problem;
  const auto* conv = problem.as<Conv>();
  const std::string_view family = conv != nullptr ? "cpu.conv" : "cpu.matmul";
  const Source& left = *sources_of(problem).front();
  const Source& right = *sources_of(problem).back();
  if (!plain_input(right)) return context.refuse(family, "needs its second factor in memory");
  offer_packing_modes(context, family, widening_arithmetic(context.machine, right.dtype()));

  const std::optional<Arithmetic> narrow =
      narrow_arithmetic(context.machine, left.dtype(), right.dtype(), problem.precision);
  // A word can't hold channels of two groups.
  if (narrow && (conv == nullptr || conv->groups == 1 || right.shape.back() % narrow->group() == 0)) {
    offer_packing_modes(context, family, *narrow);
  }
}

}  // namespace baton::cpu

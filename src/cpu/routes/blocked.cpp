// Matrix products and convolutions, as one loop nest around the microkernel. Tasks share nothing that they write, so
// there is no barrier in a product.
#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "cpu/routes/blocking.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/right_factor.hpp"

namespace baton::cpu {
namespace {

class BlockedLauncher final : public Launcher {
 public:
  BlockedLauncher(const Machine& machine, const Problem& problem, const ProductWork& work, int threads)
      : team_(machine.team(threads)),
        work_(work),
        blocking_(choose_blocking(machine, work, threads)),
        is_conv_(problem.as<Conv>() != nullptr),
        panel_columns_(machine.kernels->panel_columns(work.arithmetic.sum)),
        panels_(ceil_div(work.size.n, panel_columns_)),
        steps_(blocking_.segment_parts * blocking_.depth_parts),
        tasks_(work.size.batch * blocking_.row_parts * blocking_.column_parts),
        left_(make_left_factor(machine, problem, work.arithmetic, threads)),
        right_(*machine.kernels, problem, work.arithmetic),
        epilogue_(*machine.kernels, problem, is_conv_ ? Epilogue::Blocks::across_axes : Epilogue::Blocks::within_axis) {
    const int64_t word_bytes = work.arithmetic.word_bytes();
    const auto reserve = [&](bool is_needed, int64_t bytes) {
      return std::exchange(seat_bytes_, seat_bytes_ + (is_needed ? round_up(bytes, allocation_alignment) : 0));
    };
    const int64_t group_rows = std::min(blocking_.group_rows, blocking_.task.rows);
    reserve(work.feed == Feed::packed, right_.packed_bytes({blocking_.step_words, blocking_.task.columns}));
    left_offset_ = reserve(work.copies_left, group_rows * blocking_.step_words * word_bytes);
    sums_offset_ = reserve(!epilogue_.is_direct(),
                           (steps_ > 1 ? blocking_.task.rows : group_rows) * blocking_.task.columns * word_bytes);
  }

  static Prepared prepare(const Machine& machine, const Problem& problem, const ProductWork& work, int threads) {
    const auto launcher = std::make_shared<BlockedLauncher>(machine, problem, work, threads);
    Prepared prepared{launcher, threads * launcher->seat_bytes_ + launcher->left_->staged_bytes()};
    if (work.feed == Feed::prepacked) prepared.packings = {launcher->right_.packing(machine.team(machine.threads))};
    return prepared;
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const workspace = arguments.workspace.pointer();
    const std::byte* const left = left_->start(arguments, workspace + team_.size * seat_bytes_);
    share_tasks(team_, tasks_, [&](Share& tasks) {
      for (const int64_t task : tasks) run_task(arguments, left, task, workspace + tasks.seat() * seat_bytes_);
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

  LeftBlock block_at(int64_t batch, int64_t step) const {
    return {.batch = batch,
            .segments = part_of(work_.row.segments, blocking_.segment_parts, step / blocking_.depth_parts),
            .words = part_of(work_.row.depth, blocking_.depth_parts, step % blocking_.depth_parts)};
  }

  Panels panels_of(const Arguments& arguments, const Task& task, const LeftBlock& block, std::byte* scratch) const {
    const std::byte* const data = arguments.operands[right_.slot()].pointer();
    const Interval words{block.segments.first * work_.row.depth + block.words.first,
                         block.segments.size * block.words.size};
    switch (work_.feed) {
      case Feed::prepacked: return right_.prepacked(data, task.batch, words.first, task.columns.first);
      case Feed::in_place: return right_.in_place(data, task.batch, words.first, task.columns.first);
      default: return right_.pack(data, task.batch, words, task.columns, scratch);
    }
  }

  /// The block of a packed constant that this thread is likely to need after `step` of task `number`.
  const std::byte* next_panels(const Arguments& arguments, int64_t number, int64_t step) const {
    const bool is_last = step + 1 == steps_;
    if (work_.feed != Feed::prepacked || (is_last && number + 1 == tasks_)) return nullptr;
    const Task task = task_at(is_last ? number + 1 : number);
    return panels_of(arguments, task, block_at(task.batch, is_last ? 0 : step + 1), nullptr).data;
  }

  void run_task(const Arguments& arguments, const std::byte* left, int64_t number, std::byte* scratch) const {
    const Task task = task_at(number);
    const Corner first = is_conv_ ? Corner{0, task.batch * work_.size.n} : Corner{task.batch * work_.size.m, 0};
    std::array<const std::byte*, table_size> table;
    for (int64_t step = 0; step < steps_; ++step) {
      LeftBlock block = block_at(task.batch, step);
      const Panels panels = panels_of(arguments, task, block, scratch);
      const std::byte* const next = next_panels(arguments, number, step);
      const bool is_last = step + 1 == steps_;
      for (int64_t done = 0; done < task.rows.size; done += block.rows.size) {
        block.rows = {task.rows.first + done, next_group(task.rows.size - done)};
        left_->locate(left, block, table.data(), scratch + left_offset_);

        const Corner corner{first.row + block.rows.first, first.column + task.columns.first};
        const Extent extent{block.rows.size, task.columns.size};
        const int64_t waiting = steps_ > 1 ? done * extent.columns * work_.arithmetic.word_bytes() : 0;
        const Rows sums{scratch + sums_offset_ + waiting, extent.columns};
        const bool fetches = done + extent.rows == task.rows.size && next != panels.data;
        work_.arithmetic.multiply(
            {.extent = extent,
             .a = table.data(),
             .segments = block.segments.size,
             .depth = block.words.size,
             .b = panels.data,
             .b_pitch = panels.pitch,
             .panel_stride = panels.stride,
             .next_b = fetches ? next : nullptr,
             .finish = finish_of_step(epilogue_.finish(arguments, corner, sums), step == 0, is_last)});
        if (is_last) epilogue_.complete(arguments, corner, extent, sums);
      }
    }
  }

  /// The last two groups share their rows evenly, so that neither is short.
  int64_t next_group(int64_t rows_left) const {
    if (rows_left <= blocking_.group_rows) return rows_left;
    return std::min(blocking_.group_rows, round_up(rows_left / 2, strip_height));
  }

  Team team_;
  ProductWork work_;
  Blocking blocking_;
  bool is_conv_;
  int64_t panel_columns_;
  int64_t panels_;
  int64_t steps_;
  int64_t tasks_;
  std::unique_ptr<const LeftFactor> left_;
  RightFactor right_;
  Epilogue epilogue_;

  // A seat's workspace holds a block of B, a block of A and the sums, each where it is needed.
  int64_t seat_bytes_ = 0;
  int64_t left_offset_ = 0;
  int64_t sums_offset_ = 0;
};

void offer_feeds(const Offering& offering, std::string_view family, const Arithmetic& arithmetic) {
  const Problem& problem = *offering.problem;
  const RightFactor right{*offering.machine.kernels, problem, arithmetic};
  ProductWork work{.size = product_size(problem),
                   .row = row_shape(problem, arithmetic),
                   .arithmetic = arithmetic,
                   .pack_cycles = right.pack_cycles_per_word(),
                   .copies_left = copies_blocks(problem, arithmetic),
                   .epilogue_cycles = epilogue_cycles(offering.machine, problem)};
  const auto add = [&](Feed feed, std::string_view variant) {
    work.feed = feed;
    const auto cycles = [&](int threads) {
      const bool stages = stages_image(problem, arithmetic);
      return choose_blocking(offering.machine, work, threads).cycles +
             (stages ? staging_cycles(offering.machine, *sources_of(problem).front(), threads) : 0);
    };
    offering.add(family, variant, cycles, [work](const Machine& machine, const Problem& product, int threads) {
      return BlockedLauncher::prepare(machine, product, work, threads);
    });
  };
  if (right.is_constant() && work.size.k > 0) return add(Feed::prepacked, "prepacked");
  add(Feed::packed, "packed");
  const int64_t bytes = work.size.n * work.size.k * arithmetic.word_bytes();
  if (right.is_usable_in_place() && bytes <= 64 << 10) add(Feed::in_place, "in-place");
}

}  // namespace

void offer_blocked(const Offering& offering) {
  const Problem& problem = *offering.problem;
  const auto* matmul = problem.as<Matmul>();
  const std::string_view family = matmul != nullptr ? "cpu.matmul" : "cpu.conv";
  const Source& right = *sources_of(problem).back();
  if (!plain_input(right) || (matmul != nullptr && !plain_input(matmul->a))) {
    return offering.refuse(family, "needs its factors in memory");
  }
  offer_feeds(offering, family, widening_arithmetic(offering.machine, right.dtype()));
}

}  // namespace baton::cpu

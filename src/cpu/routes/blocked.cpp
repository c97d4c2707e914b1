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

/// With more, packing B costs less than reading it across its rows.
constexpr int64_t most_rows_in_place = 48;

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
        left_(machine, problem, work.arithmetic, threads),
        right_(*machine.kernels, problem, work.arithmetic),
        epilogue_(*machine.kernels, problem,
                  {.crosses_axes = is_conv_, .takes_bf16 = work.arithmetic.a == DType::bf16}) {
    const auto [rows, columns] = blocking_.task;
    if (work.feed == Feed::packed) sums_offset_ = right_.packed_bytes({blocking_.step_words, columns});
    int64_t buffered_rows = epilogue_.is_direct() ? 0 : std::min(blocking_.group_rows, rows);
    if (steps_ > 1 && !epilogue_.stores_sums()) buffered_rows = rows;
    seat_bytes_ = round_up(sums_offset_ + buffered_rows * columns * work.arithmetic.word_bytes(), allocation_alignment);
  }

  static Prepared prepare(const Machine& machine, const Problem& problem, const ProductWork& work, int threads) {
    const auto launcher = std::make_shared<BlockedLauncher>(machine, problem, work, threads);
    Prepared prepared{launcher, threads * launcher->seat_bytes_ + launcher->left_.staged_bytes()};
    if (work.feed == Feed::prepacked) prepared.packings = {launcher->right_.packing(machine.team(machine.threads))};
    return prepared;
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const workspace = arguments.workspace.pointer();
    const std::byte* const left = left_.start(arguments, workspace + team_.size * seat_bytes_);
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

  Interval words_of(const LeftBlock& block) const {
    return {block.segments.first * work_.row.depth + block.words.first, block.segments.size * block.words.size};
  }

  Panels panels_of(const std::byte* right, const Task& task, Interval words, std::byte* scratch) const {
    switch (work_.feed) {
      case Feed::prepacked: return right_.prepacked(right, task.batch, words.first, task.columns.first);
      case Feed::in_place: return right_.in_place(right, task.batch, words.first, task.columns.first);
      default: return right_.pack(right, task.batch, words, task.columns, scratch);
    }
  }

  /// The block of B that this thread is likely to need after `step` of task `number`, unless that is the same one.
  Prefetch next_block(const std::byte* right, Task task, int64_t number, int64_t step) const {
    if (++step == steps_) {
      if (number + 1 == tasks_) return {};
      const Task last = std::exchange(task, task_at(number + 1));
      if (steps_ == 1 && last.batch == task.batch && last.columns.first == task.columns.first) return {};
      step = 0;
    }
    const Interval words = words_of(block_at(task.batch, step));
    return work_.feed == Feed::prepacked ? right_.prepacked_runs(right, task.batch, words, task.columns)
                                         : right_.input_runs(right, task.batch, words, task.columns);
  }

  void run_task(const Arguments& arguments, const std::byte* left, int64_t number, std::byte* scratch) const {
    const std::byte* const right = arguments.operands[right_.slot()].pointer();
    const Task task = task_at(number);
    const Corner first = is_conv_ ? Corner{0, task.batch * work_.size.n} : Corner{task.batch * work_.size.m, 0};
    std::array<const std::byte*, table_size> table;
    for (int64_t step = 0; step < steps_; ++step) {
      LeftBlock block = block_at(task.batch, step);
      const Panels panels = panels_of(right, task, words_of(block), scratch);
      const bool is_last = step + 1 == steps_;
      for (int64_t done = 0; done < task.rows.size; done += block.rows.size) {
        block.rows = {task.rows.first + done, next_group(task.rows.size - done)};
        const Corner corner{first.row + block.rows.first, first.column + task.columns.first};
        const Extent extent{block.rows.size, task.columns.size};
        const bool waits_in_buffer = steps_ > 1 && !epilogue_.stores_sums();
        const int64_t place = waits_in_buffer ? done * extent.columns * work_.arithmetic.word_bytes() : 0;
        const Rows buffer{scratch + sums_offset_ + place, extent.columns};
        const Finish finish = epilogue_.finish(arguments, corner, buffer);

        Multiplication product{
            .extent = extent,
            .b = panels.data,
            .b_pitch = panels.pitch,
            .panel_stride = panels.stride,
            .next = done + extent.rows == task.rows.size ? next_block(right, task, number, step) : Prefetch{},
            .finish = finish_of_step(finish, waits_in_buffer ? buffer : Rows{finish.out}, step == 0, is_last)};
        left_.locate(left, block, table.data(), product);
        blocking_.paced_columns == 0 ? work_.arithmetic.multiply(product) : multiply_paced(product);
        if (is_last) epilogue_.complete(arguments, corner, extent, buffer);
      }
    }
  }

  /// B lies in place, so its columns are as wide as the sums.
  void multiply_paced(Multiplication part) const {
    const int64_t bytes = blocking_.paced_columns * work_.arithmetic.word_bytes();
    part.next = {};
    for (int64_t left = part.extent.columns;; part.b += bytes) {
      part.extent.columns = std::min(left, blocking_.paced_columns);
      work_.arithmetic.multiply(part);
      left -= part.extent.columns;
      if (left == 0) return;
      for (Terms* terms : {&part.finish.out, &part.finish.addend, &part.finish.bias}) {
        if (terms->data != nullptr) terms->data += bytes;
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
  LeftFactor left_;
  RightFactor right_;
  Epilogue epilogue_;

  // A seat's workspace holds a block of B and the sums, each where it is needed.
  int64_t seat_bytes_ = 0;
  int64_t sums_offset_ = 0;
};

void offer_feeds(const Offering& offering, std::string_view family, const Arithmetic& arithmetic) {
  const Machine& machine = offering.machine;
  const Problem& problem = *offering.problem;
  const RightFactor right{*machine.kernels, problem, arithmetic};
  ProductWork work{.size = product_size(problem),
                   .row = row_shape(problem, arithmetic),
                   .arithmetic = arithmetic,
                   .has_plain_rows = right.is_usable_in_place(),
                   .pack_cycles = right.pack_cycles_per_word(),
                   .epilogue_cycles = epilogue_cycles(machine, problem, arithmetic.a == DType::bf16)};
  const bool stages = is_left_staged(problem, arithmetic);
  const auto cycles = [&](int threads) {
    return choose_blocking(machine, work, threads).cycles +
           (stages ? staging_cycles(machine, *sources_of(problem).front(), threads) : 0);
  };
  const auto add = [&](Feed feed, std::string_view name) {
    work.feed = feed;
    const std::string variant = arithmetic.group() > 1 ? formatted("{}-{}", arithmetic.a, name) : std::string{name};
    offering.add(family, variant, cycles, [work](const Machine& described, const Problem& product, int threads) {
      return BlockedLauncher::prepare(described, product, work, threads);
    });
  };
  if (right.is_constant() && work.size.k > 0) return add(Feed::prepacked, "prepacked");
  add(Feed::packed, "packed");
  const bool is_small = work.size.n * work.size.k * arithmetic.word_bytes() <= machine.core_cache_bytes / 4;
  if (work.has_plain_rows && (is_small || work.size.m <= most_rows_in_place)) add(Feed::in_place, "in-place");
}

}  // namespace

void offer_blocked(const Offering& offering) {
  const Problem& problem = *offering.problem;
  const auto* conv = problem.as<Conv>();
  const std::string_view family = conv != nullptr ? "cpu.conv" : "cpu.matmul";
  const Source& left = *sources_of(problem).front();
  const Source& right = *sources_of(problem).back();
  if (!plain_input(right)) return offering.refuse(family, "needs its second factor in memory");
  offer_feeds(offering, family, widening_arithmetic(offering.machine, right.dtype()));

  const std::optional<Arithmetic> narrow =
      narrow_arithmetic(offering.machine, left.dtype(), right.dtype(), problem.precision);
  // A word can't hold channels of two groups.
  if (narrow && (conv == nullptr || conv->groups == 1 || right.shape.back() % narrow->group() == 0)) {
    offer_feeds(offering, family, *narrow);
  }
}

}  // namespace baton::cpu

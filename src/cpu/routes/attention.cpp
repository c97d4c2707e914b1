// Fused attention, which never stores the whole score matrix. A task packs one head's keys and values. Then, for each
// group of a few dozen queries, it computes their scores as a product's epilogue, takes the softmax in place with an
// ExprProgram, and multiplies by the values, all in the cache. A group holds whole rows of scores, so unlike flash
// attention it needs no online softmax, and any Expr of the scores (masks, biases, scales) works unchanged. Keys at
// either end of a group's rows that the masks hide are skipped, and those that the masks don't change are only scaled.
//
// A few queries, as in decoding, would not repay the packing. So they read the keys and values in place, and the heads
// that share those become the rows of one group. In a Chain, a group first computes its own queries, such as by a
// rotary embedding.
#include <algorithm>

#include "cpu/routes/blocking.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/operand_b.hpp"
#include "cpu/routes/visible_keys.hpp"
#include "problem/chain.hpp"
#include "problem/slots.hpp"
#include "problem/softmax.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view attention_family = "cpu.attention";

/// The two products and the softmax between them. The products keep the whole problem's inputs, so their slots stay
/// valid.
struct AttentionStages {
  AttentionStages(const Problem& problem, std::optional<Problem> prologue)
      : prologue(std::move(prologue)), whole(problem), masks(problem), scoring(problem), summing(problem) {
    Attention attention = *problem.as<Attention>();
    // All heads use the same buffer for their scores, so the batch's strides are 0.
    const Dims shape = attention.score_shape();
    Operand scores{{shape, Dims::filled(shape.size(), 0)}, result_type(problem)};
    scores.strides.back() = 1;
    scores.strides[scores.rank() - 2] = shape.back();
    scoring.kind = Matmul{attention.query, attention.key};
    scoring.shape = shape;
    scoring.outputs = {{attention.score, scores}};

    const Operand rows{row_major(shape.slice(shape.size() - 2, shape.size())), scores.dtype};
    attention.score = Expr::result(0, scores.dtype);
    const auto [reduce, weight] = attention_weights(attention, Expr::read(0, scores.dtype));
    softmax = {reduce, rows.shape, {rows}, {{weight, rows}}};

    summing.kind = Matmul{{Expr::constant(0, attention.value.dtype()), shape}, attention.value};
  }

  Problem scoring_without_masks() const {
    Problem unmasked = scoring;
    unmasked.outputs.front().value = masks.unmasked() * masks.scale();
    return unmasked;
  }

  std::optional<Problem> prologue;  ///< It writes the last input of the others.
  Problem whole;
  AttentionMasks masks;
  Problem scoring;
  Problem softmax;
  Problem summing;
};

/// If there is one query, and the last batch axis shares its keys and values, that axis becomes the queries'.
Problem with_grouped_heads_as_rows(Problem problem) {
  const int heads = problem.shape.size() - 3;
  auto& attention = std::get<Attention>(problem.kind);
  const std::array shared{*plain_input(attention.key), *plain_input(attention.value)};
  const auto varies = [&](int slot) { return problem.inputs[slot].strides[heads] != 0; };
  if (heads < 0 || problem.shape[heads + 1] != 1 || std::ranges::any_of(shared, varies)) return problem;

  const auto swap_axes = [&](Dims& dims) { std::swap(dims[heads], dims[heads + 1]); };
  const auto swap_layout = [&](Layout& layout) {
    swap_axes(layout.shape);
    swap_axes(layout.strides);
  };
  swap_axes(problem.shape);
  swap_axes(attention.query.shape);
  attention.key.shape[heads] = 1;
  attention.value.shape[heads] = 1;
  for (int slot = 0; slot < std::ssize(problem.inputs); ++slot) {
    if (std::ranges::count(shared, slot) > 0) {
      problem.inputs[slot].shape[heads] = 1;
    } else if (!is_loaded(problem, slot) && problem.inputs[slot].rank() == problem.shape.size()) {
      swap_layout(problem.inputs[slot]);
    }
  }
  for (Output& output : problem.outputs) swap_layout(output.operand);
  rewrite_values(problem, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() != Op::index || (node.slot() != heads && node.slot() != heads + 1)) return std::nullopt;
    return Expr::index((2 * heads) + 1 - node.slot());
  });
  return problem;
}

/// How the work is cut up.
struct AttentionBlocking {
  AttentionBlocking(const Machine& machine, const AttentionStages& stages, int threads)
      : arithmetic(widening_arithmetic(machine, result_type(stages.summing))),
        scoring(product_size(stages.scoring)),
        value_size(stages.summing.shape.back()) {
    const int64_t cached_words = machine.l2_bytes / 4 / arithmetic.word_bytes();
    const int64_t panel = machine.kernels->panel_columns(arithmetic.sum);
    group_rows = std::clamp<int64_t>(cached_words / scoring.n / microtile_rows, 4, 8) * microtile_rows;
    block_keys = std::max<int64_t>(cached_words / std::max(scoring.k, value_size) / panel, 1) * panel;
    // A head's queries are split among the threads, unless whole heads already balance the load.
    const bool is_even = scoring.batch % threads == 0 || scoring.batch >= 8 * threads;
    row_parts = is_even ? 1 : std::min<int64_t>(threads, ceil_div(scoring.m, microtile_rows));
    const Operand& keys = stages.scoring.inputs[*plain_input(stages.scoring.as<Matmul>()->b)];
    reads_in_place =
        scoring.m <= most_unpacked_rows && keys.dtype == arithmetic.sum && keys.strides[keys.rank() - 2] == 1;
  }

  static constexpr int64_t most_unpacked_rows = 8;

  int64_t tasks() const { return scoring.batch * row_parts; }

  Arithmetic arithmetic;
  ProductSize scoring;
  int64_t value_size;
  int64_t group_rows;
  int64_t block_keys;  ///< So many keys or values stay in the second-level cache while a group passes them.
  int64_t row_parts;
  bool reads_in_place;  ///< The scores are dot products with the keys as they lie.
};

class AttentionLauncher final : public Launcher {
 public:
  AttentionLauncher(const Machine& machine, const AttentionStages& stages, int threads)
      : threads_(machine.budget(threads)),
        blocking_(machine, stages, threads),
        word_(blocking_.arithmetic.word_bytes()),
        score_shape_(stages.scoring.shape),
        input_count_(static_cast<int>(stages.scoring.inputs.size())),
        gemv_(machine.kernels->gemv(blocking_.arithmetic.sum)),
        has_stream_prefetcher_(machine.has_stream_prefetcher),
        key_layout_(stages.scoring.inputs[*plain_input(stages.scoring.as<Matmul>()->b)]),
        queries_(machine, stages.scoring, blocking_.arithmetic, threads),
        keys_(*machine.kernels, stages.scoring, blocking_.arithmetic),
        values_(*machine.kernels, stages.summing, blocking_.arithmetic),
        masking_(*machine.kernels, stages.scoring, {.uses_post_ops = !blocking_.reads_in_place}),
        softmax_(*machine.kernels, stages.softmax, {.plane = {0, 1}, .outputs = {0}, .reduces_rows = true}),
        epilogue_(*machine.kernels, stages.summing, {}) {
    const auto [batch, m, n, d] = blocking_.scoring;
    visible_keys_ = VisibleKeys::of(*machine.kernels, stages.whole, stages.masks, std::min(blocking_.group_rows, m),
                                    machine.kernels->panel_columns(blocking_.arithmetic.sum));
    if (visible_keys_) {
      scaling_.emplace(*machine.kernels, stages.scoring_without_masks(),
                       Epilogue::Options{.uses_post_ops = !blocking_.reads_in_place});
    }
    const auto after = [](int64_t offset, int64_t bytes) { return round_up(offset + bytes, allocation_alignment); };
    values_offset_ = after(0, blocking_.reads_in_place ? 0 : keys_.packed_bytes({d, n}));
    scores_offset_ = after(values_offset_, has_values_in_place() ? 0 : values_.packed_bytes({n, blocking_.value_size}));
    sums_offset_ = after(scores_offset_, std::min(blocking_.group_rows, m) * n * word_);
    thread_bytes_ = after(sums_offset_, std::min(blocking_.group_rows, m) * blocking_.value_size * word_);
    if (!stages.prologue) return;
    prologue_shape_ = stages.prologue->shape;
    prologue_.emplace(*machine.kernels, *stages.prologue,
                      ExprProgram::Options{.plane = {Plane::none, prologue_shape_.size() - 1}, .outputs = {0}});
  }

  int64_t workspace_bytes() const {
    return threads_.size * thread_bytes_ +
           (prologue_ ? element_count(prologue_shape_) * word_ : queries_.staged_bytes());
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    if (!prologue_) return run(arguments);
    std::array<Address, max_operands> operands;
    const int link = input_count_ - 1;
    std::ranges::copy(arguments.operands.first(link), operands.begin());
    operands[link] = arguments.workspace + threads_.size * thread_bytes_;
    std::ranges::copy(arguments.operands.subspan(link), operands.begin() + link + 1);
    run({operands, arguments.scalars, arguments.workspace});
  }

 private:
  void run(const Arguments& arguments) const {
    std::byte* const workspace = arguments.workspace.pointer();
    const std::byte* const queries = queries_.start(arguments, workspace + threads_.size * thread_bytes_);
    parallel_region(threads_, blocking_.tasks(), [&](TaskRange& tasks) {
      VisibleKeys::Memo memo;
      for (const int64_t task : tasks)
        run_task(arguments, queries, task, workspace + tasks.thread() * thread_bytes_, memo);
    });
  }

  /// `rows` count through all the heads.
  void compute_queries(const Arguments& arguments, Interval rows) const {
    Evaluator evaluator{*prologue_, arguments};
    const int64_t run = prologue_shape_.back();
    for (int64_t done = rows.first * blocking_.scoring.k; done < rows.end() * blocking_.scoring.k;) {
      const int64_t count = std::min(run - done % run, prologue_->capacity());
      evaluator.run(index_at(done, prologue_shape_), {1, count});
      done += count;
    }
  }

  bool has_values_in_place() const { return blocking_.reads_in_place && values_.is_usable_in_place(); }

  void run_task(const Arguments& arguments, const std::byte* queries, int64_t task, std::byte* scratch,
                VisibleKeys::Memo& memo) const {
    const auto [heads, m, n, d] = blocking_.scoring;
    const int64_t head = task / blocking_.row_parts;
    const std::byte* const key_data = arguments.operands[keys_.slot()].pointer();
    const std::byte* const value_data = arguments.operands[values_.slot()].pointer();
    const Panels keys = blocking_.reads_in_place ? Panels{} : keys_.pack(key_data, head, {0, d}, {0, n}, scratch);
    const Panels values = has_values_in_place() ? values_.in_place(value_data, head, 0, 0)
                                                : values_.pack(value_data, head, {0, n}, {0, blocking_.value_size},
                                                               scratch + values_offset_);
    const Rows scores{scratch + scores_offset_, n};
    const Interval rows = part_of(m, blocking_.row_parts, task % blocking_.row_parts);
    const int64_t groups = ceil_div(rows.size, blocking_.group_rows);
    for (int64_t number = 0; number < groups; ++number) {
      Interval group = part_of(rows.size, groups, number);
      group.first += rows.first;
      if (prologue_) compute_queries(arguments, {head * m + group.first, group.size});
      const BlockOfA block{.batch = head, .rows = group, .segments = {0, 1}, .words = {0, d}};
      const Dims origin = index_at((head * m + group.first) * n, score_shape_);
      const KeyRanges ranges =
          visible_keys_ ? visible_keys_->find(arguments, origin, group.size, memo) : KeyRanges{.visible = {0, n}};
      score(arguments, queries, keys, block, ranges, scores);
      take_softmax(group.size, ranges.visible, scores);
      sum(arguments, values, {head * m + group.first, group.size}, ranges.visible, scores,
          {scratch + sums_offset_, blocking_.value_size});
    }
  }

  void score(const Arguments& arguments, const std::byte* queries, const Panels& keys, const BlockOfA& block,
             const KeyRanges& ranges, const Rows& scores) const {
    std::array<Address, max_operands> operands;
    std::copy_n(arguments.operands.begin(), input_count_, operands.begin());
    // The epilogues index scores by their row in the head, but the buffer starts at the group's first row.
    operands[input_count_] = Address{scores.data} + (-block.rows.first * scores.pitch * word_);
    const Arguments with_scores{operands, arguments.scalars};
    GemmBlock product{.b_pitch = keys.pitch, .panel_stride = keys.stride};
    queries_.locate(queries, block, nullptr, product);

    const auto score_keys = [&](const Epilogue& epilogue, int64_t first, int64_t end) {
      for (int64_t key = first; key < end; key += blocking_.block_keys) {
        const Corner corner{block.batch * blocking_.scoring.m + block.rows.first, key};
        const Rows buffer{scores.data + key * word_, scores.pitch};
        product.extent = {block.rows.size, std::min(blocking_.block_keys, end - key)};
        if (blocking_.reads_in_place) {
          multiply_in_place(arguments, product, block.batch, key, buffer);
        } else {
          product.b = keys.data + keys_.packed_bytes({block.words.size, key});
          product.post_ops = epilogue.post_ops(with_scores, corner, buffer);
          blocking_.arithmetic.multiply(product);
        }
        epilogue.complete(with_scores, corner, product.extent, buffer);
      }
    };
    const auto [visible, unmasked] = ranges;
    if (unmasked.size == 0) return score_keys(masking_, visible.first, visible.end());
    score_keys(masking_, visible.first, unmasked.first);
    score_keys(*scaling_, unmasked.first, unmasked.end());
    score_keys(masking_, unmasked.end(), visible.end());
  }

  /// Multiplies `product`'s queries by the keys from `first_key` on, as they lie.
  void multiply_in_place(const Arguments& arguments, const GemmBlock& product, int64_t head, int64_t first_key,
                         const Rows& out) const {
    const int64_t pitch = key_layout_.strides.back();
    const int64_t offset = batch_offset(key_layout_, head) + (first_key * pitch);
    gemv_({.extent = product.extent,
           .depth = blocking_.scoring.k,
           .a = {const_cast<std::byte*>(product.a), product.a_pitch / word_},
           .b = {arguments.operands[keys_.slot()].pointer() + (offset * word_), pitch},
           .out = out,
           .has_stream_prefetcher = has_stream_prefetcher_});
  }

  void take_softmax(int64_t rows, Interval visible, const Rows& scores) const {
    const std::array operands{Address{scores.data}, Address{scores.data}};
    const Arguments in_place{operands};
    Evaluator evaluator{softmax_, in_place};
    for (int64_t row = 0; row < rows; row += softmax_.tallest())
      evaluator.run({row, visible.first}, {std::min(softmax_.tallest(), rows - row), visible.size});
  }

  /// `rows` count through all the heads.
  void sum(const Arguments& arguments, const Panels& values, Interval rows, Interval visible, const Rows& weights,
           Rows buffer) const {
    const int64_t end = visible.end();
    const Extent extent{rows.size, blocking_.value_size};
    const PostOps post_ops = epilogue_.post_ops(arguments, {rows.first, 0}, buffer);
    for (int64_t key = visible.first; key < end; key += blocking_.block_keys) {
      blocking_.arithmetic.multiply(
          {.extent = extent,
           .depth = std::min(blocking_.block_keys, end - key),
           .a = weights.data + key * word_,
           .a_pitch = weights.pitch * word_,
           .b = values.data + key * values.pitch * word_,
           .b_pitch = values.pitch,
           .panel_stride = values.stride,
           .post_ops = post_ops_of_k_block(post_ops, buffer, key == visible.first, key + blocking_.block_keys >= end)});
    }
    epilogue_.complete(arguments, {rows.first, 0}, extent, buffer);
  }

  ThreadBudget threads_;
  AttentionBlocking blocking_;
  int64_t word_;
  Dims score_shape_;
  int input_count_;
  GemvKernel gemv_;
  bool has_stream_prefetcher_;
  Layout key_layout_;
  OperandA queries_;
  OperandB keys_;
  OperandB values_;
  Epilogue masking_;                 ///< Turns products into scores.
  std::optional<Epilogue> scaling_;  ///< Does so where the masks change nothing.
  ExprProgram softmax_;
  Epilogue epilogue_;
  std::optional<VisibleKeys> visible_keys_;
  std::optional<ExprProgram> prologue_;
  Dims prologue_shape_;

  // A thread's workspace holds the keys, the values, a group's scores and its sums.
  int64_t values_offset_ = 0;
  int64_t scores_offset_ = 0;
  int64_t sums_offset_ = 0;
  int64_t thread_bytes_ = 0;
};

double attention_cycles(const Machine& machine, const AttentionStages& stages, int threads) {
  constexpr double packing_cycles = 0.4;
  const AttentionBlocking blocking{machine, stages, threads};
  const auto [heads, m, n, d] = blocking.scoring;
  const int64_t rows = ceil_div(m, blocking.row_parts);
  // A prologue's short runs cost more than a Map's tiles. With a few queries, finding them in the thread's own cache
  // repays that.
  const double run_cycles = blocking.reads_in_place ? 0 : 100;
  const double query = stages.prologue ? real(d) * (element_cycles(machine, all_values(*stages.prologue)) +
                                                    run_cycles / real(stages.prologue->shape.back()))
                                       : 0;
  const double task =
      real(rows) * query + kernel_cycles(machine, blocking.arithmetic, {rows, n}, {1, d}) +
      kernel_cycles(machine, blocking.arithmetic, {rows, blocking.value_size}, {1, n}) +
      static_cast<double>(rows * n) *
          (epilogue_cycles(machine, stages.scoring) + element_cycles(machine, all_values(stages.softmax))) +
      static_cast<double>(n * (d + blocking.value_size)) * (blocking.reads_in_place ? 0 : packing_cycles);
  return static_cast<double>(ceil_div(blocking.tasks(), threads)) * task;
}

void offer_stages(const OfferContext& context, const Problem& problem, std::optional<Problem> prologue) {
  const Attention& attention = *problem.as<Attention>();
  if (!plain_input(attention.key) || !plain_input(attention.value))
    return context.refuse(attention_family, "needs its keys and values in memory");
  const auto stages = std::make_shared<const AttentionStages>(with_grouped_heads_as_rows(problem), std::move(prologue));
  context.add(
      attention_family, "", [&](int threads) { return attention_cycles(context.machine, *stages, threads); },
      [stages](const Machine& machine, const Problem& /*problem*/, int threads) {
        const auto launcher = std::make_shared<AttentionLauncher>(machine, *stages, threads);
        return Prepared{launcher, launcher->workspace_bytes()};
      });
}

}  // namespace

void offer_attention(const OfferContext& context) { offer_stages(context, *context.problem, std::nullopt); }

void offer_attention_chain(const OfferContext& context) {
  std::optional<Problem> prologue = prologue_over_queries(*context.problem);
  if (!prologue) return;
  const Problem attention = follower_of(*context.problem);
  // Other queries would be staged before they are computed.
  const bool is_in_place =
      input_in_place(attention, attention.as<Attention>()->query, result_type(attention)).has_value();
  if (is_in_place && attention.inputs.size() + attention.outputs.size() <= max_operands)
    offer_stages(context, attention, std::move(prologue));
}

}  // namespace baton::cpu

// Reductions. Where a row fits in the cache, one ExprProgram reduces it and computes the outputs, so softmax and the
// norms read their input once. Anything else takes a pass over the data for each reduction, and one more for the
// outputs.
//
// The *kept* axes are those that are not reduced.
#include <algorithm>

#include "cpu/routes/loaded_axes.hpp"
#include "cpu/routes/map.hpp"
#include "cpu/routes/reduce_planes.hpp"
#include "problem/cost.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton::cpu {
namespace {

constexpr double reduce_launch_cycles = 600;
constexpr double row_cycles = 20;

constexpr int64_t widest_band = 128;

/// A row that is reduced in one go is summed in its own dtype, and by one thread.
constexpr int64_t longest_whole_row = 32 << 10;

/// A transposed tile has 16 rows.
constexpr int64_t longest_transposed_row = 1024;

int kept_rank(const Problem& problem) { return problem.shape.size() - problem.as<Reduce>()->axes; }

/// Whether tiles are reduced down their columns, which is best where the input is contiguous along the last kept axis.
bool reduces_columns(const Problem& problem) {
  const int kept = kept_rank(problem) - 1;
  if (problem.shape[kept] < chunk / 2) return false;
  // Reducing a row has a cost of its own, which for a short one is more than that of transposing it.
  const auto has_row_kernel = [](const Reduction& reduction) {
    return reduction.dtype() == DType::f32 && (reduction.combine == Combine::sum || reduction.combine == Combine::max);
  };
  const int64_t longest_transposed =
      std::ranges::all_of(problem.as<Reduce>()->reductions, has_row_kernel) ? chunk / 2 : chunk;
  if (problem.shape.back() <= longest_transposed && kept == problem.shape.size() - 2) return true;
  // A log-softmax's sums each take one loop along a row and several down a column, which costs more than transposing.
  const auto selects_terms = [](const Reduction& one) {
    return one.value.op() == Op::select && contains(one.value, Op::exp);
  };
  const bool fits_transposed = problem.shape.back() >= 2 * chunk && problem.shape.back() <= longest_transposed_row;
  if (kept == problem.shape.size() - 2 && fits_transposed &&
      std::ranges::any_of(problem.as<Reduce>()->reductions, selects_terms))
    return false;
  const Listing listing = flatten(all_values(problem));
  for (const Instruction& instruction : listing.instructions) {
    if (!uses_input(instruction.op)) continue;
    const Dims strides = strides_of(problem, listing, instruction);
    if (strides[kept] != 0 && strides.back() != 0) return std::abs(strides[kept]) < std::abs(strides.back());
  }
  return false;
}

/// `shape` with 1 on the axes from `first` up to `last`.
Dims collapsed(Dims shape, int first, int last) {
  std::fill(shape.begin() + first, shape.begin() + last, 1);
  return shape;
}

/// A softmax's output is its last reduction's value times a factor. To compute the exponentials only once, that pass
/// can store them in the output, which the last one then scales. `storing` and `scaling` are the problems for the two.
struct StoredExponentials {
  static std::optional<StoredExponentials> of(const Problem& problem) {
    const Output& output = problem.outputs.front();
    const Expr& last = problem.as<Reduce>()->reductions.back().value;
    if (problem.outputs.size() > 1 || output.operand.shape != problem.shape || last.op() != Op::exp ||
        output.value.op() != Op::multiply || output.operand.dtype != last.dtype())
      return std::nullopt;
    const std::vector<int> roots = flatten(std::array{last, output.value.arguments()[0]}).roots;
    if (roots[0] != roots[1]) return std::nullopt;
    StoredExponentials made{problem, problem};
    made.storing.outputs.front().value = last;
    made.scaling.outputs.front().value = add_input(made.scaling, output.operand) * output.value.arguments()[1];
    return made;
  }

  Problem storing;
  Problem scaling;  ///< Its last input is the output.
};

/// A *band* is up to `widest_band` neighbours along the last kept axis, which are reduced together. Threads take whole
/// bands or, if there are too few, split each band's reduced axes and then merge their partial results.
class PassLauncher final : public Launcher {
 public:
  PassLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        kept_rank_(kept_rank(problem)),
        down_(reduces_columns(problem)),
        input_count_(std::ssize(problem.inputs)),
        corner_(Dims::filled(problem.shape.size(), 0)) {
    const int rank = problem.shape.size();
    const Plane plane = down_ ? Plane{rank - 1, kept_rank_ - 1} : Plane{kept_rank_ - 1, rank - 1};
    const auto program = [&](const Problem& part, ExprProgram::Options options) {
      options.plane = plane;
      options.keeps_fixed_values = true;
      options.results = down_ ? Variation::by_element : Variation::by_row;
      ExprProgram made{*machine.kernels, part, options};
      capacity_ = std::min(capacity_, made.capacity());
      return made;
    };
    const std::optional<StoredExponentials> stored = StoredExponentials::of(problem);
    reads_output_ = stored.has_value();
    const std::vector<Reduction>& reductions = problem.as<Reduce>()->reductions;
    for (const auto& [combine, value] : reductions) {
      const bool stores = stored && passes_.size() + 1 == reductions.size();
      const ExprProgram::Options options{.outputs = stores ? std::vector{0} : std::vector<int>{},
                                         .kept = value,
                                         .kept_reduction = down_ ? std::nullopt : std::optional{combine},
                                         .allows_gaps = down_};
      passes_.push_back({program(stores ? stored->storing : problem, options),
                         machine.kernels->reducer(combine, held_type(value.dtype())), held_size(value.dtype())});
    }
    std::vector<int> whole = all_outputs(problem);
    std::vector<int> reduced = whole;
    const auto is_whole = [&](int output) { return problem.outputs[output].operand.shape == problem.shape; };
    std::erase_if(whole, std::not_fn(is_whole));
    std::erase_if(reduced, is_whole);
    if (!whole.empty()) whole_outputs_ = program(stored ? stored->scaling : problem, {.outputs = whole});
    const int64_t whole_capacity = capacity_;
    if (!reduced.empty()) reduced_outputs_ = program(problem, {.outputs = reduced});
    // Below the columns, the reduced outputs are just one row of a tile.
    if (down_ && capacity_ >= widest_band) capacity_ = whole_capacity;

    // Bands have even widths, since a narrow one would be mostly overhead.
    const int64_t columns = std::max<int64_t>(problem.shape[plane.column_axis], 1);
    const int64_t band_width = round_up(ceil_div(columns, ceil_div(columns, widest_band)), chunk);
    Extent tile = Tiling{problem.shape, plane, capacity_, down_ ? band_width : capacity_}.tile();
    if (!down_) tile.rows = std::min(tile.rows, widest_band);
    bands_.emplace(collapsed(problem.shape, kept_rank_, rank), plane, tile);
    tiles_.emplace(collapsed(problem.shape, 0, kept_rank_), plane, tile);
    reduced_strides_ = row_major(collapsed(problem.shape, 0, kept_rank_)).strides;
    splits_ = bands_->count() < 2 * threads ? std::clamp<int64_t>(tiles_->count() / 8, 1, threads) : 1;
  }

  int64_t workspace_bytes() const { return threads_.size * thread_bytes(); }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    parallel_region(splits_ > 1 ? ThreadBudget{} : threads_, bands_->count(), [&](TaskRange& bands) {
      for (const int64_t band : bands) run_band(arguments, band, bands.thread());
    });
  }

 private:
  struct Pass {
    ExprProgram program;
    Reducer reducer;
    int64_t held_bytes;
  };

  struct Band {
    Dims origin;
    int64_t width;
    std::span<const Strided> results;
  };

  /// A thread's workspace holds a band's partials, then each result's values, and then the views of those.
  static constexpr int64_t partial_bytes = widest_band * sizeof(Partial);
  static constexpr int64_t result_bytes = widest_band * sizeof(int64_t);
  int64_t thread_bytes() const { return partial_bytes + std::ssize(passes_) * (result_bytes + cache_line); }

  Partial* partials_of(const Arguments& arguments, int64_t thread) const {
    return reinterpret_cast<Partial*>(arguments.workspace.pointer() + thread * thread_bytes());
  }

  /// Evaluates one split of the band's tiles, and calls `visit` after each with its extent and its first position.
  template <class Visit>
  void evaluate(Evaluator& evaluator, const Band& band, int64_t split, const Visit& visit) const {
    const Interval tiles = part_of(tiles_->count(), splits_, split);
    Dims origin = corner_;
    for (int64_t tile = tiles.first; tile < tiles.end(); ++tile) {
      Extent extent = tiles_->locate(tile, origin);
      const int64_t position = offset_of(origin, reduced_strides_);
      (down_ ? extent.columns : extent.rows) = band.width;
      std::copy_n(band.origin.begin(), kept_rank_, origin.begin());
      evaluator.run(origin, extent, band.results);
      visit(extent, position);
    }
  }

  void run_band(const Arguments& arguments, int64_t number, int thread) const {
    std::byte* const values = arguments.workspace.pointer() + thread * thread_bytes() + partial_bytes;
    auto* const results = reinterpret_cast<Strided*>(values + std::ssize(passes_) * result_bytes);
    Band band{.origin = corner_, .results = {results, passes_.size()}};
    const Extent extent = bands_->locate(number, band.origin);
    band.width = extent.count();

    for (int result = 0; result < passes_.size(); ++result) {
      results[result] = {values + result * result_bytes, down_ ? 0 : 1, down_ ? 1 : 0};
      reduce(arguments, passes_[result], band, thread, results[result].data);
    }
    if (reduced_outputs_) Evaluator{*reduced_outputs_, arguments}.run(band.origin, extent, band.results);
    if (whole_outputs_) store_whole_outputs(arguments, band);
  }

  void reduce(const Arguments& arguments, const Pass& pass, const Band& band, int thread, std::byte* results) const {
    if (down_ && tiles_->count() == 1 && pass.reducer.whole_columns != nullptr) {
      Evaluator evaluator{pass.program, arguments};
      return evaluate(evaluator, band, 0, [&](Extent tile, int64_t /*position*/) {
        pass.reducer.whole_columns(evaluator.kept(), tile, results);
      });
    }
    parallel_for(threads_, splits_, [&](int64_t split) {
      Partial* const partials = partials_of(arguments, thread + split);
      std::fill_n(partials, band.width, Partial{});
      Evaluator evaluator{pass.program, arguments};
      if (down_ && pass.reducer.whole_columns != nullptr)
        return reduce_in_two_levels(evaluator, pass, band, split, partials);
      evaluate(evaluator, band, split, [&](Extent tile, int64_t position) {
        if (down_) return pass.reducer.down(evaluator.kept(), tile, position, partials);
        if (pass.program.keeps_reduced_rows()) tile.columns = 1;
        pass.reducer.across(evaluator.kept().data, tile, position, partials);
      });
    });
    Partial* const totals = partials_of(arguments, thread);
    for (int64_t split = 1; split < splits_; ++split) {
      const Partial* const later = partials_of(arguments, split);
      for (int64_t place = 0; place < band.width; ++place) pass.reducer.merge(totals[place], later[place]);
    }
    pass.reducer.finish(totals, band.width, results);
  }

  /// Updating a Partial costs as much as reducing a tile's column does, so several tiles' results go in together.
  void reduce_in_two_levels(Evaluator& evaluator, const Pass& pass, const Band& band, int64_t split,
                            Partial* partials) const {
    constexpr int64_t batch = 16;
    alignas(cache_line) std::array<std::byte, batch * result_bytes> rows;
    int64_t count = 0;
    const auto flush = [&] {
      if (count > 0)
        pass.reducer.down({rows.data(), result_bytes / pass.held_bytes}, {std::exchange(count, 0), band.width}, 0,
                          partials);
    };
    evaluate(evaluator, band, split, [&](Extent tile, int64_t /*position*/) {
      pass.reducer.whole_columns(evaluator.kept(), tile, rows.data() + count * result_bytes);
      if (++count == batch) flush();
    });
    flush();
  }

  void store_whole_outputs(Arguments arguments, const Band& band) const {
    std::array<Address, max_operands + 1> operands;
    if (reads_output_) {
      std::copy_n(arguments.operands.begin(), input_count_ + 1, operands.begin());
      operands[input_count_ + 1] = operands[input_count_];
      arguments.operands = operands;
    }
    parallel_for(threads_, splits_, [&](int64_t split) {
      Evaluator evaluator{*whole_outputs_, arguments};
      evaluate(evaluator, band, split, [](Extent /*tile*/, int64_t /*position*/) {});
    });
  }

  ThreadBudget threads_;
  int kept_rank_;
  bool down_;
  int64_t input_count_;
  bool reads_output_ = false;
  Dims corner_;
  Dims reduced_strides_;
  int64_t capacity_ = std::numeric_limits<int64_t>::max();
  int64_t splits_ = 1;
  std::vector<Pass> passes_;
  std::optional<ExprProgram> whole_outputs_;
  std::optional<ExprProgram> reduced_outputs_;
  std::optional<Tiling> bands_;
  std::optional<Tiling> tiles_;
};

/// A tile spans only the last of the kept axes, so that one should not be short.
Problem with_long_bands(Problem problem) {
  const int last = kept_rank(problem) - 1;
  if (problem.shape[last] >= chunk / 2 || contains(all_values(problem), Op::index)) return problem;
  const int64_t* const longest = std::max_element(problem.shape.begin(), &problem.shape[last] + 1);
  swap_axes(problem, static_cast<int>(longest - problem.shape.begin()), last);
  return problem;
}

Prepared prepare(const Machine& machine, const Problem& given, int threads) {
  if (reduces_small_planes(given)) return prepare_plane_reduction(machine, given, threads);
  const Problem problem = with_long_bands(given);
  const int rank = problem.shape.size();
  if (problem.as<Reduce>()->axes == 1 && problem.shape.back() > 0 && problem.shape.back() <= longest_whole_row &&
      !reduces_columns(problem)) {
    const Plane plane{rank - 2, rank - 1};
    ExprProgram program{
        *machine.kernels, problem, {.plane = plane, .outputs = all_outputs(problem), .reduces_rows = true}};
    if (program.scratch_bytes() <= machine.l2_bytes / 4) {
      const Tiling tiling{problem.shape, plane, program.capacity(), program.capacity()};
      return {std::make_shared<TileLauncher>(std::move(program), tiling, rank, machine.budget(threads))};
    }
  }
  const auto launcher = std::make_shared<PassLauncher>(machine, problem, threads);
  return {launcher, launcher->workspace_bytes()};
}

}  // namespace

void offer_reduce(const OfferContext& context) {
  const Problem& problem = *context.problem;
  const auto rows = static_cast<double>(element_count(problem.shape.slice(0, kept_rank(problem))));
  const double work =
      static_cast<double>(element_count(problem.shape)) * element_cycles(context.machine, all_values(problem)) +
      rows * row_cycles * static_cast<double>(problem.as<Reduce>()->reductions.size());
  const double bytes = cost_of(problem).bytes;
  const auto cycles = [&](int threads) {
    return reduce_launch_cycles + std::max(work / threads, traffic_cycles(context.machine, bytes, threads));
  };
  context.add("cpu.reduce", "", cycles, prepare);
}

}  // namespace baton::cpu

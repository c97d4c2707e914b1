// A CacheUpdate copies the whole cache. Here it becomes a Scatter in place, over the cache's buffer as a matrix with
// one row for each position of each head. That buffer is the state's, or else an output that starts as a plain copy.
//
// The trap is that the first overwrites what the state shows, while the run may still fail. So the old rows are saved
// first. A decoder's caches all take the same rows, and so form one group. Its steps save the old rows of all its
// caches, then write the rows' numbers, and only then scatter. Wherever a run stops, numbers that it has written can be
// trusted.
#include "graph/engine/update_in_place.hpp"

#include "core/symbolic/shape_env.hpp"
#include "core/text.hpp"
#include "graph/ir/reindex.hpp"
#include "problem/lower/cache_update.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"

namespace baton {
namespace {

struct Cache {
  int update = 0;  ///< The numbers of the CacheUpdate's step, and of the step that copies its result to an output.
  int output_copy = 0;
  int output = 0;
  lower::CacheUpdate op;
  SymInt capacity = 0;
  std::optional<int> input;  ///< The linked input that is overwritten. Without one, the output starts as a copy.
};

/// The CacheUpdate whose whole result the step copies to an output, if it does.
std::optional<Cache> cache_of(const Program& program, const Usage& usage, int output_copy) {
  const Step& copy = program.steps[output_copy];
  if (copy.ops.front() != "output" || !program.is_temporary(copy.inputs.front()) ||
      !is_zero(copy.inputs.front().offset))
    return std::nullopt;
  const int update = usage.writer(copy.inputs.front());
  const Step& step = program.steps[update];
  if (step.ops.front() != lower::CacheUpdate::name || step.is_ordered()) return std::nullopt;
  const std::optional<lower::CacheUpdate> op = lower::CacheUpdate::of(step.problem);
  if (!op || !same_elements(copy.problem.inputs.front(), step.problem.outputs.front().operand) ||
      is_zero(element_count(step.problem.inputs[1].shape))) {
    return std::nullopt;
  }
  return Cache{update, output_copy, program.array_of(copy.outputs.front()).number, *op, op->length};
}

/// The layout of the cache's buffer, whose first `op.length` positions are the output.
SymOperand buffer_of(const Program& program, const Cache& cache) {
  SymOperand result = program.steps[cache.update].problem.outputs.front().operand;
  result.shape[cache.op.axis] = cache.capacity;
  return viewed(result, row_major(result.shape));
}

/// Makes the update's readers read the output. It changes nothing, and returns false, if one of them can't.
bool read_from_output(Program& program, const Usage& usage, const Cache& cache) {
  const Step& update = program.steps[cache.update];
  const Ref output = program.steps[cache.output_copy].outputs.front();
  const SymOperand whole =
      viewed<SymInt>(buffer_of(program, cache), {update.problem.shape, buffer_of(program, cache).strides});
  if (known_equal(cache.capacity, cache.op.length)) {
    for (const int reader : usage.readers(update.outputs.front())) {
      for (Ref& input : program.steps[reader].inputs)
        input.array = input.array == update.outputs.front().array ? output.array : input.array;
    }
  } else if (!redirect_readers(program, usage, update, output, whole, [](const auto&...) { return true; })) {
    return false;
  }
  program.outputs[cache.output] = whole;
  return true;
}

/// Writes the steps that take the places of the CacheUpdates.
class UpdateWriter {
 public:
  explicit UpdateWriter(Program& program) : program_(program) {
    for (const Step& step : program.steps) {
      for (const int signal : step.signals) signal_ = std::max(signal_, signal + 1);
    }
  }

  /// The caches have the same starts, shapes and layouts, and are in the order of their steps.
  void add_group(std::span<const Cache> caches) {
    const Cache& first = caches.front();
    const SymDims shape = program_.steps[first.update].problem.inputs[1].shape.slice(0, first.op.axis + 1);
    const SymInt bytes = element_count(shape) * size_of(DType::i64);
    const Ref rows = first.input ? add_to_journal(caches, bytes) : program_.add({.bytes = bytes});
    replacements_[first.update].push_back(numbering(first, shape, rows));
    for (const Cache& cache : caches) add_scatter(cache, rows);
    ++signal_;
  }

  std::vector<InPlaceOutput> finish() && {
    for (const Ref& end : journal_) {
      program_.arrays[end.array].bytes = end.offset;
      program_.outputs[program_.array_of(end).number] = {row_major(SymDims{end.offset}), DType::u8};
    }
    program_.replace_steps(std::move(replacements_));
    return std::move(in_place_);
  }

 private:
  /// Adds the steps that save the caches' old rows, and returns the place of the rows' numbers.
  Ref add_to_journal(std::span<const Cache> caches, SymInt number_bytes) {
    while (journal_.size() < 2) {
      journal_.push_back(program_.add({.role = Role::output, .number = static_cast<int>(program_.outputs.size())}));
      program_.outputs.emplace_back();
    }
    const Step& first = program_.steps[caches.front().update];
    const SymOperand& update = first.problem.inputs[1];
    const Ref rows = take(journal_.front(), number_bytes);
    std::vector<Step>& steps = replacements_[caches.front().update];
    for (const Cache& cache : caches) {
      const Ref saved = take(journal_.back(), element_count(update.shape) * size_of(update.dtype));
      // Beside the starts, each cache is an input and an output.
      if (steps.empty() || steps.back().operand_count() + 2 > max_operands) steps.push_back(new_step(first, "journal"));
      add_saving(steps.back(), cache, saved);
      const int axis = cache.op.axis;
      const bool grows = !known_equal(cache.op.length, first.problem.inputs.front().shape[axis]);
      in_place_.push_back({*cache.input, cache.output, grows ? std::optional{axis} : std::nullopt, cache.capacity,
                           JournalEntry{rows.offset, saved.offset, update.shape, axis}});
    }
    return rows;
  }

  static Ref take(Ref& end, SymInt bytes) {
    return {end.array, std::exchange(end.offset, end.offset + ceil_div(bytes, full_alignment) * full_alignment)};
  }

  /// A step with a signal keeps its place, and no pass fuses it.
  Step new_step(const Step& update, std::string_view op) const {
    return {.name = update.name, .ops = {op}, .nodes = update.nodes, .signals = {signal_}};
  }

  /// Where in the cache each point of the step's shape goes. That shape is the update's, or its leading axes.
  static Expr position_in(Step& step, const Step& update, const lower::CacheUpdate& op) {
    const SymDims& shape = step.problem.shape;
    const SymOperand& starts = update.problem.inputs[2];
    const Expr start =
        step.read(update.inputs[2], viewed<SymInt>(starts, {shape, starts.strides.slice(0, shape.size())}));
    const Expr position = cast(start, DType::i64) + Expr::index(op.axis);
    return op.is_circular ? expr::modulo(position, step.scalar(SymScalar{op.length}, DType::i64)) : position;
  }

  void add_saving(Step& step, const Cache& cache, const Ref& saved) const {
    const Step& update = program_.steps[cache.update];
    const SymOperand& old = update.problem.inputs.front();
    step.problem.shape = update.problem.inputs[1].shape;
    std::vector<Expr> indices = lower::own_indices(old.rank());
    indices[cache.op.axis] = position_in(step, update, cache.op);
    const Expr value = Expr::load(step.read(update.inputs.front(), old).slot(), old.dtype, indices);
    step.problem.outputs.push_back({value, {row_major(step.problem.shape), old.dtype}});
    step.outputs.push_back(saved);
  }

  Step numbering(const Cache& cache, const SymDims& shape, const Ref& rows) const {
    const Step& update = program_.steps[cache.update];
    Step step = new_step(update, "positions");
    step.waits = {signal_};
    step.problem.shape = shape;
    const auto size = [&](SymInt value) { return step.scalar(SymScalar{value}, DType::i64); };
    Expr line = Expr::index(0);
    for (int axis = 1; axis < cache.op.axis; ++axis) line = line * size(shape[axis]) + Expr::index(axis);
    const Expr position = position_in(step, update, cache.op);
    const Expr is_inside = expr::both(expr::less(-1, position), expr::less(position, size(cache.op.length)));
    const Expr row = select(is_inside, line * size(cache.capacity) + position, constant_like(position, -1));
    step.problem.outputs = {{row, {row_major(shape), DType::i64}}};
    step.outputs = {rows};
    return step;
  }

  void add_scatter(const Cache& cache, const Ref& rows) {
    const Step& update = program_.steps[cache.update];
    const Ref output = program_.steps[cache.output_copy].outputs.front();
    const int axis = cache.op.axis;
    const SymOperand& old = update.problem.inputs.front();
    const SymOperand& added = update.problem.inputs[1];
    std::vector<Step>& steps = replacements_[cache.update];
    replacements_[cache.output_copy] = {};

    const SymOperand buffer = buffer_of(program_, cache);
    if (!cache.input) {
      Step& copy = steps.emplace_back(new_step(update, "copy"));
      copy.problem.shape = old.shape;
      copy.problem.outputs = {
          {copy.read(update.inputs.front(), old), viewed<SymInt>(buffer, {old.shape, buffer.strides})}};
      copy.outputs = {output};
    }
    SymDims tail = old.shape;
    tail[axis] = cache.op.length - old.shape[axis];
    if (!is_zero(tail[axis])) {
      Step& zeros = steps.emplace_back(new_step(update, "fill"));
      zeros.problem.shape = tail;
      zeros.problem.outputs = {{Expr::constant(0, old.dtype), viewed<SymInt>(buffer, {tail, buffer.strides})}};
      zeros.outputs = {{output.array, old.shape[axis] * buffer.strides[axis] * size_of(old.dtype)}};
    }

    Step& step = steps.emplace_back(new_step(update, "append"));
    const SymDims& shape = buffer.shape;
    const SymOperand numbers{row_major(added.shape.slice(0, axis + 1)), DType::i64};
    const SymScatter scatter{{step.read(output, buffer), shape},
                             {step.read(rows, numbers), numbers.shape},
                             {step.read(update.inputs[1], added), added.shape},
                             element_count(shape.slice(axis + 1, shape.size()))};
    step.problem.kind = scatter;
    step.problem.shape = shape;
    step.problem.outputs = {{Expr::result(0, compute_type(old.dtype)), buffer, scatter.data.value.slot()}};
    step.outputs = {output};
  }

  Program& program_;
  std::vector<Ref> journal_;  ///< The ends of its two arrays, so far.
  std::vector<InPlaceOutput> in_place_;
  int signal_ = 0;
  std::map<int, std::vector<Step>> replacements_;
};

std::string group_key_of(const Program& program, const Cache& cache) {
  Step step = program.steps[cache.update];
  SymOperand& update = step.problem.inputs[1];
  update = viewed(update, row_major(update.shape));
  return formatted("{} {}+{} {}", cache.input.has_value(), step.inputs[2].array, code_of(step.inputs[2].offset),
                   key_of(step.problem));
}

}  // namespace

std::vector<InPlaceOutput> update_in_place(Program& program, std::span<const SymOperand> inputs,
                                           std::span<const Link> links, std::span<const SymInt> capacities,
                                           bool is_host) {
  const auto is_update = [](const Step& step) { return step.ops.front() == lower::CacheUpdate::name; };
  if (std::ranges::none_of(program.steps, is_update)) return {};
  const Usage usage{program};
  std::map<std::string, std::vector<Cache>> groups;
  std::vector<Link> without_capacity;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    std::optional<Cache> cache = cache_of(program, usage, number);
    if (!cache) continue;
    const Step& update = program.steps[cache->update];
    const int axis = cache->op.axis;
    const auto link = std::ranges::find(links, cache->output, &Link::output);
    if (link != links.end() && reads_whole_input(program, update, link->input, inputs[link->input]) &&
        usage.readers(update.inputs.front()).size() == 1) {
      if (link->capacity && link->capacity->axis == axis) {
        cache->input = link->input;
        cache->capacity = capacities[link - links.begin()];
      } else if (!known_equal(cache->op.length, inputs[link->input].shape[axis])) {
        without_capacity.push_back({link->input, link->output, Capacity{axis, ShapeEnv::value_of(cache->op.length)}});
      } else if (is_row_major(inputs[link->input])) {
        cache->input = link->input;
      }
    }
    if ((cache->input || is_host) && read_from_output(program, usage, *cache))
      groups[group_key_of(program, *cache)].push_back(*cache);
  }
  if (!without_capacity.empty()) throw NeedsCapacity{std::move(without_capacity)};

  UpdateWriter writer{program};
  for (auto& [key, caches] : groups) {
    std::ranges::sort(caches, {}, &Cache::update);
    writer.add_group(caches);
  }
  return std::move(writer).finish();
}

}  // namespace baton

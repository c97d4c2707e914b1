// Turns Exprs into a Program's steps, and gives each value its place in the scratch memory.
#include "cpu/program.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "cpu/activations.hpp"

namespace baton::cpu {
namespace {

/// A tile's live values take about this much of the first-level cache.
constexpr int64_t live_bytes = 16 << 10;
constexpr int64_t folding_bytes = 36 << 10;
constexpr int64_t largest_tile = 2048;

}  // namespace

class ProgramBuilder {
 public:
  using Step = Program::Step;
  using Action = Program::Action;

  ProgramBuilder(Program& program, const Kernels& kernels, const Problem& problem, const Program::Options& options)
      : program_(program), steps_(program.steps_), kernels_(kernels), problem_(problem), options_(options) {}

  void build() {
    for (const Operand& input : problem_.inputs) add_view(input);
    for (const Output& output : problem_.outputs) add_view(output.operand);

    std::vector<Expr> roots;
    if (options_.folds_rows) {
      for (const Reduction& reduction : problem_.as<Reduce>()->reductions) roots.push_back(reduction.value);
    }
    const int first_output = static_cast<int>(roots.size());
    for (const int output : options_.outputs) roots.push_back(problem_.outputs[output].value);
    if (options_.kept) roots.push_back(*options_.kept);
    listing_ = flatten(roots);

    // Steps are made on demand, and so only for the instructions that are needed.
    step_of_.assign(listing_.instructions.size(), -1);
    for (int place = 0; place < options_.outputs.size(); ++place) {
      add_store(options_.outputs[place], step_for(listing_.roots[first_output + place]));
    }
    if (options_.kept) program_.kept_step_ = spread(step_for(listing_.roots.back()), Variation::by_element);
    allow_direct_store();
    mark_dense_values();
    place_values();
  }

 private:
  void add_view(const Operand& operand) {
    const auto stride = [&](int axis) { return axis >= 0 && axis < operand.rank() ? operand.strides[axis] : 0; };
    const Plane plane = options_.plane;
    program_.views_.push_back({operand, size_of(operand.dtype), stride(plane.row_axis), stride(plane.column_axis)});
  }

  int add(Step step) {
    step.held_bytes = held_size(step.dtype);
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }

  /// The step whose value is that of `source`, repeated as needed to vary as asked.
  int spread(int source, Variation variation) {
    if (steps_[source].variation >= variation) return source;
    const auto [entry, is_new] = spreads_.try_emplace({source, variation});
    if (is_new) {
      const DType type = held_type(steps_[source].dtype);
      entry->second = add({{.dtype = type}, Action::spread, variation, {source}, nullptr, kernels_.reader(type)});
    }
    return entry->second;
  }

  /// Makes the arguments that vary at all vary alike.
  int add_function(Step step) {
    for (const int argument : step.arguments) step.variation = std::max(step.variation, steps_[argument].variation);
    for (int& argument : step.arguments) {
      if (steps_[argument].variation != Variation::uniform) argument = spread(argument, step.variation);
    }
    return add(std::move(step));
  }

  int add_call(const Term& term, Function function, std::vector<int> arguments) {
    if (function == nullptr) return arguments.front();
    return add_function({term, Action::call, Variation::uniform, std::move(arguments), function});
  }

  int add_read(const Term& term) {
    const Program::View& view = program_.views_[term.slot];
    Step step{term, Action::read, Variation::by_element};
    if (view.column_stride == 0) step.variation = Variation::by_row;
    if (std::ranges::count(view.strides, 0) == view.rank()) step.variation = Variation::uniform;
    step.read = kernels_.reader(term.dtype);
    // With several outputs, one could replace this input before another has been stored from it.
    const bool is_replaced = std::ranges::count(problem_.outputs, term.slot, &Output::overwrites) != 0;
    step.in_place = term.dtype == held_type(term.dtype) && (!is_replaced || problem_.outputs.size() == 1);
    return add(std::move(step));
  }

  int add_result(const Term& term) {
    Step step{term, Action::result, options_.results};
    step.read = kernels_.reader(held_type(term.dtype));
    step.in_place = true;
    if (options_.folds_rows) {
      const int folded = spread(step_for(listing_.roots[term.slot]), Variation::by_element);
      const Combine combine = problem_.as<Reduce>()->reductions[term.slot].combine;
      step = {term, Action::fold, Variation::by_row, {folded}};
      step.fold = kernels_.fold(combine, held_type(steps_[folded].dtype));
    }
    return add(std::move(step));
  }

  /// If the instruction is the column's index plus something that is the same along a row, the step for its value at
  /// a tile's first column.
  std::optional<int> start_of_run(int number) {
    const Instruction& instruction = listing_.instructions[number];
    if (instruction.op == Op::index && instruction.slot == options_.plane.column_axis) {
      return add({instruction, Action::index, Variation::by_row});
    }
    if (instruction.op != Op::add && instruction.op != Op::subtract) return std::nullopt;
    const int shift = step_for(instruction.arguments[1]);
    if (steps_[shift].variation == Variation::by_element) return std::nullopt;
    const std::optional<int> start = start_of_run(instruction.arguments[0]);
    if (!start) return std::nullopt;
    return add_call(instruction, kernels_.function(instruction.op, DType::i64), {*start, shift});
  }

  int add_load(const Instruction& instruction) {
    Step step{instruction, Action::load};
    step.read = kernels_.reader(instruction.dtype);
    int varying = 0;
    for (int axis = 0; axis < instruction.arguments.size(); ++axis) {
      step.arguments.push_back(step_for(instruction.arguments[axis]));
      if (steps_[step.arguments.back()].variation != Variation::by_element) continue;
      step.run_axis = axis;
      ++varying;
    }
    const std::optional<int> start = varying == 1 ? start_of_run(instruction.arguments[step.run_axis]) : std::nullopt;
    if (!start) return add_function(std::move(step));
    step.arguments[step.run_axis] = *start;
    step.action = Action::load_runs;
    step.variation = Variation::by_element;
    return add(std::move(step));
  }

  int add_instruction(const Instruction& instruction) {
    switch (instruction.op) {
      case Op::constant: return add({instruction, Action::constant});
      case Op::scalar: return add({instruction, Action::scalar});
      case Op::index: {
        const bool is_column = instruction.slot == options_.plane.column_axis;
        return add({instruction, Action::index, is_column ? Variation::by_element : Variation::by_row});
      }
      case Op::read: return add_read(instruction);
      case Op::result: return add_result(instruction);
      case Op::load: return add_load(instruction);
      default: break;
    }
    std::vector<int> arguments = instruction.arguments;
    for (int& argument : arguments) argument = step_for(argument);
    const DType type = held_type(steps_[arguments.back()].dtype);
    if (instruction.op != Op::cast) return add_call(instruction, kernels_.function(instruction.op, type), arguments);
    const int converted = add_call(instruction, kernels_.conversion(type, instruction.dtype), arguments);
    return add_call(instruction, kernels_.narrowing(instruction.dtype), {converted});
  }

  /// One step for an instruction and several before it, where there is one.
  std::optional<int> add_compound(int number) {
    const DType dtype = listing_.instructions[number].dtype;
    if (const std::optional<FoundActivation> found = activation_at(listing_, number))
      return add_call({.dtype = dtype}, kernels_.activation(found->activation), {step_for(found->argument)});
    std::optional<Mosaic> mosaic = Mosaic::of(kernels_, problem_, listing_, number, options_.plane);
    if (!mosaic) return std::nullopt;
    program_.mosaics_.push_back(*std::move(mosaic));
    const int slot = static_cast<int>(program_.mosaics_.size()) - 1;
    return add({{.dtype = dtype, .slot = slot}, Action::mosaic, Variation::by_element});
  }

  int step_for(int instruction) {
    if (step_of_[instruction] < 0) {
      const std::optional<int> compound = add_compound(instruction);
      step_of_[instruction] = compound ? *compound : add_instruction(listing_.instructions[instruction]);
    }
    return step_of_[instruction];
  }

  void add_store(int output, int step) {
    const Operand& operand = problem_.outputs[output].operand;
    const bool is_column = operand.shape[options_.plane.column_axis] == 1;
    program_.stores_.push_back({spread(step, is_column ? Variation::by_row : Variation::by_element),
                                static_cast<int>(problem_.inputs.size()) + output, kernels_.writer(operand.dtype)});
  }

  /// The last function of a lone output can write to that output's memory.
  void allow_direct_store() {
    if (program_.stores_.size() != 1) return;
    Step& last = steps_[program_.stores_.front().step];
    const DType dtype = problem_.outputs[options_.outputs.front()].operand.dtype;
    if (last.action == Action::call) last.in_place = dtype == held_type(dtype);
  }

  void mark_dense_values() {
    for (const Step& step : steps_) {
      for (const int argument : step.arguments) steps_[argument].is_dense |= step.action != Action::call;
    }
    for (const Program::Store& store : program_.stores_)
      steps_[store.step].is_dense |= steps_[store.step].action == Action::spread;
    if (options_.kept) steps_[program_.kept_step_].is_dense = true;
  }

  /// For each step, the last one that uses its value, or -1 if none does.
  std::vector<int> last_uses() const {
    const int count = static_cast<int>(steps_.size());
    std::vector<int> last(count, -1);
    for (const Program::Store& store : program_.stores_) last[store.step] = count;
    if (options_.kept) last[program_.kept_step_] = count;
    for (int step = count - 1; step >= 0; --step) {
      if (last[step] < 0) continue;
      for (const int argument : steps_[step].arguments) last[argument] = std::max(last[argument], step);
    }
    return last;
  }

  /// Numbers the buffers that the steps of one variation write to, and returns how many there are.
  int64_t assign_buffers(Variation variation, std::vector<int> last) {
    std::vector<int64_t> free;
    int64_t buffers = 0;
    for (const int number : program_.varying_steps_) {
      Step& step = steps_[number];
      const auto release_arguments = [&](bool only_overwritable) {
        for (const int argument : step.arguments) {
          const Step& source = steps_[argument];
          const bool is_overwritable =
              step.action == Action::call && source.action != Action::spread && source.held_bytes == step.held_bytes;
          if (last[argument] != number || source.variation != variation) continue;
          if (only_overwritable && !is_overwritable) continue;
          free.push_back(source.offset);
          last[argument] = 0;
        }
      };
      release_arguments(true);
      if (step.variation == variation) {
        if (free.empty()) free.push_back(buffers++);
        step.offset = free.back();
        free.pop_back();
      }
      release_arguments(false);
    }
    return buffers;
  }

  void place_values() {
    const std::vector<int> last = last_uses();
    int64_t widest = 4;
    constexpr int64_t widest_by_row = 8;
    int64_t end = round_up(std::ssize(steps_) * int64_t{sizeof(Value)}, cache_line);
    for (int number = 0; number < steps_.size(); ++number) {
      Step& step = steps_[number];
      if (step.variation == Variation::uniform) {
        step.offset = std::exchange(end, end + chunk * step.held_bytes);
      } else if (last[number] >= 0) {
        program_.varying_steps_.push_back(number);
        if (step.variation == Variation::by_element) widest = std::max<int64_t>(widest, step.held_bytes);
      }
    }
    const int64_t tiles = assign_buffers(Variation::by_element, last);
    const int64_t columns = assign_buffers(Variation::by_row, last);

    int64_t& capacity = program_.capacity_;
    int64_t& rows = program_.tallest_;
    const int64_t narrowest = std::clamp<int64_t>(problem_.shape[options_.plane.column_axis], 1, 32);
    const int64_t element_bytes = tiles * widest + columns * widest_by_row / narrowest + 1;
    const int64_t fitting = std::clamp(live_bytes / element_bytes, chunk, largest_tile);
    capacity = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(fitting * 3 / 4));
    rows = ceil_div(capacity, narrowest);
    if (options_.folds_rows) {
      // The steps that vary by row are mostly latency, which more rows share.
      const int64_t length = problem_.shape.back();
      rows = std::clamp<int64_t>(folding_bytes / (tiles * length * widest + columns * widest_by_row), 1, largest_tile);
      capacity = rows * length;
    }
    const int64_t tile_bytes = round_up(capacity, chunk) * widest;
    const int64_t column_bytes = round_up(rows, chunk) * widest_by_row;
    for (const int number : program_.varying_steps_) {
      Step& step = steps_[number];
      const bool is_column = step.variation == Variation::by_row;
      step.offset = end + (is_column ? tiles * tile_bytes + step.offset * column_bytes : step.offset * tile_bytes);
    }
    program_.scratch_bytes_ = end + tiles * tile_bytes + columns * column_bytes;
  }

  Program& program_;
  std::vector<Step>& steps_;
  const Kernels& kernels_;
  const Problem& problem_;
  const Program::Options& options_;
  Listing listing_;
  std::vector<int> step_of_;
  std::map<std::pair<int, Variation>, int> spreads_;
};

Program::Program(const Kernels& kernels, const Problem& problem, const Options& options) : plane_(options.plane) {
  ProgramBuilder{*this, kernels, problem, options}.build();
}

}  // namespace baton::cpu

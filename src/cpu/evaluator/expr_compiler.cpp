// Compiles Exprs into an ExprProgram's operations, and matches the patterns that have a kernel of their own.
#include "cpu/evaluator/expr_program.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "cpu/evaluator/activations.hpp"

namespace baton::cpu {

class ExprCompiler {
 public:
  using Operation = ExprProgram::Operation;
  using Action = ExprProgram::Action;

  ExprCompiler(ExprProgram& program, const Kernels& kernels, const Problem& problem,
               const ExprProgram::Options& options)
      : program_(program), operations_(program.operations_), kernels_(kernels), problem_(problem), options_(options) {}

  void build() {
    program_.views_.reserve(problem_.inputs.size() + problem_.outputs.size());
    for (const Operand& input : problem_.inputs) add_view(input);
    for (const Output& output : problem_.outputs) add_view(output.operand);

    std::vector<Expr> roots;
    if (options_.reduces_rows) {
      for (const Reduction& reduction : problem_.as<Reduce>()->reductions) roots.push_back(reduction.value);
    }
    const int first_output = static_cast<int>(roots.size());
    for (const int output : options_.outputs) roots.push_back(problem_.outputs[output].value);
    if (options_.kept) roots.push_back(*options_.kept);
    listing_ = flatten(roots);
    varies_ =
        variation_of(problem_, listing_, options_.plane, options_.reduces_rows ? Variation::by_row : options_.results);

    heights_.reserve(listing_.instructions.size());
    for (const Instruction& instruction : listing_.instructions) {
      int height = 0;
      for (const int argument : instruction.arguments) height = std::max(height, heights_[argument] + 1);
      heights_.push_back(height);
    }

    operations_.reserve(2 * listing_.instructions.size());
    program_.varying_operations_.reserve(operations_.capacity());

    // Operations are made on demand, and so only for the instructions that are needed.
    operation_of_.assign(listing_.instructions.size(), -1);
    for (int place = 0; place < options_.outputs.size(); ++place) {
      add_store(options_.outputs[place], operation_for(listing_.roots[first_output + place]));
    }
    if (options_.kept) program_.kept_operation_ = add_kept(listing_.roots.back());
    allow_direct_store();
    mark_dense_values();
    sum_exponentials_as_they_come();
    program_.allocate_scratch(problem_, options_);
    program_.takes_depth_ = is_one_copy();
  }

 private:
  static constexpr int64_t rows_for_permutations = 16;
  static constexpr int64_t rows_for_offsets = 4;

  void note_gather(int64_t rows) { program_.gathered_rows_ = std::max(program_.gathered_rows_, rows); }

  void add_view(const Operand& operand) {
    const auto stride = [&](int axis) { return axis >= 0 && axis < operand.rank() ? operand.strides[axis] : 0; };
    const Plane plane = options_.plane;
    program_.views_.push_back({operand, size_of(operand.dtype), stride(plane.row_axis), stride(plane.column_axis),
                               stride(plane.depth_axis), reach_of(operand).first});
  }

  int add(Operation operation) {
    operation.held_bytes = held_size(operation.dtype);
    operations_.push_back(std::move(operation));
    return static_cast<int>(operations_.size()) - 1;
  }

  /// An operation with the value of `source` and at least this variation.
  int broadcast(int source, Variation variation) {
    if (operations_[source].variation >= variation) return source;
    const auto [entry, is_new] = broadcasts_.try_emplace({source, variation});
    if (is_new) {
      const DType type = held_type(operations_[source].dtype);
      entry->second = add({{.dtype = type}, Action::broadcast, variation, {source}, nullptr, kernels_.reader(type)});
    }
    return entry->second;
  }

  /// Broadcasts arguments that vary by row if another varies by element. Kernels take uniform ones as they are.
  int add_function(Operation operation) {
    for (const int argument : operation.arguments)
      operation.variation = std::max(operation.variation, operations_[argument].variation);
    operation.may_repeat_row = operation.variation == Variation::by_element;
    for (int& argument : operation.arguments) {
      if (operations_[argument].variation == Variation::uniform) continue;
      argument = broadcast(argument, operation.variation);
      operation.may_repeat_row &= operations_[argument].may_repeat_row;
    }
    return add(std::move(operation));
  }

  int add_call(const Term& term, ElementwiseKernel function, std::vector<int> arguments) {
    if (function == nullptr) return arguments.front();
    return add_function({term, Action::call, Variation::uniform, std::move(arguments), function});
  }

  int add_read(const Term& term) {
    const ExprProgram::View& view = program_.views_[term.slot];
    Operation operation{term, Action::read, Variation::by_element};
    if (view.column_stride == 0) operation.variation = Variation::by_row;
    if (std::ranges::count(view.strides, 0) == view.rank()) operation.variation = Variation::uniform;
    operation.read = kernels_.reader(term.dtype);
    operation.may_repeat_row = view.row_stride == 0;
    // With several outputs, one could replace this input before another has been stored from it.
    const bool is_replaced = std::ranges::count(problem_.outputs, term.slot, &Output::overwrites) != 0;
    operation.in_place = term.dtype == held_type(term.dtype) && (!is_replaced || problem_.outputs.size() == 1);
    return add(std::move(operation));
  }

  int add_index(const Term& term, Variation variation) {
    Operation operation{term, Action::index, variation};
    operation.read = kernels_.reader(DType::i64);
    operation.may_repeat_row = variation == Variation::by_element;
    return add(std::move(operation));
  }

  int add_chain(RowChain chain, Variation variation) {
    std::vector<int> arguments;
    for (int& operand : chain.operands) {
      if (operand < 0) continue;
      operand = operation_for(operand);
      arguments.push_back(operand);
    }
    program_.row_chains_.push_back(chain);
    const int slot = static_cast<int>(program_.row_chains_.size()) - 1;
    return add({{.slot = slot}, Action::row_chain, variation, std::move(arguments)});
  }

  std::optional<int> add_row_reduction(int instruction, Combine combine) {
    const std::optional<RowChain> chain = row_reduction_of(listing_, varies_, instruction, combine);
    return chain ? std::optional{add_chain(*chain, Variation::by_row)} : std::nullopt;
  }

  int add_kept(int instruction) {
    const std::optional<int> reduced =
        options_.kept_reduction ? add_row_reduction(instruction, *options_.kept_reduction) : std::nullopt;
    return reduced ? *reduced : broadcast(operation_for(instruction), Variation::by_element);
  }

  int add_result(const Term& term) {
    Operation operation{term, Action::result, options_.results};
    operation.read = kernels_.reader(held_type(term.dtype));
    operation.in_place = true;
    operation.may_repeat_row = problem_.as<Reduce>() != nullptr;
    if (options_.reduces_rows) {
      const Combine combine = problem_.as<Reduce>()->reductions[term.slot].combine;
      if (const std::optional<int> chain = add_row_reduction(listing_.roots[term.slot], combine)) return *chain;
      const int reduced = broadcast(operation_for(listing_.roots[term.slot]), Variation::by_element);
      operation = {term, Action::reduce, Variation::by_row, {reduced}};
      operation.reducer = kernels_.reducer(combine, held_type(operations_[reduced].dtype));
    }
    return add(std::move(operation));
  }

  /// If the instruction is the column's index plus something that is the same along a row, the operation for its value
  /// at a tile's first column.
  std::optional<int> start_of_run(int number) {
    const Instruction& instruction = listing_.instructions[number];
    if (instruction.op == Op::index && instruction.slot == options_.plane.column_axis) {
      return add_index(instruction, Variation::by_row);
    }
    if (instruction.op != Op::add && instruction.op != Op::subtract) return std::nullopt;
    const int shift = operation_for(instruction.arguments[1]);
    if (operations_[shift].variation == Variation::by_element) return std::nullopt;
    const std::optional<int> start = start_of_run(instruction.arguments[0]);
    if (!start) return std::nullopt;
    return add_call(instruction, kernels_.function(instruction.op, DType::i64), {*start, shift});
  }

  /// Whether it reads an input that is contiguous along a row, and the same in every row.
  bool lists_columns(const Operation& index) const {
    if (index.action != Action::read) return false;
    const ExprProgram::View& view = program_.views_[index.slot];
    return view.row_stride == 0 && view.column_stride == 1;
  }

  int add_load(const Instruction& instruction) {
    Operation operation{instruction, Action::load};
    operation.read = kernels_.reader(instruction.dtype);
    int varying = 0;
    for (int axis = 0; axis < instruction.arguments.size(); ++axis) {
      operation.arguments.push_back(operation_for(instruction.arguments[axis]));
      if (operations_[operation.arguments.back()].variation != Variation::by_element) continue;
      operation.run_axis = axis;
      ++varying;
    }
    if (varying == 1 && size_of(instruction.dtype) == 4 && held_size(instruction.dtype) == 4 &&
        lists_columns(operations_[operation.arguments[operation.run_axis]])) {
      operation.index_slot = operations_[operation.arguments[operation.run_axis]].slot;
      operation.arguments.erase(operation.arguments.begin() + operation.run_axis);
      operation.action = Action::gather;
      operation.variation = Variation::by_element;
      note_gather(rows_for_permutations);
      return add(std::move(operation));
    }
    const std::optional<int> start =
        varying == 1 ? start_of_run(instruction.arguments[operation.run_axis]) : std::nullopt;
    if (!start) {
      bool rows_share_indices = varying > 0;
      for (const int index : operation.arguments) {
        operation.variation = std::max(operation.variation, operations_[index].variation);
        rows_share_indices &=
            operations_[index].may_repeat_row || operations_[index].variation != Variation::by_element;
      }
      if (rows_share_indices) note_gather(rows_for_offsets);
      return add(std::move(operation));
    }
    operation.arguments[operation.run_axis] = *start;
    operation.action = Action::load_runs;
    operation.variation = Variation::by_element;
    return add(std::move(operation));
  }

  int add_instruction(const Instruction& instruction) {
    switch (instruction.op) {
      case Op::constant: return add({instruction, Action::constant});
      case Op::scalar: return add({instruction, Action::scalar});
      case Op::index:
        return add_index(instruction,
                         instruction.slot == options_.plane.column_axis ? Variation::by_element : Variation::by_row);
      case Op::read: return add_read(instruction);
      case Op::result: return add_result(instruction);
      case Op::load: return add_load(instruction);
      default: break;
    }
    std::vector<int> arguments(instruction.arguments.begin(), instruction.arguments.end());
    // The tallest argument goes first, so that the others' values are not live meanwhile (Sethi-Ullman order).
    operation_for(std::ranges::max(arguments, {}, [&](int argument) { return heights_[argument]; }));
    for (int& argument : arguments) argument = operation_for(argument);
    const DType type = held_type(operations_[arguments.back()].dtype);
    if (instruction.op != Op::cast) return add_call(instruction, kernels_.function(instruction.op, type), arguments);
    const int converted = add_call(instruction, kernels_.conversion(type, instruction.dtype), arguments);
    return add_call(instruction, kernels_.narrowing(instruction.dtype), {converted});
  }

  int add_blend(Blend blend) {
    std::vector<int> arguments;
    for (Blend::Tap& tap : blend.taps) {
      for (int& index : tap.indices) {
        if (index < 0) continue;
        index = operation_for(index);
        arguments.push_back(index);
      }
      if (tap.column_index_slot >= 0) note_gather(rows_for_permutations);
      if (tap.weights.empty()) continue;
      int product = operation_for(tap.weights[0]);
      for (int place = 1; place < tap.weights.size(); ++place) {
        product = add_call({Op::multiply}, kernels_.function(Op::multiply, DType::f32),
                           {product, operation_for(tap.weights[place])});
      }
      tap.weights = {product};
      arguments.push_back(product);
    }
    program_.blends_.push_back(std::move(blend));
    const int slot = static_cast<int>(program_.blends_.size()) - 1;
    return add({{.slot = slot}, Action::blend, Variation::by_element, std::move(arguments)});
  }

  int add_affine_load(AffineLoad load, DType dtype) {
    std::vector<int> arguments;
    if (load.filling()) arguments = {operation_for(*load.filling())};
    program_.affine_loads_.push_back(std::move(load));
    const int slot = static_cast<int>(program_.affine_loads_.size()) - 1;
    return add({{.dtype = dtype, .slot = slot}, Action::affine_load, Variation::by_element, std::move(arguments)});
  }

  /// Matches a pattern of several instructions that ends in this one, and adds a single operation for it.
  std::optional<int> add_compound(int number) {
    const DType dtype = listing_.instructions[number].dtype;
    if (std::optional<FoundActivation> found = activation_at(listing_, number)) {
      for (int& argument : found->arguments) argument = operation_for(argument);
      return add_call({.dtype = dtype}, kernels_.activation(found->activation), std::move(found->arguments));
    }
    // All the rest compute each element, so a value that is the same along a row is better off without them.
    if (!varies_[number].across) return std::nullopt;
    const Plane plane = options_.plane;
    if (std::optional<AffineLoad> load = AffineLoad::of(kernels_, problem_, listing_, number, plane))
      return add_affine_load(*std::move(load), dtype);
    if (std::optional<Blend> blend = blend_at(problem_, listing_, varies_, number, plane))
      return add_blend(*std::move(blend));
    if (const std::optional<RowChain> chain =
            row_chain_at(listing_, varies_, number, problem_.shape[plane.column_axis]))
      return add_chain(*chain, Variation::by_element);
    return std::nullopt;
  }

  int operation_for(int instruction) {
    if (operation_of_[instruction] < 0) {
      const std::optional<int> compound = add_compound(instruction);
      operation_of_[instruction] = compound ? *compound : add_instruction(listing_.instructions[instruction]);
    }
    return operation_of_[instruction];
  }

  void add_store(int output, int operation) {
    const Operand& operand = problem_.outputs[output].operand;
    const bool is_column = operand.shape[options_.plane.column_axis] == 1;
    program_.stores_.push_back({broadcast(operation, is_column ? Variation::by_row : Variation::by_element),
                                static_cast<int>(problem_.inputs.size()) + output, kernels_.writer(operand.dtype)});
  }

  /// The last operation of a lone output can write to that output's memory.
  void allow_direct_store() {
    if (program_.stores_.size() != 1) return;
    Operation& last = operations_[program_.stores_.front().operation];
    const DType dtype = problem_.outputs[options_.outputs.front()].operand.dtype;
    if (dtype != held_type(dtype)) return;
    if (last.action == Action::call) last.in_place = true;
    const bool copies = last.action != Action::call && last.action != Action::index &&
                        last.action != Action::broadcast && last.action != Action::reduce;
    const bool is_only_stored = !options_.kept && last.variation == Variation::by_element;
    last.copies_to_output =
        copies && is_only_stored && program_.views_[program_.stores_.front().operand].column_stride == 1;
    if (last.copies_to_output) last.in_place = false;
  }

  /// A softmax computes its exponentials as it sums them. They wait in the output to be scaled, so that this slow loop
  /// hides the output's cache misses.
  void sum_exponentials_as_they_come() {
    if (!options_.reduces_rows || program_.stores_.size() != 1) return;
    const auto chain_of = [&](const Operation& operation, RowOp op) {
      RowChain* const chain = operation.action == Action::row_chain ? &program_.row_chains_[operation.slot] : nullptr;
      return chain != nullptr && chain->op == op ? chain : nullptr;
    };
    const Operation& last = operations_[program_.stores_.front().operation];
    const RowChain* const scaling = chain_of(last, RowOp::affine);
    if (scaling == nullptr || !last.copies_to_output) return;
    const int number = scaling->operands[RowChain::in];
    Operation& exps = operations_[number];
    if (chain_of(exps, RowOp::exp) == nullptr || exps.is_chunked) return;
    const auto uses_exps = [&](const Operation& user) { return std::ranges::count(user.arguments, number) > 0; };
    Operation& sum = *std::ranges::find_if(operations_, uses_exps);
    RowChain* const summing = chain_of(sum, RowOp::sum);
    if (summing == nullptr || sum.arguments.size() > 1) return;
    *summing = *chain_of(exps, RowOp::exp);
    summing->op = RowOp::sum_of_stored_exps;
    summing->stored = number;
    sum.arguments = std::exchange(exps.arguments, {});
    sum.arguments.push_back(number);
    exps.action = Action::reserve;
    // Scaled in place, each short row would wait for the masked store that ends the row before it.
    exps.copies_to_output = problem_.shape.back() % chunk == 0 || problem_.shape.back() >= 16 * chunk;
  }

  /// Whether the only operation that varies by element is a copy to the output, which can repeat itself for several
  /// planes.
  bool is_one_copy() const {
    const auto is_whole = [&](int number) { return operations_[number].variation == Variation::by_element; };
    if (program_.stores_.size() != 1 || std::ranges::count_if(program_.varying_operations_, is_whole) != 1)
      return false;
    const Operation& last = operations_[program_.stores_.front().operation];
    if (program_.is_view(last)) return true;
    return last.copies_to_output &&
           (last.action == Action::read || last.action == Action::affine_load || last.action == Action::blend);
  }

  void mark_dense_values() {
    for (const Operation& operation : operations_) {
      if (operation.action == Action::row_chain) continue;
      // These take just the indices and weights that they need, wherever those lie.
      const bool reads_exactly = operation.action == Action::blend || operation.action == Action::gather ||
                                 operation.action == Action::load_runs ||
                                 (operation.action == Action::load && operation.variation == Variation::by_element);
      for (const int argument : operation.arguments) {
        operations_[argument].is_chunked |= !reads_exactly;
        operations_[argument].is_dense |= operation.action != Action::call && operation.action != Action::load;
      }
    }
    for (const ExprProgram::Store& store : program_.stores_) {
      Operation& stored = operations_[store.operation];
      stored.is_dense |= stored.action == Action::broadcast;
      stored.is_chunked |= stored.variation == Variation::by_row;
    }
    if (!options_.kept) return;
    Operation& kept = operations_[program_.kept_operation_];
    if (!options_.allows_gaps || kept.action == Action::broadcast) kept.is_chunked = kept.is_dense = true;
  }

  ExprProgram& program_;
  std::vector<Operation>& operations_;
  const Kernels& kernels_;
  const Problem& problem_;
  const ExprProgram::Options& options_;
  Listing listing_;
  std::vector<Varies> varies_;
  std::vector<int> heights_;  ///< Of each instruction's tree.
  std::vector<int> operation_of_;
  std::map<std::pair<int, Variation>, int> broadcasts_;
};

ExprProgram::ExprProgram(const Kernels& kernels, const Problem& problem, const Options& options)
    : plane_(options.plane), kernels_(&kernels) {
  ExprCompiler{*this, kernels, problem, options}.build();
}

}  // namespace baton::cpu

#include "graph/ir/builder.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "core/numbers.hpp"
#include "core/over_limit.hpp"
#include "core/text.hpp"
#include "graph/ir/run_seed.hpp"
#include "problem/cost.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/narrow_scalars.hpp"
#include "problem/slots.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/byte_range.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// What constant-folding `problem` is charged against the folding budget: the result's bytes, or its work in equivalent
/// bytes if that is more. A huge reduction has a small result, but is slow.
int64_t folding_weight(const Problem& problem) {
  const Operand& result = problem.outputs.front().operand;
  const Cost cost = cost_of(problem);
  constexpr double functions_per_byte = 4;
  constexpr double product_operations_per_byte = 64;
  const double work = std::min(
      (cost.scalar_operations / functions_per_byte) + (cost.product_operations / product_operations_per_byte), 0x1p60);
  return std::max(bytes_of(result, result.dtype), static_cast<int64_t>(work));
}

std::string key_of_check(std::string_view relation, const Value& value, SymInt bound) {
  const Operand operand = evaluate(value, code_of);
  return formatted("{}+{} {} {} {} {}", value.ref.array, code_of(value.ref.offset), operand.shape, operand.strides,
                   relation, code_of(bound));
}

/// The order in memory for a copy of `base` that `view` can then reshape. That is row-major, unless the result is an
/// image [n, c, h, w] whose channels lay innermost already, as in a pixel shuffle after a convolution.
Dims order_for_reshaping(const SymOperand& base, const View& view) {
  Dims order = identity_axes(base.rank());
  const std::optional<Viewed> result = view(viewed(base, row_major(base.shape)));
  // A few channels are usually a model's output, which is planar.
  constexpr int64_t least_channels = 8;
  if (!result || result->layout.rank() != 4 || typical(result->layout.shape[1]) < least_channels) return order;
  const auto end_of_axes = [&](int first, SymInt count) {
    int last = first;
    while (last < base.rank() && !known_equal(element_count(base.shape.slice(first, last)), count)) ++last;
    return last;
  };
  const int first_channel = end_of_axes(0, result->layout.shape[0]);
  const int first_pixel = end_of_axes(first_channel, result->layout.shape[1]);

  // Short axes may be those of a block of pixels, which lies within the channels before a pixel shuffle.
  constexpr int64_t widest_block = 8;
  const auto least_stride = [&](int first, int last, int64_t least_extent) {
    std::optional<int64_t> least;
    for (int axis = first; axis < last; ++axis) {
      const int64_t stride = std::abs(typical(base.strides[axis]));
      if (stride > 0 && typical(base.shape[axis]) > least_extent) least = std::min(stride, least.value_or(stride));
    }
    return least;
  };
  const std::optional<int64_t> of_channels = least_stride(first_channel, first_pixel, 1);
  const std::optional<int64_t> of_pixels = least_stride(first_pixel, base.rank(), widest_block);
  if (!of_channels || !of_pixels || *of_channels >= *of_pixels) return order;
  Dims channels_last = order;
  std::rotate(channels_last.begin() + first_channel, channels_last.begin() + first_pixel, channels_last.end());
  return view(viewed(base, dense_in_order(base.shape, channels_last))) ? channels_last : order;
}

}  // namespace

Snapshot Snapshot::of(const Tensor& tensor) {
  const Layout layout = dense_in_order(tensor.shape(), memory_order(layout_of(tensor)));
  const Buffer buffer = allocate_unpooled(Device::cpu(), bytes_of(layout, tensor.dtype()));
  const Tensor copy = Internal::tensor_over(buffer, tensor.dtype(), layout);
  copy_anywhere(tensor, copy);
  return adopt(copy);
}

Snapshot Snapshot::adopt(const Tensor& tensor) {
  return {std::make_shared<Constant>(tensor.buffer()), operand_of(tensor)};
}

Value Builder::input(int number, const SymOperand& operand) {
  return {operand, program_.add({.role = Role::input, .number = number, .alignment = operand.alignment})};
}

std::vector<Value> Builder::inputs(std::span<const std::optional<SymOperand>> operands) {
  std::vector<Value> values(operands.size());
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (operands[i]) values[i] = input(i, *operands[i]);
  }
  return values;
}

Value Builder::constant(const Snapshot& snapshot) {
  const auto [known, is_new] = constants_.try_emplace(snapshot.constant.get());
  if (is_new) known->second = program_.add({.role = Role::constant, .constant = snapshot.constant});
  return {symbolic(snapshot.operand), known->second};
}

Value Builder::sizes(const Dims& shape, DType dtype, std::vector<SymScalar> elements) {
  const Layout layout = row_major(shape);
  if (is_fixed(elements)) {
    const Buffer bytes{Device::cpu(), bytes_of(layout, dtype)};
    for (std::size_t i = 0; i < elements.size(); ++i)
      store_scalar(dtype, bytes.host() + (i * size_of(dtype)), elements[i].pinned());
    const Ref ref = program_.add({.role = Role::constant, .constant = std::make_shared<Constant>(bytes)});
    return {{symbolic(layout), dtype}, ref};
  }

  // Most tensors of sizes only determine shapes, and then these steps are removed as dead. They are needed when the
  // tensor is also used as data. Each takes as many sizes as a kernel has scalars, and copies those before them.
  const SymOperand row{symbolic(row_major({std::ssize(elements)})), dtype};
  Ref ref;
  for (int i = 0; i < std::ssize(elements);) {
    SymLowered lowered{.problem = {.shape = row.shape}};
    const std::vector earlier(i > 0 ? 1 : 0, Value{row, ref});
    std::optional<Expr> value = i > 0 ? std::optional{add_input(lowered.problem, row)} : std::nullopt;
    for (; i < std::ssize(elements) && lowered.scalars.size() < max_scalars; ++i) {
      const std::optional<Scalar> number = elements[i].fixed();
      const Expr element = number ? Expr::constant(*number, compute_type(dtype))
                                  : Expr::scalar(static_cast<int>(lowered.scalars.size()), dtype);
      if (!number) lowered.scalars.push_back(elements[i]);
      value =
          value ? select(call(Op::less, {Expr::index(0), Expr::constant(i, DType::i64)}), *value, element) : element;
    }
    lowered.set_result(*value, dtype, row.shape, {0}, {0});
    ref = program_.add({.bytes = bytes_of(layout, dtype)});
    add_step("sizes", std::move(lowered), earlier, {}, ref);
    known_.note_last_step();
  }
  known_.note_sizes(ref.array, std::move(elements));
  return {{symbolic(layout), dtype}, ref};
}

bool Builder::is_known_symbolically(const Value& value) const {
  return (known_.holds_sizes(value.ref) || known_.is_constant(value.ref)) && is_fixed(value) &&
         value.ref.offset.fixed();
}

Value Builder::external(const Tensor& tensor) {
  const ByteRange range = range_of(tensor.buffer());
  const auto [known, is_new] = externals_.try_emplace({range.first, range.last});
  if (is_new) {
    known->second = program_.add({.role = Role::external,
                                  .alignment = alignment_of(Internal::address(tensor.buffer())),
                                  .buffer = std::make_shared<Buffer>(tensor.buffer())});
  }
  return {symbolic(operand_of(tensor)), {known->second.array, tensor.byte_offset()}};
}

Value Builder::scratch(const SymDims& shape, DType dtype) {
  const SymOperand operand{row_major(shape), dtype};
  return {operand, program_.add({.role = Role::scratch, .bytes = bytes_of(operand, dtype)})};
}

Value Builder::view(const Value& base, const View& view) {
  if (const std::optional<Viewed> result = view(base)) {
    const Value seen{viewed<SymInt>(base, result->layout),
                     {base.ref.array, base.ref.offset + (result->offset * size_of(base.dtype))}};
    // Reshaping there and back needs no copy, and keeps the layout.
    if (const auto original = before_reshape(seen); original && known_equal(original->shape, seen.shape))
      return *original;
    // A slice of a symbolic shape may be fixed, such as the head size. Making it a constant lets constant folding use
    // it.
    const bool is_part_of_sizes = known_.holds_sizes(base.ref) && is_known_symbolically(seen) &&
                                  element_count(seen.shape) <= KnownValues::most_sizes;
    return is_part_of_sizes ? sizes(pinned(seen.shape), seen.dtype, elements(seen)) : seen;
  }
  const lower::Convert to_row_major{.dtype = base.dtype, .to_row_major = true};
  const Dims order = order_for_reshaping(base, view);
  const Value source{with_axes(base, order), base.ref};
  const Value dense = apply("copy", std::bind_front(&lower::Convert::lower, to_row_major), {&source, 1});
  const Value copy{with_axes(dense, inverted(order)), dense.ref};
  const Role role = program_.array_of(base.ref).role;
  const Value result = this->view(copy, view);
  const bool is_reshaped = std::ranges::is_sorted(order) && !known_equal(result.shape, base.shape);
  if (is_reshaped && (role == Role::temporary || role == Role::input)) reshaped_.emplace(copy.ref.array, base);
  return result;
}

std::optional<Value> Builder::before_reshape(const Value& value) const {
  const auto found = reshaped_.find(value.ref.array);
  const bool is_whole = found != reshaped_.end() && is_zero(value.ref.offset) && is_row_major(value) &&
                        known_equal(element_count(value.shape), element_count(found->second.shape));
  return is_whole ? std::optional{found->second} : std::nullopt;
}

Value Builder::apply(std::string_view op, const Lowering& lower, std::span<const Value> inputs,
                     std::span<const SymScalar> scalars, const OpSettings& settings) {
  SymLowered lowered = lower(std::vector<SymOperand>(inputs.begin(), inputs.end()));
  if (!scalars.empty() && is_fixed(scalars)) NarrowScalars{lowered.problem}.check(op, pinned(scalars));
  for (const auto& [operand, extent] : lowered.index_checks) {
    check_indices(op, inputs[operand], extent);
    const std::optional<ValueRange> range = ranges_.of(inputs[operand].ref, inputs[operand]);
    if (range && known_at_most(0, range->low)) lower::assume_indices_are_natural(lowered.problem, operand);
  }
  const Value result{lowered.result, program_.add({.bytes = bytes_of(lowered.result, lowered.result.dtype)})};
  add_step(op, std::move(lowered), inputs, scalars, result.ref);
  Step& step = program_.steps.back();
  step.policy = settings.policy;
  step.tuning = settings.tuning;
  step.has_own_precision = settings.has_own_precision;

  known_.note_last_step();
  if (folding_ && known_.is_constant(result.ref)) folding_->take(folding_weight(pinned(step.problem)));
  if (std::optional<std::vector<SymScalar>> written = known_.sizes_written_by(step)) {
    known_.note_sizes(result.ref.array, *std::move(written));
    return sizes(pinned(result.shape), result.dtype, elements(result));
  }
  inline_single_sizes(step);
  const bool is_copy = step.problem.outputs.front().value.op() == Op::read;  // Its caller may rely on the layout.
  return is_copy ? result : as_uniform_constant(result).value_or(result);
}

/// In `x / length`, the Map takes the length as a scalar argument. No kernel then runs just to write it.
void Builder::inline_single_sizes(Step& step) {
  const auto is_single_size = [&](const Ref& ref, DType dtype) {
    return known_.holds_sizes(ref) && known_equal(program_.array_of(ref).bytes, size_of(dtype));
  };
  if (!step.is<Map>() || std::ranges::none_of(step.inputs, std::bind_front(&KnownValues::holds_sizes, &known_))) return;
  rewrite_values(step.problem, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() != Op::read || step.scalars.size() == max_scalars) return std::nullopt;
    const Ref& ref = step.inputs[node.slot()];
    if (!is_single_size(ref, node.dtype())) return std::nullopt;
    return step.scalar(known_.elements(ref, {.dtype = node.dtype()}).front(), node.dtype());
  });
  step.compact();
}

/// A broadcast constant in place of a value that depends on sizes, but has one number everywhere, as `arange(n) >= 0`.
std::optional<Value> Builder::as_uniform_constant(const Value& value) {
  const std::optional<ValueRange> range = known_.is_constant(value.ref) ? std::nullopt : ranges_.of(value.ref, value);
  const std::optional<int64_t> number = range ? range->single() : std::nullopt;
  if (!number) return std::nullopt;
  const Value single = sizes({}, value.dtype, {Scalar{*number}});
  return Value{viewed<SymInt>(single, {value.shape, SymDims::filled(value.rank(), 0)}), single.ref};
}

void Builder::check_indices(std::string_view op, const Value& indices, SymInt extent) {
  const std::optional<ValueRange> range = ranges_.of(indices.ref, indices);
  if (range && known_at_most(-extent, range->low) && known_at_most(range->high + 1, extent)) return;
  const Role role = program_.array_of(indices.ref).role;
  const bool may_change = role == Role::external || role == Role::scratch;
  if (!may_change && !checked_.insert(key_of_check("below", indices, extent)).second) return;
  const Value distinct{without_broadcast<SymInt>(indices), indices.ref};
  const Value worst =
      apply("check_indices", std::bind_front(&lower::WorstIndex::lower, lower::WorstIndex{extent}), {&distinct, 1});
  if (is_known_symbolically(worst)) return lower::check_index(op, elements(worst).front().word(), extent);
  program_.index_reports.push_back({program_.names.back(), extent});
  worst_indices_.push_back(worst);
}

bool Builder::assume_equal(const Value& value, SymInt number) {
  if (!may_assume_ || !checked_.insert(key_of_check("equal", value, number)).second) return may_assume_;
  const auto differs = [](SymOperands operands) {
    SymLowered lowered = lower::start_map("assume", operands);
    const Expr element = add_broadcast_input(lowered.problem, operands.front(), DType::i64);
    const Expr is_other = call(Op::logical_not, {call(Op::equal, {element, Expr::scalar(0, DType::i64)})});
    lower::finish_map(lowered, cast(is_other, DType::i64), DType::i64);
    return lowered;
  };
  const SymScalar expected{number};
  const Value flags = apply("assume", differs, {&value, 1}, {&expected, 1});
  worst_indices_.push_back(
      apply("assume", std::bind_front(&lower::WorstIndex::lower, lower::WorstIndex{1}), {&flags, 1}));
  program_.index_reports.push_back({program_.names.back(), 1, true});
  return true;
}

Program Builder::finish() && {
  for (const Value& worst : worst_indices_) output(worst);
  return std::move(program_);
}

Value Builder::as_of_now(const Value& value) {
  const Role role = program_.array_of(value.ref).role;
  if (role != Role::external && role != Role::scratch) return value;
  return apply("copy", std::bind_front(&lower::Convert::lower, lower::Convert{.dtype = value.dtype}), {&value, 1});
}

void Builder::assign(std::string_view op, const Value& destination, const Value& value) {
  SymLowered lowered = lower::Convert{.dtype = value.dtype}.lower(std::array<SymOperand, 1>{value});
  lowered.write_into(op, destination);
  add_step("copy", std::move(lowered), {&value, 1}, {}, destination.ref);
}

Step& Builder::new_step(std::string_view op) {
  if (step_count() == limits::steps) fail<OverLimit>("the graph has too many steps: the limit is {}", limits::steps);
  if (program_.names.empty()) set_name("");
  Step& step = program_.steps.emplace_back();
  step.name = program_.names.back();
  step.nodes = {static_cast<int>(program_.names.size()) - 1};
  step.ops = {op};
  return step;
}

void Builder::add_command(std::string_view op, Command command, std::span<const Value> reads,
                          std::span<const Value> writes, std::vector<SymScalar> scalars) {
  Step& step = new_step(op);
  step.command = std::move(command);
  step.scalars = std::move(scalars);
  for (const Value& value : reads) {
    step.inputs.push_back(value.ref);
    step.problem.inputs.push_back(value);
  }
  for (const Value& value : writes) {
    step.outputs.push_back(value.ref);
    step.problem.outputs.push_back({Expr::constant(0, value.dtype), value});
  }
}

void Builder::copy_bytes(const Value& source, const Value& destination) {
  const Command copy{.kind = Command::Kind::copy};
  add_command("copy", copy, {&source, 1}, {&destination, 1});
  const Region from = program_.region_of(program_.steps.back(), 0);
  const Region to = program_.region_of(program_.steps.back(), 1);
  if (from.space != to.space || !from.range.overlaps(to.range)) return;
  const Value aside = scratch(pinned(source.shape), source.dtype);
  program_.steps.back().outputs = {aside.ref};
  add_command("copy", copy, {&aside, 1}, {&destination, 1});
}

Builder::RandomDraw Builder::next_random_draw() {
  if (!run_seed_.is_present()) {
    const Value written = scratch({2}, DType::u32);
    add_command("seed", seed_command(), {}, {&written, 1}, {0});
    run_seed_ = as_of_now(written);
  }
  return {run_seed_, random_draws_++};
}

int Builder::in_order(const std::vector<int>& waits, bool is_awaited, std::span<const Value> inputs,
                      const std::function<void()>& add_steps) {
  const int first = step_count();
  add_steps();
  if (waits.empty() && !is_awaited) return -1;
  if (step_count() == first) add_command("join", {}, inputs);
  for (Step& step : std::span{program_.steps}.subspan(first)) {
    step.waits.insert(step.waits.end(), waits.begin(), waits.end());
    if (is_awaited) step.signals.push_back(signal_count_);
  }
  return is_awaited ? signal_count_++ : -1;
}

void Builder::nested(const std::function<void()>& add_steps, std::optional<limits::MemoryBudget> folding) {
  if (++nesting_ > limits::nesting) fail<OverLimit>("graphs are nested too deeply: the limit is {}", limits::nesting);
  std::swap(folding_, folding);
  add_steps();
  std::swap(folding_, folding);
  --nesting_;
}

void Builder::output(const Value& value) {
  SymLowered lowered =
      lower::Convert{.dtype = value.dtype, .to_row_major = true}.lower(std::array<SymOperand, 1>{value});
  const Ref ref = program_.add({.role = Role::output,
                                .bytes = bytes_of(lowered.result, value.dtype),
                                .number = static_cast<int>(program_.outputs.size())});
  program_.outputs.push_back(lowered.result);
  add_step("output", std::move(lowered), {&value, 1}, {}, ref);
}

void Builder::add_step(std::string_view op, SymLowered lowered, std::span<const Value> inputs,
                       std::span<const SymScalar> scalars, const Ref& output) {
  Step& step = new_step(op);
  step.problem = std::move(lowered.problem);
  for (const Value& input : inputs) step.inputs.push_back(input.ref);
  step.outputs = {output};
  step.scalars.assign(scalars.begin(), scalars.end());
  step.scalars.insert(step.scalars.end(), lowered.scalars.begin(), lowered.scalars.end());
}

std::optional<Tensor> Builder::evaluate(const Value& value) {
  if (known_.holds_sizes(value.ref) || !is_known_symbolically(value)) return std::nullopt;
  const Operand operand = pinned(value);
  return Internal::tensor_over(known_.bytes(value.ref.array), value.dtype, operand, value.ref.offset.pinned())
      .read_only();
}

std::vector<int> Builder::inputs_behind(const Value& value) const {
  std::set<int> arrays{value.ref.array};
  for (const Step& step : std::views::reverse(program_.steps)) {
    if (step.outputs.empty() || !arrays.contains(step.outputs.front().array)) continue;
    for (const Ref& input : step.inputs) arrays.insert(input.array);
  }
  std::vector<int> numbers;
  for (const int number : arrays) {
    const Array& array = program_.arrays[number];
    if (array.role == Role::external || array.role == Role::scratch) return {};
    if (array.role == Role::input) numbers.push_back(array.number);
  }
  return numbers;
}

}  // namespace baton

#include "graph/builder.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "core/text.hpp"
#include "problem/cost.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/narrow_scalars.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/byte_range.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// The result's bytes or, since a sum of very many is small but slow, one for each operation that takes about as long.
int64_t folding_weight(const Lowered& lowered) {
  const Cost cost = cost_of(lowered.problem);
  constexpr double functions_per_byte = 4;
  constexpr double product_operations_per_byte = 64;
  const double work = std::min(
      (cost.scalar_operations / functions_per_byte) + (cost.product_operations / product_operations_per_byte), 0x1p60);
  return std::max(bytes_of(lowered.result, lowered.result.dtype), static_cast<int64_t>(work));
}

}  // namespace

Snapshot Snapshot::of(const Tensor& tensor) {
  const Layout layout = dense_in_order(tensor.shape(), memory_order(layout_of(tensor)));
  const Buffer buffer = allocate_unpooled(Device::cpu(), bytes_of(layout, tensor.dtype()));
  const Tensor copy = Inside::tensor_over(buffer, tensor.dtype(), layout);
  copy_anywhere(tensor, copy);
  return adopt(copy);
}

Snapshot Snapshot::adopt(const Tensor& tensor) {
  return {std::make_shared<Constant>(tensor.buffer()), operand_of(tensor)};
}

Value Builder::input(int number, const Operand& operand) {
  return {operand, program_.add({.role = Role::input, .number = number, .alignment = operand.alignment})};
}

std::vector<Value> Builder::inputs(std::span<const std::optional<Operand>> operands) {
  std::vector<Value> values(operands.size());
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (operands[i]) values[i] = input(i, *operands[i]);
  }
  return values;
}

Value Builder::constant(const Snapshot& snapshot) {
  const auto [known, is_new] = constants_.try_emplace(snapshot.constant.get());
  if (is_new) known->second = program_.add({.role = Role::constant, .constant = snapshot.constant});
  return {snapshot.operand, known->second};
}

Value Builder::external(const Tensor& tensor) {
  const ByteRange range = range_of(tensor.buffer());
  const auto [known, is_new] = externals_.try_emplace({range.first, range.last});
  if (is_new) {
    known->second = program_.add({.role = Role::external,
                                  .alignment = alignment_of(Inside::address(tensor.buffer())),
                                  .buffer = std::make_shared<Buffer>(tensor.buffer())});
  }
  return {operand_of(tensor), {known->second.array, tensor.byte_offset()}};
}

Value Builder::scratch(const Dims& shape, DType dtype) {
  const Operand operand{row_major(shape), dtype};
  return {operand, program_.add({.role = Role::scratch, .bytes = bytes_of(operand, dtype)})};
}

Value Builder::view(const Value& base, const View& view) {
  if (const std::optional<Viewed> result = view(base)) {
    return {viewed(base, result->layout), {base.ref.array, base.ref.offset + (result->offset * size_of(base.dtype))}};
  }
  const lower::Convert to_row_major{.dtype = base.dtype, .to_row_major = true};
  return this->view(apply("copy", std::bind_front(&lower::Convert::lower, to_row_major), {&base, 1}), view);
}

Value Builder::apply(std::string_view op, const Lowering& lower, std::span<const Value> inputs,
                     std::span<const Scalar> scalars, const Wishes& wishes) {
  Lowered lowered = lower(std::vector<Operand>(inputs.begin(), inputs.end()));
  if (!scalars.empty()) NarrowScalars{lowered.problem}.check(op, scalars);
  for (const auto& [operand, extent] : lowered.index_checks) check_indices(op, inputs[operand], extent);
  const Value result{lowered.result, program_.add({.bytes = bytes_of(lowered.result, lowered.result.dtype)})};
  const auto is_known = [&](const Value& input) {
    return program_.is_constant(input.ref) || constant_steps_.contains(input.ref.array);
  };
  if (std::ranges::all_of(inputs, is_known)) {
    if (folding_) folding_->take(folding_weight(lowered));
    constant_steps_[result.ref.array] = static_cast<int>(program_.steps.size());
  }
  add_step(op, std::move(lowered), inputs, scalars, result.ref);
  Step& step = program_.steps.back();
  step.policy = wishes.policy;
  step.tuning = wishes.tuning;
  step.has_own_precision = wishes.has_own_precision;
  return result;
}

void Builder::check_indices(std::string_view op, const Value& indices, int64_t extent) {
  const Value worst =
      apply("check_indices", std::bind_front(&lower::WorstIndex::lower, lower::WorstIndex{extent}), {&indices, 1});
  if (const std::optional<Tensor> known = evaluate(worst))
    return lower::check_index(op, *known->data<const int64_t>(), extent);
  program_.index_reports.push_back({program_.names.back(), extent});
  worst_indices_.push_back(worst);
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
  Lowered lowered = lower::Convert{.dtype = value.dtype}.lower(std::array<Operand, 1>{value});
  lowered.write_into(op, destination);
  add_step("copy", std::move(lowered), {&value, 1}, {}, destination.ref);
}

Step& Builder::new_step(std::string_view op) {
  if (step_count() == limits::steps) fail("the graph has too many steps: the limit is {}", limits::steps);
  if (program_.names.empty()) set_name("");
  Step& step = program_.steps.emplace_back();
  step.name = program_.names.back();
  step.nodes = {static_cast<int>(program_.names.size()) - 1};
  step.ops = {op};
  return step;
}

void Builder::add_command(std::string_view op, Command command, std::span<const Value> reads,
                          std::span<const Value> writes, std::vector<Scalar> scalars) {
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
  const Value aside = scratch(source.shape, source.dtype);
  program_.steps.back().outputs = {aside.ref};
  add_command("copy", copy, {&aside, 1}, {&destination, 1});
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

void Builder::nested(const std::function<void()>& add_steps, std::optional<limits::Allowance> folding) {
  if (++nesting_ > limits::nesting) fail("graphs are nested too deeply: the limit is {}", limits::nesting);
  std::swap(folding_, folding);
  add_steps();
  std::swap(folding_, folding);
  --nesting_;
}

void Builder::output(const Value& value) {
  Lowered lowered = lower::Convert{.dtype = value.dtype, .to_row_major = true}.lower(std::array<Operand, 1>{value});
  const Ref ref = program_.add({.role = Role::output,
                                .bytes = bytes_of(lowered.result, value.dtype),
                                .number = static_cast<int>(program_.outputs.size())});
  program_.outputs.push_back(lowered.result);
  add_step("output", std::move(lowered), {&value, 1}, {}, ref);
}

void Builder::add_step(std::string_view op, Lowered lowered, std::span<const Value> inputs,
                       std::span<const Scalar> scalars, const Ref& output) {
  Step& step = new_step(op);
  step.problem = std::move(lowered.problem);
  for (const Value& input : inputs) step.inputs.push_back(input.ref);
  step.outputs = {output};
  step.scalars.assign(scalars.begin(), scalars.end());
  step.scalars.insert(step.scalars.end(), lowered.scalars.begin(), lowered.scalars.end());
}

std::optional<Tensor> Builder::evaluate(const Value& value) {
  if (!program_.is_constant(value.ref) && !constant_steps_.contains(value.ref.array)) return std::nullopt;
  return Inside::tensor_over(constant_of(value.ref.array)->bytes(), value.dtype, value, value.ref.offset).read_only();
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

std::shared_ptr<const Constant> Builder::constant_of(int array) {
  const auto known = [&](int number) {
    const auto found = evaluated_.find(number);
    return found == evaluated_.end() ? program_.arrays[number].constant : found->second;
  };
  // An array is numbered after those that it is made from.
  std::set<int> needed;
  for (std::vector<int> stack{array}; !stack.empty();) {
    const int next = stack.back();
    stack.pop_back();
    if (known(next) || !needed.insert(next).second) continue;
    for (const Ref& input : program_.steps[constant_steps_.at(next)].inputs) stack.push_back(input.array);
  }
  for (const int next : needed) {
    const Step& step = program_.steps[constant_steps_.at(next)];
    std::vector<Constant::Piece> pieces;
    pieces.reserve(step.inputs.size());
    for (const Ref& input : step.inputs) pieces.push_back({known(input.array), input.offset});
    evaluated_[next] = std::make_shared<Constant>(Constant{step.problem, std::move(pieces), step.scalars}.bytes());
  }
  return known(array);
}

}  // namespace baton

// `output = concat(input, new)` becomes a copy of `new` behind the input, and the concatenation's readers read the
// output. Nothing writes the input's own elements, so a run that fails has changed nothing that the state shows.
//
// The trap is that this step writes only a part of its array. Usage does not count it as the array's writer, so no pass
// fuses it into a reader.
#include "graph/engine/append_in_place.hpp"

#include "core/symbolic/shape_env.hpp"
#include "graph/ir/reindex.hpp"
#include "problem/lower/elementwise.hpp"

namespace baton {
namespace {

/// The concatenation of at most two parts whose whole result `copy` reads, or null.
Step* concat_behind(Program& program, const Usage& usage, const Step& copy) {
  const Ref& result = copy.inputs.front();
  if (!program.is_temporary(result) || !is_zero(result.offset)) return nullptr;
  Step& step = program.steps[usage.writer(result)];
  const bool is_concat =
      step.ops.front() == "concat" && !step.inputs.empty() && step.inputs.size() <= 2 && !step.is_ordered();
  return is_concat && same_elements(copy.problem.inputs.front(), step.problem.outputs.front().operand) ? &step
                                                                                                       : nullptr;
}

/// The one axis along which `whole` is longer than `part`. Nothing if either is empty in another way.
std::optional<int> grown_axis(const SymDims& part, const SymDims& whole) {
  if (is_zero(element_count(whole))) return std::nullopt;
  for (int axis = 0; axis < whole.size(); ++axis) {
    if (!known_equal(part[axis], whole[axis])) return axis;
  }
  return std::nullopt;
}

void make_copy(Step& step, Ref source, const SymOperand& operand, Ref destination, const SymDims& strides) {
  SymLowered copy = lower::Convert{.dtype = operand.dtype}.lower({&operand, 1});
  copy.problem.outputs.front().operand.strides = strides;
  step.problem = std::move(copy.problem);
  step.ops = {"append"};
  step.inputs = {source};
  step.outputs = {destination};
  step.scalars.clear();
}

/// Returns whether `output_copy` is no longer needed.
bool store_behind_input(Program& program, const Usage& usage, Step& concat, Step& output_copy, int axis,
                        const SymOperand& whole) {
  const Ref output = output_copy.outputs.front();
  const SymInt position_bytes = concat.problem.inputs.front().shape[axis] * size_of(whole.dtype);
  const Ref tail{output.array, position_bytes * whole.strides[axis]};
  const SymOperand added = concat.problem.inputs.back();
  const auto accepts_any = [](const Step& /*reader*/, int /*slot*/, const SymOperand& /*view*/) { return true; };
  if (redirect_readers(program, usage, concat, output, whole, accepts_any)) {
    make_copy(concat, concat.inputs.back(), added, tail, whole.strides);
    return true;
  }
  // A reader needs the dense result, so the concatenation stays for it.
  const SymOperand& dense = concat.problem.outputs.front().operand;
  make_copy(output_copy, {concat.outputs.front().array, position_bytes * dense.strides[axis]},
            viewed<SymInt>(dense, {added.shape, dense.strides}), tail, whole.strides);
  return false;
}

}  // namespace

bool reads_whole_input(const Program& program, const Step& step, int number, const SymOperand& input) {
  const Array& array = program.array_of(step.inputs.front());
  return array.role == Role::input && array.number == number && is_zero(step.inputs.front().offset) &&
         same_elements(step.problem.inputs.front(), input);
}

std::vector<InPlaceOutput> append_in_place(Program& program, std::span<const SymOperand> inputs,
                                           std::span<const Link> links, std::span<const SymInt> capacities) {
  if (links.empty()) return {};
  const Usage usage{program};
  std::vector<int> output_copies(program.outputs.size());
  for (int array = 0; array < std::ssize(program.arrays); ++array) {
    if (program.arrays[array].role == Role::output) output_copies[program.arrays[array].number] = usage.writer({array});
  }

  std::vector<InPlaceOutput> in_place;
  std::vector<Link> without_capacity;
  std::vector<bool> is_gone(program.steps.size());
  for (std::size_t i = 0; i < links.size(); ++i) {
    const auto& [input, output, capacity] = links[i];
    if (output < 0) continue;
    Step& copy = program.steps[output_copies[output]];
    SymOperand& result = program.outputs[output];
    Step* const concat = concat_behind(program, usage, copy);
    const bool is_append = concat != nullptr && reads_whole_input(program, *concat, input, inputs[input]);
    const bool appends_nothing = is_append && known_equal(result.shape, inputs[input].shape);
    if (appends_nothing || reads_whole_input(program, copy, input, inputs[input])) {
      is_gone[output_copies[output]] = true;
      result = inputs[input];
      in_place.push_back({input, output});
      continue;
    }
    if (!is_append) continue;
    const std::optional<int> axis = grown_axis(inputs[input].shape, result.shape);
    if (!axis) continue;
    if (!capacity || capacity->axis != *axis) {
      without_capacity.push_back({input, output, Capacity{*axis, ShapeEnv::value_of(result.shape[*axis])}});
      continue;
    }
    result = viewed<SymInt>(result, {result.shape, inputs[input].strides});
    is_gone[output_copies[output]] = store_behind_input(program, usage, *concat, copy, *axis, result);
    in_place.push_back({input, output, axis, capacities[i]});
  }
  if (!without_capacity.empty()) throw NeedsCapacity{std::move(without_capacity)};
  program.erase_steps(is_gone);
  return in_place;
}

}  // namespace baton

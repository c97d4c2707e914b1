#include "graph/ir/known_values.hpp"

#include <algorithm>

#include "core/numbers.hpp"
#include "graph/ir/shape_values.hpp"

namespace baton {

void KnownValues::note_last_step() {
  const Step& step = program_.steps.back();
  if (!std::ranges::all_of(step.inputs, std::bind_front(&KnownValues::is_known, this))) return;
  const int array = step.outputs.front().array;
  writers_[array] = static_cast<int>(program_.steps.size()) - 1;
  if (!step.is_fixed() || !std::ranges::all_of(step.inputs, std::bind_front(&KnownValues::is_constant, this)))
    varying_.insert(array);
}

std::optional<std::vector<SymScalar>> KnownValues::sizes_written_by(const Step& step) {
  const auto is_readable = [&](const Ref& input) {
    return input.offset.fixed() && (holds_sizes(input) || is_constant(input));
  };
  if (!varying_.contains(step.outputs.front().array) || !std::ranges::all_of(step.inputs, is_readable) ||
      !can_interpret(step.problem, most_sizes)) {
    return std::nullopt;
  }
  const auto read = [&](int slot, int64_t offset) {
    return element(step.inputs[slot], step.problem.inputs[slot].dtype, offset);
  };
  return interpret(pinned(step.problem), read, step.scalars);
}

SymScalar KnownValues::element(const Ref& ref, DType dtype, int64_t offset) {
  const int64_t place = (ref.offset.pinned() / size_of(dtype)) + offset;
  if (holds_sizes(ref)) return sizes_.at(ref.array)[place];
  const std::byte* const element = bytes(ref.array).host() + (place * size_of(dtype));
  if (is_floating(dtype)) return load_real(dtype, element);
  return converted(load_integer(dtype, element), dtype);
}

std::vector<SymScalar> KnownValues::elements(const Ref& ref, const SymOperand& view) {
  const Operand fixed = pinned(view);
  std::vector<SymScalar> all(element_count(fixed.shape));
  Dims index = Dims::filled(fixed.rank(), 0);
  for (SymScalar& one : all) {
    one = element(ref, fixed.dtype, offset_of(index, fixed.strides));
    next_index(index, fixed.shape);
  }
  return all;
}

Buffer KnownValues::bytes(int array) {
  if (const auto known = bytes_.find(array); known != bytes_.end()) return known->second;
  const auto constant_of = [&](int number) {
    const auto found = computed_.find(number);
    return found == computed_.end() ? program_.arrays[number].constant : found->second;
  };
  // An array is numbered after those that it is made from, so ascending order computes its inputs first.
  std::set<int> needed;
  for (std::vector<int> stack{array}; !stack.empty();) {
    const int next = stack.back();
    stack.pop_back();
    if (constant_of(next) || !needed.insert(next).second) continue;
    for (const Ref& input : program_.steps[writers_.at(next)].inputs) stack.push_back(input.array);
  }
  for (const int next : needed) {
    const Step& step = program_.steps[writers_.at(next)];
    std::vector<Constant::Pointer> pieces;
    pieces.reserve(step.inputs.size());
    for (const Ref& input : step.inputs) pieces.push_back({constant_of(input.array), input.offset.pinned()});
    const Constant recipe{pinned(step.problem), std::move(pieces), pinned(step.scalars)};
    computed_[next] = std::make_shared<Constant>(recipe.bytes());
  }
  return bytes_.emplace(array, constant_of(array)->bytes()).first->second;
}

}  // namespace baton

// A cubic Resize, or a large linear one, is imported as one step for each axis, with an image in f32 between them. A
// GPU's kernel keeps that image's lines in registers, so this pass makes one step of the two.
//
// The trap is that a load outside its input gives 0, which would be lost when two are merged. A Resize's indices never
// leave its input.
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

constexpr int resized_slot = 0;
constexpr int most_merged_taps = 4;

/// The one axis along which the step blends a few pixels, if it is such a Resize.
std::optional<int> blended_axis(const Step& step) {
  if (!step.is<Map>() || step.ops.size() != 1 || step.ops.front() != "resize" || !step.policy.empty())
    return std::nullopt;
  int taps = 0;
  std::vector<int> moved;
  for_each_node(output_values(step.problem), [&](const Expr& node) {
    if (node.op() != Op::load || node.slot() != resized_slot || taps++ > 0) return;
    for (int axis = 0; axis < std::ssize(node.arguments()); ++axis) {
      if (node.arguments()[axis].op() != Op::index) moved.push_back(axis);
    }
  });
  return moved.size() == 1 && taps > 1 && taps <= most_merged_taps ? std::optional{moved.front()} : std::nullopt;
}

/// `second`, with the Expr of `first` in place of each load of its image.
Step both_resizes(const Step& first, Step second) {
  const auto first_input = static_cast<int>(second.inputs.size());
  const auto first_scalar = static_cast<int>(second.scalars.size());
  second.inputs.insert(second.inputs.end(), first.inputs.begin(), first.inputs.end());
  second.problem.inputs.insert(second.problem.inputs.end(), first.problem.inputs.begin(), first.problem.inputs.end());
  second.scalars.insert(second.scalars.end(), first.scalars.begin(), first.scalars.end());
  const Expr line = as_if_stored(first.problem.outputs.front());
  rewrite_values(second.problem, [&](const Expr& load) -> std::optional<Expr> {
    if (load.op() != Op::load || load.slot() != resized_slot) return std::nullopt;
    return rewrite(line, [&](const Expr& node) -> std::optional<Expr> {
      if (node.op() == Op::index) return load.arguments()[node.slot()];
      if (node.op() == Op::load) return with_slot(node, first_input + node.slot());
      if (node.op() == Op::scalar) return with_slot(node, first_scalar + node.slot());
      return std::nullopt;
    });
  });
  second.append_names(first);
  second.compact();
  return second;
}

}  // namespace

int merge_resizes(Program& program) {
  if (std::ranges::none_of(program.steps, [](const Step& step) { return blended_axis(step).has_value(); })) return 0;
  const Usage usage{program};
  std::vector<bool> is_gone(program.steps.size());
  for (Step& second : program.steps) {
    const std::optional<int> axis = blended_axis(second);
    const int writer = axis ? usage.writer(second.inputs[resized_slot]) : -1;
    if (writer < 0 || usage.readers(second.inputs[resized_slot]).size() != 1) continue;
    const Step& first = program.steps[writer];
    const std::optional<int> other = blended_axis(first);
    if (!other || std::abs(*axis - *other) != 1 || !program.writes_one_temporary(first) || !usage.is_movable(first) ||
        second.inputs[resized_slot] != first.outputs.front() ||
        !same_elements(second.problem.inputs[resized_slot], first.problem.outputs.front().operand)) {
      continue;
    }
    Step both = both_resizes(first, second);
    is_gone[writer] = both.fits_limits();
    if (is_gone[writer]) second = std::move(both);
  }
  return program.erase_steps(is_gone);
}

}  // namespace baton

// A vocoder's block is `x + conv(leaky_relu(x))`. Both `x` and its activation are needed, so the activation can't join
// the epilogue that computes `x`, and costs a pass over memory. But a leaky ReLU has an inverse. This pass has the sum
// recover `x` from the activation, and then only that is stored.
//
// The trap is accuracy. A negative value is rounded once more, and underflows a little sooner. So the slope must not be
// small, and no later step may amplify the error.
#include <algorithm>

#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "graph/passes/sensitivity.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

constexpr double least_slope = 1.0 / 16;

/// The slope of a leaky ReLU whose result lies in memory as its whole input does, if that is safe to divide by.
std::optional<double> invertible_slope(const Program& program, const Step& step) {
  if (!step.is<Map>() || step.ops.front() != "leaky_relu" || step.inputs.size() != 1) return std::nullopt;
  const auto& [value, result, overwrites] = step.problem.outputs.front();
  const Ref& input = step.inputs.front();
  const bool is_alike = program.is_temporary(input) && program.writes_one_temporary(step) && is_zero(input.offset) &&
                        known_equal(program.array_of(input).bytes, program.array_of(step.outputs.front()).bytes) &&
                        step.problem.inputs.front().dtype == result.dtype &&
                        same_elements(step.problem.inputs.front(), result);
  if (!is_alike || value.op() != Op::select || value.arguments()[1].op() != Op::multiply) return std::nullopt;
  const std::optional<double> slope = number_of(program, step, value.arguments()[1].arguments()[1]);
  return slope >= least_slope && slope < 1 ? slope : std::nullopt;
}

void read_through_inverse(Step& sum, int array, int activated, double slope) {
  rewrite_values(sum.problem, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() != Op::read || sum.inputs[node.slot()].array != array) return std::nullopt;
    return call(Op::minimum, {node, node * (1 / slope)});
  });
  for (Ref& input : sum.inputs) input.array = input.array == array ? activated : input.array;
}

}  // namespace

int invert_leaky_relus(Program& program) {
  if (std::ranges::none_of(program.steps, [](const Step& step) { return step.ops.front() == "leaky_relu"; })) return 0;
  const Usage usage{program};
  const Sensitivity sensitivity{program};
  int count = 0;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    const Step& step = program.steps[number];
    const std::optional<double> slope = invertible_slope(program, step);
    if (!slope) continue;
    const Ref input = step.inputs.front();
    const std::span<const int> others = std::span{usage.readers(input)}.subspan(1);
    const auto is_sum = [&](int reader) {
      return program.steps[reader].is<Map>() && program.steps[reader].ops.front() == "add";
    };
    if (usage.readers(input).front() != number || others.empty() || !std::ranges::all_of(others, is_sum) ||
        sensitivity.of_array(input.array)) {
      continue;
    }
    for (const int reader : others)
      read_through_inverse(program.steps[reader], input.array, step.outputs.front().array, *slope);
    ++count;
  }
  return count;
}

}  // namespace baton

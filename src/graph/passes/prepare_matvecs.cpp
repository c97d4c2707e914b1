// A decoder's step is a chain of matrix-vector products, each of which costs its launch latency and the reading of its
// weights. These passes give them the form in which a back end can run the fewest and fastest kernels.
//
// The trap is that a prompt runs the same program, and must share its weights. So they change only what costs a product
// of many rows little.
#include <set>

#include "graph/passes/passes.hpp"
#include "problem/lower/elementwise.hpp"

namespace baton {
namespace {

/// The product that takes all that Maps compute from the step's result, as its `a`. Otherwise -1.
int consumer_through_maps(const Program& program, const Usage& usage, const Step& step) {
  int consumer = -1;
  std::set<int> seen;
  for (std::vector pending{&step}; !pending.empty();) {
    const Step& writer = *pending.back();
    pending.pop_back();
    if (!program.writes_one_temporary(writer)) return -1;
    for (const int number : usage.readers(writer.outputs.front())) {
      const Step& reader = program.steps[number];
      if (reader.is<Map>()) {
        if (seen.insert(number).second) pending.push_back(&reader);
        continue;
      }
      const std::optional<int> a =
          reader.is<SymMatmul>() ? plain_input(reader.problem.as<SymMatmul>()->a) : std::nullopt;
      if (!a || reader.inputs[*a].array != writer.outputs.front().array || (consumer >= 0 && consumer != number))
        return -1;
      consumer = number;
    }
  }
  return consumer;
}

/// The recipe that makes the step's weights K-major, unless they are that already or are no plain constant matrix.
std::optional<SymLowered> k_major_copy(const Program& program, const Step& step) {
  const std::optional<int> slot = plain_input(step.problem.as<SymMatmul>()->b);
  if (!slot || !program.is_fixed_constant(step, *slot)) return std::nullopt;
  SymOperand weights = without_broadcast(step.problem.inputs[*slot]);
  const int k_axis = weights.rank() - 2;
  if (is_one(weights.strides[k_axis]) || !is_one(element_count(weights.shape.slice(0, k_axis)))) return std::nullopt;
  weights = with_axes(weights, {k_axis + 1, k_axis});
  return lower::Convert{.dtype = weights.dtype, .to_row_major = true}.lower({&weights, 1});
}

/// The step's problem, as it would be after `k_major_copy`.
SymProblem with_k_major_weights(const Program& program, const Step& step) {
  SymProblem problem = step.problem;
  if (!k_major_copy(program, step)) return problem;
  SymOperand& weights = problem.inputs[*plain_input(problem.as<SymMatmul>()->b)];
  weights.strides.back() = weights.shape[weights.rank() - 2];
  weights.strides[weights.rank() - 2] = 1;
  return problem;
}

}  // namespace

int merge_gated_products(Program& program, int depth, const Backend& backend, const ShapeEnv& env) {
  const Usage usage{program};
  std::vector<int> consumers(program.steps.size(), -1);
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const int consumer =
        program.steps[i].is<SymMatmul>() ? consumer_through_maps(program, usage, program.steps[i]) : -1;
    if (consumer >= 0 && takes_prologue(with_k_major_weights(program, program.steps[consumer]), backend, env))
      consumers[i] = consumer;
  }
  return fuse_horizontally(program, depth, consumers);
}

int make_weights_k_major(Program& program, const Backend& backend, const ShapeEnv& env) {
  const Usage usage{program};
  int count = 0;
  for (Step& step : program.steps) {
    const std::optional<SymLowered> copy = step.is<SymMatmul>() ? k_major_copy(program, step) : std::nullopt;
    if (!copy) continue;
    Ref& weights = step.inputs[*plain_input(step.problem.as<SymMatmul>()->b)];
    SymProblem problem = with_k_major_weights(program, step);
    if (usage.readers(weights).size() > 1 || !takes_prologue(problem, backend, env)) continue;
    weights = program.add(
        {.role = Role::constant, .constant = program.recipe_for({.problem = copy->problem, .inputs = {weights}})});
    step.problem = std::move(problem);
    ++count;
  }
  return count;
}

}  // namespace baton

#include <algorithm>
#include <unordered_map>

#include "core/numbers.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"

namespace baton {
namespace {

enum class Dependence : std::uint8_t { numbers, constants, run };

class Hoister {
 public:
  Hoister(Program& program, Step& step, const SymDims& shape) : program_(program), step_(step), shape_(shape) {}

  /// `node`, with each maximal constant subexpression replaced by a precomputed constant or a scalar.
  Expr visit(const Expr& node) {
    if (const auto known = done_.find(node.identity()); known != done_.end()) return known->second;
    if (dependence_of(node) == Dependence::constants) return done_[node.identity()] = hoisted(node);
    std::vector<Expr> arguments = node.arguments();
    for (Expr& argument : arguments) argument = visit(argument);
    return done_[node.identity()] = Expr{node.term(), std::move(arguments)};
  }

  int count = 0;

 private:
  Dependence dependence_of(const Expr& node) {
    if (node.op() == Op::index || node.op() == Op::load || node.op() == Op::result) return Dependence::run;
    if (node.op() == Op::scalar) return step_.scalars[node.slot()].fixed() ? Dependence::numbers : Dependence::run;
    if (node.op() == Op::read)
      return program_.is_fixed_constant(step_, node.slot()) ? Dependence::constants : Dependence::run;
    if (const auto known = dependences_.find(node.identity()); known != dependences_.end()) return known->second;
    Dependence most = Dependence::numbers;
    for (const Expr& argument : node.arguments()) most = std::max(most, dependence_of(argument));
    return dependences_[node.identity()] = most;
  }

  Expr hoisted(const Expr& node) {
    const bool is_plain = node.op() == Op::read;
    const Precomputed constant = is_plain ? Precomputed{step_.inputs[node.slot()], step_.problem.inputs[node.slot()]}
                                          : precompute(program_, step_, node, shape_, node.dtype());
    const std::optional<Scalar> value = single_value(program_, constant.ref, constant.operand);
    if (value && step_.scalars.size() < max_scalars) {
      ++count;
      return step_.scalar(*value, node.dtype());
    }
    // Don't precompute a result larger than its inputs: a row plus a column would become a whole matrix.
    int64_t largest = 0;
    for_each_node(node, [&](const Expr& part) {
      if (part.op() == Op::read) largest = std::max(largest, typical(reach_of(step_.problem.inputs[part.slot()]).last));
    });
    if (is_plain || typical(reach_of(constant.operand).last) > largest) return node;
    ++count;
    return step_.read(constant.ref, constant.operand);
  }

  Program& program_;
  Step& step_;
  SymDims shape_;
  std::unordered_map<const void*, Dependence> dependences_;
  std::unordered_map<const void*, Expr> done_;
};

}  // namespace

int hoist_constants(Program& program) {
  int count = 0;
  for (Step& step : program.steps) {
    if (step.command || std::ranges::none_of(step.inputs, [&](const Ref& input) { return program.is_constant(input); }))
      continue;
    Step changed = step;
    Hoister hoister{program, changed, step.problem.shape};
    if (auto* reduce = std::get_if<Reduce>(&changed.problem.kind)) {
      for (Reduction& reduction : reduce->reductions) reduction.value = hoister.visit(reduction.value);
    }
    for (SymOutput& output : changed.problem.outputs) output.value = hoister.visit(output.value);
    if (hoister.count == 0) continue;
    changed.compact();
    if (!changed.fits_limits()) continue;
    step = std::move(changed);
    count += hoister.count;
  }
  return count;
}

}  // namespace baton

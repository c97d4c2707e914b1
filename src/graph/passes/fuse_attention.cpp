// Fuses matmul, softmax and matmul into one Attention, which a back end can run as flash attention.
//
// The other fusion passes run first, so the scale and the masks are already in the first matmul's epilogue or in the
// softmax's input. Both become the Attention's score Expr.
//
// The trap is that the three steps may have different batch axes: exporters flatten [batch, heads] into one axis for
// the matmuls, but not for the masks. Every operand is reshaped to the softmax's batch axes.
#include <algorithm>

#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/slots.hpp"
#include "problem/softmax.hpp"
#include "runtime/views.hpp"

namespace baton {
namespace {

bool are_alike(const Expr& left, const Expr& right) {
  const std::vector<int> roots = flatten(std::array{left, right}).roots;
  return roots[0] == roots[1];
}

/// Nothing unless the step is a softmax along its last axis. Otherwise whether it then replaces NaN by 0, as exporters
/// do for fully masked rows.
std::optional<bool> softmax_form(const Program& program, const Step& step) {
  const Reduce& reduce = *step.problem.as<Reduce>();
  const Expr& x = reduce.reductions.front().value;
  if (reduce.axes != 1 || reduce.reductions.size() != 2 || !is_floating(x.dtype())) return std::nullopt;
  const SoftmaxTerms terms{x};
  const auto is_alike = [](const Reduction& a, const Reduction& b) {
    return a.combine == b.combine && are_alike(a.value, b.value);
  };
  if (!std::ranges::equal(reduce.reductions, terms.reductions, is_alike)) return std::nullopt;
  const Expr weight = before_storing(step.problem.outputs.front());
  if (are_alike(weight, terms.weight())) return false;
  if (weight.op() != Op::select || number_of(program, step, weight.arguments()[1]) != 0.0) return std::nullopt;
  const Expr is_nan = call(Op::logical_not, {call(Op::equal, {terms.weight(), terms.weight()})});
  return are_alike(weight, select(is_nan, weight.arguments()[1], terms.weight())) ? std::optional{true} : std::nullopt;
}

/// Rewrites the Exprs of the three steps for the fused step, with the batch axes of the scores. `fits` turns false if
/// an operand can't be viewed that way.
class Merger {
 public:
  explicit Merger(const SymDims& scores) : batch_(scores.slice(0, scores.size() - 2)) {}

  SymDims shape_for(const SymDims& shape) const {
    SymDims unfolded = batch_;
    for (const SymInt extent : shape.slice(shape.size() - 2, shape.size())) unfolded.push_back(extent);
    return unfolded;
  }

  SymOperand translate(const SymOperand& operand) {
    const SymDims shape = shape_for(operand.shape);
    const std::optional<SymLayout> layout =
        known_equal(element_count(shape), element_count(operand.shape)) ? reshaped(operand, shape) : std::nullopt;
    fits &= layout.has_value();
    return layout ? viewed(operand, *layout) : operand;
  }

  /// `value` belongs to `step`. Its reads of `link`, which must be whole and row-major, are replaced by `linked`.
  Expr translate(const Step& step, const Expr& value, const Ref& link = {}, const Expr& linked = {}) {
    return rewrite(value, [&](const Expr& node) -> std::optional<Expr> {
      if (node.op() == Op::scalar) return fused.scalar(step.scalars[node.slot()], node.dtype());
      if (node.op() == Op::index) fits &= known_equal(shape_for(step.problem.shape), step.problem.shape);
      if (!uses_input(node.op())) return without_noop_cast(node);
      const Ref& ref = step.inputs[node.slot()];
      const SymOperand& input = step.problem.inputs[node.slot()];
      if (ref.array == link.array) {
        fits &= node.op() == Op::read && ref == link && is_row_major(input);
        return linked;
      }
      fused.inputs.push_back(ref);
      return with_slot(node, add_input(fused.problem, node.op() == Op::read ? translate(input) : input).slot());
    });
  }

  SymSource translate(const Step& step, const SymSource& source) {
    return {translate(step, source.value), shape_for(source.shape)};
  }

  Step fused;
  bool fits = true;

 private:
  SymDims batch_;
};

std::optional<Step> joined(const Step& qk, const Step& softmax, const Step& pv, bool has_nan_guard) {
  const SymDims& scores = softmax.problem.shape;
  const SymMatmul& first = *qk.problem.as<SymMatmul>();
  const SymMatmul& second = *pv.problem.as<SymMatmul>();
  if (scores.size() < 2 || is_zero(element_count(scores))) return std::nullopt;
  Merger merger{scores};
  const auto holds_scores = [&](const SymOperand& operand) {
    return is_row_major(operand) && known_equal(merger.shape_for(operand.shape), scores) &&
           known_equal(element_count(operand.shape), element_count(scores));
  };
  const DType dtype = second.b.dtype();
  if (!holds_scores(qk.problem.outputs.front().operand) || !holds_scores(softmax.problem.outputs.front().operand) ||
      !holds_scores(pv.problem.inputs[second.a.value.slot()]) || first.a.dtype() != dtype || first.b.dtype() != dtype ||
      size_of(dtype) == 1) {
    return std::nullopt;
  }
  Step& fused = merger.fused;
  const Expr product = merger.translate(qk, as_if_stored(qk.problem.outputs.front()));
  fused.problem.kind = SymAttention{
      merger.translate(qk, first.a),
      merger.translate(qk, first.b),
      merger.translate(pv, second.b),
      merger.translate(softmax, softmax.problem.as<Reduce>()->reductions.front().value, qk.outputs.front(), product),
      has_nan_guard,
      has_nan_guard};
  fused.problem.shape = merger.shape_for(pv.problem.shape);
  for (const SymOutput& output : pv.problem.outputs)
    fused.problem.outputs.push_back({merger.translate(pv, output.value), merger.translate(output.operand)});
  if (!merger.fits || compute_type(fused.problem.as<SymAttention>()->score.dtype()) != compute_type(dtype))
    return std::nullopt;
  fused.name = softmax.name;
  fused.append_names(qk);
  fused.append_names(softmax);
  absorb_consumer(fused, pv);
  return fused.fits_limits() ? std::optional{std::move(fused)} : std::nullopt;
}

bool has_default_settings(const Step& step) { return step.policy.empty() && !step.tuning && !step.has_own_precision; }

/// The step that writes `ref`, if it is a fusable `Core` and `ref` is read exactly once. Otherwise -1.
template <class Core>
int sole_producer_of(const Program& program, const Usage& usage, const Ref& ref) {
  const int writer = usage.writer(ref);
  if (writer < 0 || !program.is_temporary(ref) || !is_zero(ref.offset) || usage.readers(ref).size() != 1) return -1;
  const Step& step = program.steps[writer];
  return step.is<Core>() && step.outputs.size() == 1 && usage.is_movable(step) && has_default_settings(step) ? writer
                                                                                                             : -1;
}

}  // namespace

int fuse_attention(Program& program, int depth) {
  const Usage usage{program};
  std::vector<bool> is_absorbed(program.steps.size());
  for (Step& pv : program.steps) {
    const std::optional<int> slot =
        pv.is<SymMatmul>() && has_default_settings(pv) ? plain_input(pv.problem.as<SymMatmul>()->a) : std::nullopt;
    const int middle = slot ? sole_producer_of<Reduce>(program, usage, pv.inputs[*slot]) : -1;
    if (middle < 0) continue;
    const Step& softmax = program.steps[middle];
    const std::optional<bool> has_nan_guard = softmax_form(program, softmax);
    for (std::size_t i = 0; has_nan_guard && i < softmax.inputs.size(); ++i) {
      const int first = sole_producer_of<SymMatmul>(program, usage, softmax.inputs[i]);
      if (first < 0 || (FusionCost{program.steps[first]} + FusionCost{softmax} + FusionCost{pv}).exceeds(depth))
        continue;
      if (std::optional<Step> fused = joined(program.steps[first], softmax, pv, *has_nan_guard)) {
        pv = std::move(*fused);
        is_absorbed[first] = is_absorbed[middle] = true;
        break;
      }
    }
  }
  return program.erase_steps(is_absorbed) / 2;
}

}  // namespace baton

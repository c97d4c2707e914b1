// A decoder's layer appends its new keys, and then its new values. Each is a kernel of a few hundred elements, so one
// Map with two outputs does both in the time of one.
#include <algorithm>

#include "graph/ir/split_axis.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/lower/cache_update.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

bool is_append(const Usage& usage, const Step& step) {
  const std::string_view op = step.ops.back();
  return step.is<Map>() && (op == "append" || op == lower::CacheUpdate::name) && usage.is_movable(step);
}

/// Gives `step` the index space of `other`, if it has that already or lacks only the pair axis of a rotary embedding.
bool match_shape(Step& step, const Step& other) {
  const SymDims& shape = other.problem.shape;
  if (shape.size() == step.problem.shape.size() + 1) {
    const int64_t inner = shape.back().fixed().value_or(0);
    if (inner < 2 || !exact_quotient(step.problem.shape.back(), inner) || !split_axis(step, {shape.size() - 2, inner}))
      return false;
  }
  return known_equal(step.problem.shape, shape);
}

std::optional<Step> merged(Step first, Step second) {
  const auto reads_first = [&](const Ref& input) {
    return std::ranges::count(first.outputs, input.array, &Ref::array) > 0;
  };
  if (std::ranges::any_of(second.inputs, reads_first) || !(match_shape(second, first) || match_shape(first, second)))
    return std::nullopt;
  const int first_input = static_cast<int>(first.inputs.size());
  const int first_scalar = static_cast<int>(first.scalars.size());
  rewrite_values(second.problem, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::scalar) return with_slot(node, first_scalar + node.slot());
    return uses_input(node.op()) ? std::optional{with_slot(node, first_input + node.slot())} : std::nullopt;
  });
  const auto extend = [](auto& list, const auto& more) { list.insert(list.end(), more.begin(), more.end()); };
  extend(first.inputs, second.inputs);
  extend(first.outputs, second.outputs);
  extend(first.scalars, second.scalars);
  extend(first.problem.inputs, second.problem.inputs);
  extend(first.problem.outputs, second.problem.outputs);
  first.append_names(second);
  return first.fits_limits() ? std::optional{std::move(first)} : std::nullopt;
}

}  // namespace

int merge_appends(Program& program, int depth) {
  const Usage usage{program};
  std::vector<bool> is_absorbed(program.steps.size());
  for (std::size_t i = 1; i < program.steps.size(); ++i) {
    const Step& first = program.steps[i - 1];
    Step& second = program.steps[i];
    if (!is_append(usage, first) || !is_append(usage, second) ||
        (FusionCost{first} + FusionCost{second}).exceeds(depth))
      continue;
    if (std::optional<Step> both = merged(first, second)) {
      second = *std::move(both);
      is_absorbed[i - 1] = true;
    }
  }
  return program.erase_steps(is_absorbed);
}

}  // namespace baton

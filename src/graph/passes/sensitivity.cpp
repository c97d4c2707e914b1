#include "graph/passes/sensitivity.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "graph/passes/precompute.hpp"
#include "problem/quantising.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

bool contains_any(std::span<const Expr> values, std::initializer_list<Op> ops) {
  return std::ranges::any_of(ops, [&](Op op) { return contains(values, op); });
}

bool is_comparison(Op op) { return op == Op::equal || op == Op::less || op == Op::less_equal; }

bool are_same_node(const Expr& left, const Expr& right) { return left.identity() == right.identity(); }

/// Whether `value` is 0 where `x` is, as `x * slope` and `alpha * expm1(x)` are.
bool vanishes_with(const Program& program, const Step& step, const Expr& value, const Expr& x, int depth = 4) {
  if (are_same_node(value, x) || number_of(program, step, value) == 0.0) return true;
  const std::vector<Expr>& arguments = value.arguments();
  const auto vanishes = [&](const Expr& part) { return depth > 0 && vanishes_with(program, step, part, x, depth - 1); };
  switch (value.op()) {
    case Op::multiply: return vanishes(arguments[0]) || vanishes(arguments[1]);
    case Op::divide:
    case Op::negate:
    case Op::expm1:
    case Op::tanh: return vanishes(arguments[0]);
    case Op::subtract:
      return arguments[0].op() == Op::exp && vanishes(arguments[0].arguments()[0]) &&
             number_of(program, step, arguments[1]) == 1.0;
    default: return false;
  }
}

/// Whether `node` is like `x < 0 ? x * slope : x`, whose two branches meet at 0.
bool is_rectifier(const Program& program, const Step& step, const Expr& node) {
  if (node.op() != Op::select || !is_comparison(node.arguments()[0].op())) return false;
  const std::vector<Expr>& compared = node.arguments()[0].arguments();
  const auto is_zero = [&](const Expr& value) { return number_of(program, step, value) == 0.0; };
  return std::ranges::any_of(std::array{0, 1}, [&](int side) {
    return is_zero(compared[1 - side]) && vanishes_with(program, step, node.arguments()[1], compared[side]) &&
           vanishes_with(program, step, node.arguments()[2], compared[side]);
  });
}

/// Whether a comparison only asks for NaN or for an infinity, which no small error changes.
bool tests_for_special_value(const Program& program, const Step& step, const Expr& comparison) {
  const std::vector<Expr>& compared = comparison.arguments();
  const auto is_infinite = [&](const Expr& value) { return std::isinf(number_of(program, step, value).value_or(0)); };
  return are_same_node(compared[0], compared[1]) || std::ranges::any_of(compared, is_infinite);
}

bool is_discontinuous(const Expr& node) {
  if (node.arguments().empty() || !is_floating(node.arguments().front().dtype())) return false;
  constexpr std::array stepping{Op::floor, Op::ceil, Op::round, Op::remainder};
  return !is_floating(node.dtype()) || std::ranges::count(stepping, node.op()) > 0;
}

std::vector<Expr> angles_in(std::span<const Expr> values) {
  std::vector<Expr> angles;
  if (!contains_any(values, {Op::sin, Op::cos})) return angles;
  for (const Expr& value : values) {
    for_each_node(value, [&](const Expr& node) {
      if (node.op() == Op::sin || node.op() == Op::cos) angles.push_back(node.arguments().front());
    });
  }
  return angles;
}

/// A norm scales each element of its row. A length, as from ReduceL2, reads no element in its output.
bool is_norm(const Step& step) {
  const auto normalises = [](const Expr& value) {
    return contains(value, Op::sqrt) && (contains(value, Op::read) || contains(value, Op::load));
  };
  return step.is<Reduce>() && std::ranges::any_of(output_values(step.problem), normalises);
}

/// A product whose weights are integers or short binary fractions selects, counts or averages, so exact inputs give
/// exact results.
bool has_exact_weights(const Program& program, const Step& product) {
  const auto is_exact = [](double weight) { return weight * 256 == std::floor(weight * 256); };
  return std::ranges::any_of(sources_of(product.problem), [&](const SymSource* source) {
    const std::optional<int> slot = plain_input(*source);
    const auto weights = slot ? small_constant(program, product.inputs[*slot], source->dtype()) : std::nullopt;
    return weights && std::ranges::all_of(*weights, is_exact);
  });
}

}  // namespace

std::vector<Expr> discontinuous_arguments(const Program& program, const Step& step, Quantised quantised) {
  std::vector<Expr> arguments;
  const std::vector<Expr> values = all_values(step.problem);
  if (const auto* reduce = step.problem.as<Reduce>()) {
    for (const auto& [combine, value] : reduce->reductions) {
      if (combine == Combine::argmax && is_floating(value.dtype())) arguments.push_back(value);
    }
  }
  if (const auto* sort = step.problem.as<SymSort>()) arguments.push_back(sort->keys.value);
  if (!contains_any(values,
                    {Op::floor, Op::ceil, Op::round, Op::remainder, Op::equal, Op::less, Op::less_equal, Op::cast})) {
    return arguments;
  }
  // A log-softmax compares each element with the row's maximum, only to choose the sum that it goes into.
  const bool is_log_softmax = step.is<Reduce>() && contains(values, Op::log1p) && contains(values, Op::exp);
  const auto exempt = quantised == Quantised::may_move ? quantising_nodes(values) : std::vector<const void*>{};
  const auto note = [&](const Expr& node) {
    if (std::ranges::count(exempt, node.identity()) > 0) return;
    if (!is_discontinuous(node) || (is_log_softmax && node.op() == Op::equal)) return;
    if (is_comparison(node.op()) && tests_for_special_value(program, step, node)) return;
    arguments.insert(arguments.end(), node.arguments().begin(), node.arguments().end());
  };
  for (const Expr& value : values) {
    note(value);
    for_each_node(value, [&](const Expr& user) {
      const bool skips_condition = is_rectifier(program, step, user);
      std::ranges::for_each(std::span{user.arguments()}.subspan(skips_condition ? 1 : 0), note);
    });
  }
  return arguments;
}

bool is_nonlinear(const Step& step) {
  using enum Op;
  return step.is<SymAttention>() ||
         contains_any(all_values(step.problem),
                      {minimum, maximum, power, sqrt, exp, expm1, log, log1p, sin, cos, tanh, erf}) ||
         (step.is_product() && contains(output_values(step.problem), less));
}

Sensitivity::Sensitivity(const Program& program, Quantised quantised)
    : quantised_(quantised), arrays_(program.arrays.size()), cores_(program.steps.size()) {
  for (int number = static_cast<int>(program.steps.size()) - 1; number >= 0; --number) visit(program, number);
}

void Sensitivity::visit(const Program& program, int number) {
  const Step& step = program.steps[number];
  const auto raise = [&](const Ref& ref, Level level) { arrays_[ref.array] = std::max(arrays_[ref.array], level); };
  if (step.command) {
    for (const Ref& output : step.outputs) {
      for (const Ref& input : step.inputs) raise(input, arrays_[output.array]);
    }
    return;
  }

  std::vector<std::pair<Expr, Level>> pending;
  for (const Expr& argument : discontinuous_arguments(program, step, quantised_))
    pending.emplace_back(argument, Level::direct);
  for (const Expr& angle : angles_in(all_values(step.problem))) pending.emplace_back(angle, Level::direct);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const Level level = arrays_[step.outputs[i].array];
    if (level == Level::none || is_norm(step)) continue;
    const bool fades = level == Level::behind_product && is_nonlinear(step);
    pending.emplace_back(step.problem.outputs[i].value, fades ? Level::distant : level);
  }

  std::unordered_map<const void*, Level> reached;
  while (!pending.empty()) {
    const auto [node, level] = pending.back();
    pending.pop_back();
    if (!is_floating(node.dtype()) || reached[node.identity()] >= level) continue;
    reached[node.identity()] = level;
    if (uses_input(node.op())) raise(step.inputs[node.slot()], level);
    for (const Expr& argument : node.arguments()) pending.emplace_back(argument, level);
    if (node.op() != Op::result) continue;
    const bool is_exact = has_exact_weights(program, step);
    if (level > Level::distant || is_exact) cores_[number] = true;
    if (const auto* reduce = step.problem.as<Reduce>()) {
      if (!is_norm(step)) pending.emplace_back(reduce->reductions[node.slot()].value, level);
      continue;
    }
    const bool keeps_level = step.is<SymPool>() || is_exact || level == Level::distant;
    for (const Expr& value : inner_values(step.problem))
      pending.emplace_back(value, keeps_level ? level : Level::behind_product);
  }
}

}  // namespace baton

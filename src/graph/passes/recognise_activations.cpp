// Replaces a decomposed GELU or hard swish by the one form that back ends have fast code for.
//
// Each is `x * gate(polynomial of x)`, which exporters and model authors spell in many orders: the tanh GELU alone has
// four common ones. So this pass multiplies out the product and the polynomial, and compares coefficients.
//
// The trap is a near miss, such as a constant that was rounded to f16. That is another function, and stays as it is.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "graph/passes/sensitivity.hpp"
#include "problem/functions.hpp"

namespace baton {
namespace {

/// The coefficients of 1, x, x² and x³.
using Cubic = std::array<double, 4>;

/// No activation nests its arithmetic deeper, and a limit keeps the search short in a large DAG.
constexpr int deepest_arithmetic = 6;

/// Within the rounding of a few constants to f32.
bool is_close(double value, double wanted) { return std::abs(value - wanted) <= 3e-7 * std::abs(wanted); }

bool is_same_value(const Expr& left, const Expr& right) {
  const std::vector<int> roots = flatten(std::array{left, right}).roots;
  return roots[0] == roots[1];
}

class ActivationFinder {
 public:
  ActivationFinder(const Program& program, const Step& step) : program_(program), step_(step) {}

  std::optional<Expr> operator()(const Expr& node) const {
    if (node.dtype() != DType::f32 || (node.op() != Op::multiply && node.op() != Op::divide)) return std::nullopt;
    for (int depth = 1; depth <= 2; ++depth) {
      std::vector<Expr> factors;
      const double scale = multiply_out(node, depth, factors);
      for (int side = 0; side < 2 && factors.size() == 2; ++side) {
        if (const char* name = activation_of(factors[side], factors[1 - side], scale))
          return function_named(name).build({&factors[side], 1});
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<double> number(const Expr& value) const { return number_of(program_, step_, value); }

  /// Returns the product of the numbers, and appends the other factors. It opens only `depth` levels, since `x` itself
  /// may be a product.
  double multiply_out(const Expr& value, int depth, std::vector<Expr>& factors) const {
    if (const std::optional<double> known = number(value)) return *known;
    const std::vector<Expr>& sides = value.arguments();
    if (depth > 0 && value.op() == Op::divide && number(sides[1]))
      return multiply_out(sides[0], depth - 1, factors) / number(sides[1]).value();
    if (depth > 0 && value.op() == Op::multiply)
      return multiply_out(sides[0], depth - 1, factors) * multiply_out(sides[1], depth - 1, factors);
    factors.push_back(value);
    return 1;
  }

  /// If `value` is `op` of something and the number `wanted`, that something.
  const Expr* beside(const Expr& value, Op op, double wanted) const {
    for (int side = 0; side < 2 && value.op() == op; ++side) {
      if (is_close(number(value.arguments()[side]).value_or(std::nan("")), wanted)) return &value.arguments()[1 - side];
    }
    return nullptr;
  }

  std::optional<Cubic> polynomial(const Expr& value, const Expr& x, int depth = deepest_arithmetic) const {
    if (const std::optional<double> known = number(value)) return Cubic{*known};
    if (is_same_value(value, x)) return Cubic{0, 1};
    const Op op = value.op();
    if (depth == 0 || (op != Op::add && op != Op::multiply && op != Op::divide)) return std::nullopt;
    const std::optional<Cubic> left = polynomial(value.arguments()[0], x, depth - 1);
    std::optional<Cubic> right = left ? polynomial(value.arguments()[1], x, depth - 1) : std::nullopt;
    if (!left || !right || (op == Op::divide && !number(value.arguments()[1]))) return std::nullopt;
    if (op == Op::divide) right = Cubic{1 / right->front()};
    Cubic result{};
    for (std::size_t i = 0; i < result.size(); ++i) {
      if (op == Op::add) result[i] = (*left)[i] + (*right)[i];
      for (std::size_t j = 0; j < result.size() && op != Op::add; ++j) {
        const double term = (*left)[i] * (*right)[j];
        if (term != 0 && i + j >= result.size()) return std::nullopt;
        if (term != 0) result[i + j] += term;
      }
    }
    return result;
  }

  bool is_polynomial(const Expr& value, const Expr& x, const Cubic& wanted) const {
    const std::optional<Cubic> found = polynomial(value, x);
    return found && std::ranges::equal(*found, wanted, is_close);
  }

  /// The name of the function that `scale * x * gate` is, or null.
  const char* activation_of(const Expr& x, const Expr& gate, double scale) const {
    if (const Expr* curve = scale == 0.5 ? beside(gate, Op::add, 1) : nullptr) {
      constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      const auto is = [&](Op op, const Cubic& inner) {
        return curve->op() == op && is_polynomial(curve->arguments()[0], x, inner);
      };
      if (is(Op::erf, {0, std::numbers::sqrt2 / 2})) return "gelu";
      if (is(Op::tanh, {0, slope, 0, 0.044715 * slope})) return "gelu_tanh";
    }
    const Expr* const rectified = scale > 0 ? beside(gate, Op::minimum, 1 / scale) : nullptr;
    const Expr* const line = rectified != nullptr ? beside(*rectified, Op::maximum, 0) : nullptr;
    return line != nullptr && is_polynomial(*line, x, {0.5 / scale, 1 / (6 * scale)}) ? "hardswish" : nullptr;
  }

  const Program& program_;
  const Step& step_;
};

bool may_have_activation(const Step& step) {
  const std::vector<Expr> values = output_values(step.problem);
  return !step.command && step.ops.size() > 1 &&
         (contains(values, Op::erf) || contains(values, Op::tanh) || contains(values, Op::minimum));
}

}  // namespace

int recognise_activations(Program& program) {
  if (std::ranges::none_of(program.steps, may_have_activation)) return 0;
  const Sensitivity sensitivity{program};
  int count = 0;
  for (Step& step : program.steps) {
    const auto is_sensitive = [&](const Ref& output) { return sensitivity.of_array(output.array); };
    if (!may_have_activation(step) || std::ranges::any_of(step.outputs, is_sensitive) ||
        !discontinuous_arguments(program, step).empty()) {
      continue;
    }
    const ActivationFinder find{program, step};
    for (SymOutput& output : step.problem.outputs) {
      output.value = rewrite(output.value, [&](const Expr& node) {
        std::optional<Expr> found = find(node);
        count += found ? 1 : 0;
        return found;
      });
    }
    step.compact();
  }
  return count;
}

}  // namespace baton

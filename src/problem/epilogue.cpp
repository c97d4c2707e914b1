#include "problem/epilogue.hpp"

#include <algorithm>

namespace baton {
namespace {

bool is_zero_constant(const Expr& value) { return value.op() == Op::constant && value.term().value.real() == 0; }

bool varies_by_column_only(const Operand& operand) {
  return std::all_of(operand.strides.begin(), operand.strides.end() - 1, [](int64_t stride) { return stride == 0; });
}

void collect_terms(const Expr& value, std::vector<Expr>& terms) {
  // A LinearEpilogue has at most three terms. Stop early, since a DAG with shared nodes can expand exponentially.
  if (value.op() != Op::add || terms.size() > 3) return terms.push_back(value);
  for (const Expr& argument : value.arguments()) collect_terms(argument, terms);
}

/// If `term` is `scalar * x`, replaces it by `x` and returns the scalar's slot.
std::optional<int> take_factor(Expr& term) {
  if (term.op() != Op::multiply) return std::nullopt;
  const std::vector<Expr> factors = term.arguments();
  for (const int side : {0, 1}) {
    if (factors[side].op() != Op::scalar) continue;
    term = factors[1 - side];
    return factors[side].slot();
  }
  return std::nullopt;
}

}  // namespace

std::optional<LinearEpilogue> match_linear_epilogue(const Problem& problem) {
  if (problem.outputs.size() != 1) return std::nullopt;
  const Output& output = problem.outputs.front();
  LinearEpilogue epilogue;
  epilogue.relu = output.value.op() == Op::maximum && is_zero_constant(output.value.arguments()[1]);

  std::vector<Expr> terms;
  collect_terms(epilogue.relu ? output.value.arguments()[0] : output.value, terms);
  bool has_result = false;
  for (Expr term : terms) {
    const std::optional<int> factor = take_factor(term);
    const bool is_read = term.op() == Op::read;
    if (term.op() == Op::result && !has_result) {
      has_result = true;
      epilogue.alpha = factor;
    } else if (is_read && !factor && !epilogue.bias && term.slot() != output.overwrites &&
               varies_by_column_only(problem.inputs[term.slot()])) {
      epilogue.bias = term.slot();
    } else if (is_read && !epilogue.addend) {
      epilogue.addend = term.slot();
      epilogue.beta = factor;
    } else {
      return std::nullopt;
    }
  }
  return has_result ? std::optional{epilogue} : std::nullopt;
}

}  // namespace baton

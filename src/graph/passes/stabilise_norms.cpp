// Makes a decomposed norm as safe as the operator, over any axis and whether or not it is fused later.
//
// Exporters write a norm as ReduceMean, Sub, Pow, ReduceMean, Add, Sqrt and Div. Taken literally that has two faults.
// The mean of a constant row can be an ulp off, and the division magnifies that to about 1. And in f16 the squares and
// the variance overflow for elements above 256. This pass looks at the data flow and not for one pattern, so it also
// covers RMS, instance and group norms.
#include <algorithm>
#include <ranges>

#include "core/numbers.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/sensitivity.hpp"
#include "graph/passes/storage.hpp"

namespace baton {
namespace {

/// Whether the step is a floating sum or mean, with one result for each row.
bool is_row_sum(const Step& step) {
  if (!step.is<Reduce>()) return false;
  const Reduction& first = step.problem.as<Reduce>()->reductions.front();
  return first.combine == Combine::sum && is_floating(first.dtype()) &&
         !contains(step.problem.outputs.front().value, Op::read);
}

bool is_mean(const Step& step) { return is_row_sum(step) && step.problem.outputs.front().value.op() == Op::divide; }

/// If the step is `x - y` for a tensor `y`, the place of `y`.
std::optional<Ref> subtrahend_of(const Step& step) {
  if (!step.is<Map>()) return std::nullopt;
  const Expr& value = step.problem.outputs.front().value;
  if (value.op() != Op::subtract || value.arguments().back().op() != Op::read) return std::nullopt;
  return step.inputs[value.arguments().back().slot()];
}

/// Adds the mean of the residuals to the mean, which makes it exact for a constant row.
void correct_mean(Step& step) {
  std::vector<Reduction>& reductions = std::get<Reduce>(step.problem.kind).reductions;
  Expr& mean = step.problem.outputs.front().value;
  reductions.push_back({Combine::sum, reductions.front().value - mean});
  const Expr correction = Expr::result(1, mean.dtype()) / mean.arguments().back();
  // The residuals of an infinite mean are NaN.
  mean = select(call(Op::equal, {correction, correction}), mean + correction, mean);
}

int correct_means(Program& program, const Usage& usage) {
  int count = 0;
  for (const Step& step : program.steps) {
    const std::optional<Ref> subtrahend = subtrahend_of(step);
    const int writer = subtrahend ? usage.writer(*subtrahend) : -1;
    if (writer < 0 || !is_mean(program.steps[writer])) continue;
    correct_mean(program.steps[writer]);
    ++count;
  }
  return count;
}

/// Whether the step writes a 16-bit temporary that all of its readers could take in f32 just as well.
bool can_widen(const Program& program, const Usage& usage, const Step& step) {
  if (step.command || !program.writes_one_temporary(step) || !is_16_bit(step.problem.outputs.front().operand.dtype))
    return false;
  return std::ranges::all_of(usage.readers(step.outputs.front()), [&](int number) {
    const Step& reader = program.steps[number];
    return (reader.is<Map>() || reader.is<Reduce>()) && discontinuous_arguments(program, reader).empty();
  });
}

/// The statistics (sums, and what is computed from sums alone), the centred data, and the terms that only sums read.
std::vector<bool> arrays_to_widen(const Program& program, const Usage& usage) {
  std::vector<bool> is_wide(program.arrays.size());
  std::vector<bool> is_statistic(program.arrays.size());
  for (const Step& step : program.steps) {
    if (!can_widen(program, usage, step)) continue;
    const auto statistic = [&](const Ref& ref) -> bool { return is_statistic[ref.array]; };
    const auto statistic_or_constant = [&](const Ref& ref) { return statistic(ref) || program.is_constant(ref); };
    const int array = step.outputs.front().array;
    is_statistic[array] = is_row_sum(step) || (step.is<Map>() && std::ranges::any_of(step.inputs, statistic) &&
                                               std::ranges::all_of(step.inputs, statistic_or_constant));
    const std::optional<Ref> subtrahend = subtrahend_of(step);
    is_wide[array] = is_statistic[array] || (subtrahend && statistic(*subtrahend));
  }
  std::vector<bool> is_term(program.arrays.size());
  const auto only_sums = [&](int number) {
    const Step& reader = program.steps[number];
    return is_row_sum(reader) || is_term[reader.outputs.front().array];
  };
  for (const Step& step : std::views::reverse(program.steps)) {
    if (!step.is<Map>() || !can_widen(program, usage, step)) continue;
    const Ref& result = step.outputs.front();
    is_term[result.array] = std::ranges::all_of(usage.readers(result), only_sums);
    if (is_term[result.array]) is_wide[result.array] = true;
  }
  return is_wide;
}

}  // namespace

int stabilise_norms(Program& program) {
  if (std::ranges::none_of(program.steps, is_row_sum)) return 0;
  const Usage usage{program};
  const int corrected = correct_means(program, usage);
  const std::vector<bool> is_wide = arrays_to_widen(program, usage);
  change_storage(program, is_wide, DType::f32);
  return corrected + static_cast<int>(std::ranges::count(is_wide, true));
}

}  // namespace baton

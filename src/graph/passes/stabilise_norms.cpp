// Makes a decomposed norm as safe as the operator, over any axis and whether or not it is fused later.
//
// Exporters write a norm as ReduceMean, Sub, Pow, ReduceMean, Add, Sqrt and Div. Taken literally that has two faults.
// The mean of a constant row can be an ulp off, and the division magnifies that to about 1. And in f16 the squares and
// the variance overflow for elements above 256. This pass looks at the data flow and not for one pattern, so it also
// covers RMS, instance and group norms, and those whose means are AveragePools.
#include <algorithm>
#include <ranges>

#include "core/numbers.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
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

/// If the step is `x - y` or `-y` for a tensor `y`, the place of `y`.
std::optional<Ref> subtrahend_of(const Step& step) {
  if (!step.is<Map>()) return std::nullopt;
  const Expr& value = step.problem.outputs.front().value;
  if ((value.op() != Op::subtract && value.op() != Op::negate) || value.arguments().back().op() != Op::read)
    return std::nullopt;
  return step.inputs[value.arguments().back().slot()];
}

bool is_average_pool(const Step& step) {
  return step.is<SymPool>() && step.problem.as<SymPool>()->pooling != Pooling::max &&
         plain_input(step.problem.as<SymPool>()->image) && has_plain_output(step.problem);
}

bool is_square(const Step& step) {
  if (!step.is<Map>() || step.problem.outputs.front().value.op() != Op::multiply) return false;
  const std::vector<Expr>& sides = step.problem.outputs.front().value.arguments();
  const auto is_read = [](const Expr& side) { return side.op() == Op::read; };
  return std::ranges::all_of(sides, is_read) && step.inputs[sides[0].slot()] == step.inputs[sides[1].slot()];
}

/// Whether the step is an average pool that takes a norm's statistic: it averages squares, or it is subtracted.
bool is_pooled_statistic(const Program& program, const Usage& usage, const Step& step) {
  if (!is_average_pool(step)) return false;
  const auto subtracts_it = [&](int reader) {
    const std::optional<Ref> subtrahend = subtrahend_of(program.steps[reader]);
    return subtrahend && subtrahend->array == step.outputs.front().array;
  };
  const int writer = usage.writer(step.inputs.front());
  return (writer >= 0 && is_square(program.steps[writer])) ||
         std::ranges::any_of(usage.readers(step.outputs.front()), subtracts_it);
}

/// Turns an average pool into a mean, if along each axis its window is a single pixel or the whole image. The answer
/// depends on that, so it is worth a guard on a free size.
void pool_as_mean(Step& step) {
  SymProblem& problem = step.problem;
  const auto [image, window, pooling] = *problem.as<SymPool>();
  Dims kept{0, 3};
  Dims reduced;
  for (const int axis : {0, 1}) {
    if (!is_zero(window.pad_before[axis]) || !is_zero(window.pad_after[axis])) return;
    const bool is_kept = window.size[axis] == 1 && window.stride[axis] == 1;
    if (!is_kept && (window.dilation[axis] > 1 || image.shape[axis + 1] != window.size[axis])) return;
    (is_kept ? kept : reduced).push_back(axis + 1);
  }
  Dims order = kept;
  for (const int64_t axis : reduced) order.push_back(axis);
  problem.kind = Reduce{reduced.size(), {{Combine::sum, image.value}}};
  problem.shape = permuted(image.shape, order);
  problem.inputs.front() = with_axes(problem.inputs.front(), order);
  SymOutput& mean = problem.outputs.front();
  mean.operand = with_axes(mean.operand, order);
  for (int axis = kept.size(); axis < order.size(); ++axis) mean.operand.shape[axis] = 1;
  mean.value = mean.value / step.scalar(window.size[0] * window.size[1], mean.value.dtype());
}

/// If `scaling` is `sum / n` or `sum * (1 / n)` for a sum of `n` elements, the one Reduce that computes that mean.
std::optional<Step> as_mean(const Program& program, const Usage& usage, const Step& scaling) {
  const SymOutput& output = scaling.problem.outputs.front();
  const Op op = output.value.op();
  if (!scaling.is<Map>() || scaling.is_ordered() || (op != Op::divide && op != Op::multiply)) return std::nullopt;
  for (int side = 0; side < (op == Op::multiply ? 2 : 1); ++side) {
    const Expr& read = output.value.arguments()[side];
    const int writer = read.op() == Op::read ? usage.writer(scaling.inputs[read.slot()]) : -1;
    if (writer < 0 || !is_row_sum(program.steps[writer]) || !usage.is_movable(program.steps[writer])) continue;
    Step mean = program.steps[writer];
    SymOutput& sum = mean.problem.outputs.front();
    const std::optional<int64_t> count = mean.problem.as<Reduce>()->row_length(mean.problem.shape).fixed();
    const std::optional<double> number = number_of(program, scaling, output.value.arguments()[1 - side]);
    const bool is_laid_out_alike = same_elements(scaling.problem.inputs[read.slot()], output.operand) &&
                                   known_equal(element_count(output.operand.shape), element_count(sum.operand.shape));
    if (!count || !number || !is_laid_out_alike || sum.value.op() != Op::result) continue;
    const double wanted = op == Op::divide ? static_cast<double>(*count) : 1 / static_cast<double>(*count);
    if (round_to(read.dtype(), *number) != round_to(read.dtype(), wanted) || sum.operand.dtype != output.operand.dtype)
      continue;
    sum.value = sum.value / mean.scalar(*count, sum.value.dtype());
    mean.outputs = scaling.outputs;
    mean.append_names(scaling);
    return mean;
  }
  return std::nullopt;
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

int correct_means(Program& program) {
  const Usage usage{program};
  int count = 0;
  for (const Step& step : program.steps) {
    const std::optional<Ref> subtrahend = subtrahend_of(step);
    const int writer = subtrahend ? usage.writer(*subtrahend) : -1;
    if (writer < 0 || program.steps[writer].command) continue;
    if (std::optional<Step> mean = as_mean(program, usage, program.steps[writer]))
      program.steps[writer] = *std::move(mean);
    if (!is_mean(program.steps[writer])) continue;
    correct_mean(program.steps[writer]);
    ++count;
  }
  return count;
}

/// Whether the step only compares a tensor with 0, as the guard of a variance does.
bool is_sign_test(const Program& program, const Step& step) {
  const Expr& value = step.problem.outputs.front().value;
  const auto is_zero = [&](const Expr& side) { return number_of(program, step, side) == 0.0; };
  return step.is<Map>() && value.dtype() == DType::boolean && std::ranges::any_of(value.arguments(), is_zero);
}

/// Whether the step writes a 16-bit temporary that all of its readers could take in f32 just as well.
bool can_widen(const Program& program, const Usage& usage, const Step& step) {
  if (step.command || !program.writes_one_temporary(step) || !is_16_bit(step.problem.outputs.front().operand.dtype))
    return false;
  return std::ranges::all_of(usage.readers(step.outputs.front()), [&](int number) {
    const Step& reader = program.steps[number];
    return (reader.is<Map>() || reader.is<Reduce>() || is_average_pool(reader)) &&
           (discontinuous_arguments(program, reader).empty() || is_sign_test(program, reader));
  });
}

/// The statistics (sums, and what is computed from sums alone), the centred data, and the terms that only sums read.
std::vector<bool> arrays_to_widen(const Program& program, const Usage& usage) {
  const auto sums = [&](const Step& step) { return is_row_sum(step) || is_pooled_statistic(program, usage, step); };
  std::vector<bool> is_wide(program.arrays.size());
  std::vector<bool> is_statistic(program.arrays.size());
  for (const Step& step : program.steps) {
    const bool is_test = !step.command && is_sign_test(program, step);
    if (!is_test && !can_widen(program, usage, step)) continue;
    const auto statistic = [&](const Ref& ref) -> bool { return is_statistic[ref.array]; };
    const auto statistic_or_constant = [&](const Ref& ref) { return statistic(ref) || program.is_constant(ref); };
    const int array = step.outputs.front().array;
    is_statistic[array] = sums(step) || (step.is<Map>() && std::ranges::any_of(step.inputs, statistic) &&
                                         std::ranges::all_of(step.inputs, statistic_or_constant));
    const Op op = step.problem.outputs.front().value.op();
    const bool is_centred = (op == Op::subtract || op == Op::add) && std::ranges::any_of(step.inputs, statistic);
    is_wide[array] = !is_test && (is_statistic[array] || is_centred);
  }
  std::vector<bool> is_term(program.arrays.size());
  const auto only_sums = [&](int number) {
    const Step& reader = program.steps[number];
    return sums(reader) || is_term[reader.outputs.front().array];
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
  if (std::ranges::none_of(program.steps, is_row_sum) && std::ranges::none_of(program.steps, is_average_pool)) return 0;
  const Usage usage{program};
  for (Step& step : program.steps) {
    if (is_pooled_statistic(program, usage, step)) pool_as_mean(step);
  }
  const int corrected = correct_means(program);
  const std::vector<bool> is_wide = arrays_to_widen(program, Usage{program});
  change_storage(program, is_wide, DType::f32);
  return corrected + static_cast<int>(std::ranges::count(is_wide, true));
}

}  // namespace baton

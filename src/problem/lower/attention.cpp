#include "problem/lower/attention.hpp"

#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton::lower {
namespace {

SymDims checked_batch(SymOperands operands) {
  std::optional<SymDims> batch = SymDims{};
  for (const SymOperand& operand : operands.first(3)) {
    require_floating("attention", operand.dtype);
    const bool goes_on = batch && operand.rank() >= 2;
    batch = goes_on ? broadcast_shapes(*batch, operand.shape.slice(0, operand.rank() - 2)) : std::nullopt;
  }
  if (!batch || operands[0].shape.back() != operands[1].shape.back() || rows_of(operands[1]) != rows_of(operands[2]) ||
      rows_of(operands[1]) == 0) {
    fail(
        "attention: query is {}, key is {} and value is {}, but they must be [..., m, d], [..., n, d] and [..., n, e], "
        "with n above 0",
        operands[0].shape, operands[1].shape, operands[2].shape);
  }
  return *batch;
}

SymSource add_source(SymProblem& problem, const SymOperand& operand, SymDims batch, DType dtype) {
  batch.push_back(rows_of(operand));
  batch.push_back(operand.shape.back());
  return {cast(add_input(problem, broadcast_operand(operand, batch)), dtype), batch};
}

}  // namespace

SymScalar default_attention_scale(SymInt head_size) {
  const auto scale = [](int64_t size, int64_t /*unused*/) {
    return SymScalar::word_of(1 / std::sqrt(static_cast<double>(size)));
  };
  return {SymInt::opaque("inverse_sqrt", scale, head_size, 0), DType::f64};
}

SymLowered DotProductAttention::lower(SymOperands operands) const {
  const SymDims batch = checked_batch(operands);
  const DType dtype = promote(operands[0].dtype, promote(operands[1].dtype, operands[2].dtype));
  if (size_of(dtype) == 1) fail<InvalidType>("attention: does not take {}. Cast it first", dtype);
  const DType wide = compute_type(dtype);
  Dims transposed = identity_axes(operands[1].rank());
  std::swap(transposed[transposed.size() - 2], transposed.back());

  SymLowered lowered;
  SymProblem& problem = lowered.problem;
  SymAttention core{.query = add_source(problem, operands[0], batch, dtype),
                    .key = add_source(problem, with_axes(operands[1], transposed), batch, dtype),
                    .value = add_source(problem, operands[2], batch, dtype)};

  const Expr cap = Expr::scalar(has_scale ? 1 : 0, wide);
  if (!has_scale) lowered.scalars.push_back(default_attention_scale(operands[0].shape.back()));
  core.score = Expr::result(0, wide) * Expr::scalar(!has_scale && has_cap ? 1 : 0, wide);
  if (has_cap) core.score = call(Op::tanh, {core.score / cap}) * cap;
  const Expr masked = constant_like(core.score, -std::numeric_limits<double>::infinity());
  problem.shape = core.score_shape();
  for (const SymOperand& mask : operands.subspan(3)) {
    if (is_integer(mask.dtype)) {
      fail<InvalidType>("attention: the mask is {}, but must be bool, or floating to be added. Cast it first",
                        mask.dtype);
    }
    if (!broadcast_to(mask, problem.shape))
      fail("attention: the mask is {}, but the scores are {}", mask.shape, problem.shape);
    core.score = mask.dtype == DType::boolean
                     ? select(add_broadcast_input(problem, mask, DType::boolean), core.score, masked)
                     : core.score + add_broadcast_input(problem, mask, wide);
  }
  if (is_causal) {
    const Expr is_later = call(Op::less, {Expr::index(batch.size()), Expr::index(batch.size() + 1)});
    core.score = select(is_later, masked, core.score);
  }

  problem.shape.back() = operands[2].shape.back();
  problem.kind = core;
  // The result takes the query's memory order, so that merging the heads again is a view and not a copy.
  const Dims axes = identity_axes(problem.shape.size());
  const Dims order = memory_order(problem.inputs.front());
  lowered.set_result(Expr::result(0, wide), dtype, problem.shape, order.back() == axes.back() ? order : axes, axes);
  return lowered;
}

}  // namespace baton::lower

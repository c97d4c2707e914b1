// Prefix sums and their relatives, as Hillis-Steele scans: step k combines each element with the one 2^k places back,
// so an axis of n elements takes log2(n) Maps.
#include <functional>
#include <limits>
#include <numbers>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

/// `combine` is associative, and `identity` is its neutral element.
Values prefix_scan(const Call& call, int64_t given_axis, double identity,
                   const std::function<Value(const Value&, const Value&)>& combine) {
  const Value& input = call.input(0);
  const int axis = checked_axis("scan", given_axis, input.shape);
  const SymInt length = input.shape[axis];
  const bool is_reversed = call.flag("reverse");
  Value totals = call.widen(input);
  const auto shifted = [&](int64_t distance) {
    lower::Pad op;
    (is_reversed ? op.after : op.before)[axis] = distance;
    const int64_t first = is_reversed ? distance : 0;
    return call.apply(
        "pad", op, {call.slice(totals, axis, first, first + length - distance), call.number(identity, totals.dtype)});
  };
  if (call.flag("exclusive") && length > 0) totals = shifted(1);
  for (int64_t distance = 1; distance < length; distance *= 2) totals = combine(totals, shifted(distance));
  return {call.cast(totals, input.dtype)};
}

Values cumulate(const Call& call, std::string_view function, double identity) {
  const std::vector<int64_t> axes = call.known_integers(1);
  if (axes.size() != 1) fail("axis must be one number");
  return prefix_scan(call, axes[0], identity,
                     [&](const Value& x, const Value& y) { return call.map(function, {x, y}); });
}

/// `log(exp(x) + exp(y))`. Equal arguments are a case of their own, since two infinities have no difference.
Expr log_add_exp(Exprs x) {
  const Expr general = expr::maximum(x[0], x[1]) + expr::log1p(expr::exp(-expr::abs(x[0] - x[1])));
  return select(expr::equal(x[0], x[1]), x[0] + std::numbers::ln2, general);
}

Values log_cumulative_sum_exp(const Call& call) {
  require_floating("logcumsumexp", call.input(0).dtype);
  return prefix_scan(
      call, call.integer("axis", 0), -std::numeric_limits<double>::infinity(),
      [&](const Value& x, const Value& y) { return call.formula("logaddexp", {x, y}, x.dtype, log_add_exp); });
}

constexpr auto cumulative_table = std::to_array<Operator>({
    {"CumProd", "exclusive reverse", [](const Call& c) { return cumulate(c, "multiply", 1); }},
    {"CumSum", "exclusive reverse", [](const Call& c) { return cumulate(c, "add", 0); }},
    {"LogCumSumExp", "axis", log_cumulative_sum_exp},
});

}  // namespace

std::span<const Operator> cumulative_operators() { return cumulative_table; }

}  // namespace baton::onnx

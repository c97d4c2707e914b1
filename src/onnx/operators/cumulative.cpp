// Prefix sums and their relatives, as Hillis-Steele scans of radix 8: pass k combines each element with the seven that
// lie multiples of 8^k places back. Each pass fuses into one Map, so an axis of n elements takes log8(n) of them.
#include <functional>
#include <limits>
#include <numbers>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

constexpr int64_t scan_radix = 8;
/// A free axis always gets the passes for this length, so that all shorter ones share one compilation.
constexpr int64_t least_free_scan = 512;

/// `combine` is associative, and `identity` is its neutral element.
Values prefix_scan(const Call& call, int64_t given_axis, double identity,
                   const std::function<Value(const Value&, const Value&)>& combine) {
  const Value& input = call.input(0);
  const int axis = checked_axis("scan", given_axis, input.shape);
  const SymInt length = input.shape[axis];
  const bool is_reversed = call.flag("reverse");
  Value totals = call.widen(input);
  const auto shifted = [&](const Value& value, int64_t distance) {
    lower::Pad op;
    op.before[axis] = is_reversed ? -distance : distance;
    op.after[axis] = -op.before[axis];
    return call.apply("pad", op, {value, call.number(identity, value.dtype)});
  };
  if (call.flag("exclusive")) totals = shifted(totals, 1);
  const bool is_free = !length.fixed();
  for (int64_t distance = 1; (is_free && distance < least_free_scan) || distance < length; distance *= scan_radix) {
    const Value before = totals;
    for (int64_t back = distance; back < distance * scan_radix && (is_free || back < length); back += distance)
      totals = combine(totals, shifted(before, back));
  }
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

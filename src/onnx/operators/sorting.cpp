// TopK. Its result is always sorted, which `sorted = 0` allows too.
#include "compose/compositions.hpp"
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

Values top_k(const Call& call) {
  const std::vector<SymInt> counts = call.sizes("k", 1).value_or(std::vector<SymInt>{});
  if (counts.size() != 1) fail("k must be one number");
  const Value& input = call.input(0);
  const lower::Argsort order{call.integer("axis", -1), counts[0], call.flag("largest", true)};
  if (!is_one(order.count) || !order.descending) return compose::top_k(call, input, order);
  // Argmax too takes the first of equals, and NaN as the greatest. Argmin would take it as the least.
  const Value position = call.reduce(lower::Statistic::argmax, input, Dims{order.axis}, true);
  return {call.apply("gather", lower::Unchecked{lower::GatherElements{order.axis}}, {input, position}), position};
}

constexpr auto sorting_table = std::to_array<Operator>({{"TopK", "axis k largest sorted", top_k}});

}  // namespace

std::span<const Operator> sorting_operators() { return sorting_table; }

}  // namespace baton::onnx

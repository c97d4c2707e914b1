// TopK. Its result is always sorted, which `sorted = 0` allows too.
#include "compose/compositions.hpp"
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"

namespace baton::onnx {
namespace {

Values top_k(const Call& call) {
  const std::vector<SymInt> counts = call.sizes("k", 1).value_or(std::vector<SymInt>{});
  if (counts.size() != 1) fail("k must be one number");
  return compose::top_k(call, call.input(0), {call.integer("axis", -1), counts[0], call.flag("largest", true)});
}

constexpr auto sorting_table = std::to_array<Operator>({{"TopK", "axis k largest sorted", top_k}});

}  // namespace

std::span<const Operator> sorting_operators() { return sorting_table; }

}  // namespace baton::onnx

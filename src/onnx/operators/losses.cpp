// The two classification losses, which language models use to score a text.
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

/// `log_probabilities` is [n, classes, ...] in its compute type, and the node's targets are [n, ...].
Value likelihood_loss(const Call& call, const Value& log_probabilities) {
  const SymDims& shape = log_probabilities.shape;
  const DType dtype = log_probabilities.dtype;
  require_floating("loss", dtype);
  if (shape.size() < 2) fail("the input is {}, but needs a batch axis and a class axis", shape);
  SymDims per_target = shape;
  per_target.erase(1);
  if (call.input(1).shape != per_target) fail("the targets are {}, but must be {}", call.input(1).shape, per_target);
  if (call.has_input(2) && call.input(2).shape != SymDims{shape[1]})
    fail("the weights are {}, but there are {} classes", call.input(2).shape, shape[1]);

  const auto zero_if_ignored = [&](const Value& value) {
    if (!call.has("ignore_index")) return value;
    return call.map("where",
                    {call.map("equal", {call.input(1), SymScalar{call.integer("ignore_index")}}), SymScalar{0}, value});
  };
  const Value targets = zero_if_ignored(call.input(1));
  const Value picked = call.apply("gather", lower::GatherElements{1}, {log_probabilities, call.unsqueeze(targets, 1)});
  const Value weights = call.has_input(2) ? call.gather(call.cast(call.input(2), dtype), targets, 0)
                                          : call.broadcast(call.number(1, dtype), per_target);
  const Value losses =
      zero_if_ignored(call.map("multiply", {call.map("negative", {call.select(picked, 1, 0)}), weights}));

  enum class Total : std::uint8_t { mean, sum, none };
  const auto total = static_cast<Total>(call.choice("reduction", {"mean", "sum", "none"}));
  const auto sum = [&](const Value& value) { return call.reduce(lower::Statistic::sum, value, std::nullopt, false); };
  Value result = total == Total::none ? losses : sum(losses);
  if (total == Total::mean) result = call.map("divide", {result, sum(zero_if_ignored(weights))});
  return call.cast(result, call.input(0).dtype);
}

Values cross_entropy(const Call& call) {
  const lower::Softmax op{lower::AxisList::of("log_softmax", {1}), true};
  const Value log_probabilities = call.apply("log_softmax", op, {call.widen(call.input(0))});
  return {likelihood_loss(call, log_probabilities), call.cast(log_probabilities, call.input(0).dtype)};
}

constexpr auto loss_table = std::to_array<Operator>({
    {"NegativeLogLikelihoodLoss", "ignore_index reduction=mean|sum|none",
     [](const Call& c) { return Values{likelihood_loss(c, c.widen(c.input(0)))}; }},
    {"SoftmaxCrossEntropyLoss", "ignore_index reduction=mean|sum|none", cross_entropy},
});

}  // namespace

std::span<const Operator> loss_operators() { return loss_table; }

}  // namespace baton::onnx

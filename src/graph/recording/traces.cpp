#include "graph/recording/traces.hpp"

#include <utility>

#include "runtime/size_formula.hpp"

namespace baton {
namespace {

/// `values` stand for the tensors that `list_tensors` gave for the sizes in turn.
SymDims evaluate_sizes(std::span<const Size> sizes, std::span<const Value> values) {
  SymDims evaluated;
  auto next = values.begin();
  for (const Size& size : sizes)
    evaluated.push_back(evaluate(size, [&]() -> const SymDims& { return (next++)->shape; }));
  return evaluated;
}

}  // namespace

Trace trace_of_op(const RecordedOp& op) {
  return [name = op.name, lower = op.lower, scalars = std::vector<SymScalar>(op.scalars.begin(), op.scalars.end()),
          has_out = op.out.has_value(), settings = OpSettings{op.route, op.tuning, op.precision.has_value()}](
             Builder& builder, std::span<const Value> values) {
    const Value result = builder.apply(name, lower, values.first(values.size() - (has_out ? 1 : 0)), scalars, settings);
    if (!has_out) return std::vector{result};
    builder.assign(name, values.back(), result);
    return std::vector{values.back()};
  };
}

Trace trace_of_view(std::span<const Size> sizes, ViewFromSizes view) {
  return [sizes = std::vector(sizes.begin(), sizes.end()), view = std::move(view)](Builder& builder,
                                                                                   std::span<const Value> values) {
    return std::vector{builder.view(values.front(), view(evaluate_sizes(sizes, values.subspan(1))))};
  };
}

Trace trace_of_size(const Size& size) {
  return [size](Builder& builder, std::span<const Value> values) {
    return std::vector{builder.sizes({}, DType::i64, {evaluate_sizes({&size, 1}, values)[0]})};
  };
}

Trace trace_of_constant(const Tensor& real) {
  return [snapshot = Snapshot::of(real)](Builder& builder, std::span<const Value>) {
    return std::vector{builder.constant(snapshot)};
  };
}

Trace with_real_tensors(Trace inner, std::vector<Tensor> tensors) {
  return [inner = std::move(inner), tensors = std::move(tensors)](Builder& builder, std::span<const Value> recorded) {
    std::vector<Value> values;
    values.reserve(tensors.size());
    auto next = recorded.begin();
    for (const Tensor& tensor : tensors) values.push_back(tensor.is_recorded() ? *next++ : builder.external(tensor));
    return inner(builder, values);
  };
}

}  // namespace baton

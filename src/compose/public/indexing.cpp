// The public ops that read or replace elements by their positions.
#include <algorithm>

#include "baton/array_ops.hpp"
#include "compose/compositions.hpp"
#include "compose/public/run_composite.hpp"
#include "core/text.hpp"
#include "ops/apply.hpp"
#include "problem/lower/elementwise.hpp"

namespace baton {
namespace {

using compose::composed;
using compose::Composer;
using compose::SymInts;
using compose::Values;

/// What an op writes into its first tensor: its second, or else a number.
class NewValues {
 public:
  NewValues(std::string_view op, const Argument& values, DType dtype)
      : number_(values.tensor() == nullptr ? compose::checked_element(op, values.number(), dtype) : Scalar{}) {}

  static std::optional<Tensor> tensor_of(const Argument& values) {
    return values.tensor() == nullptr ? std::nullopt : std::optional{*values.tensor()};
  }

  /// With the first input's dtype, and broadcast to `shape`. As in NumPy, they may have more axes of extent 1.
  Value in_shape(const Composer& steps, const Values& inputs, const SymDims& shape) const {
    const DType dtype = inputs[0].dtype;
    Value values = inputs[1].is_present() ? steps.cast(inputs[1], dtype) : steps.number(number_, dtype);
    while (values.rank() > shape.size() && values.shape[0] == 1) values = steps.select(values, 0, 0);
    return steps.broadcast(values, shape);
  }

 private:
  Scalar number_;
};

compose::Composite with_indices(compose::Composite op, const std::vector<Tensor>& indices) {
  const Tensor& input = op.tensors.front().value();
  if (indices.empty() || std::ssize(indices) > input.rank())
    fail("{}: there are {} index tensors for {}", op.name, indices.size(), input.shape());
  op.tensors.insert(op.tensors.end(), indices.begin(), indices.end());
  return op;
}

/// `operands` with those from `first` on, the indices, broadcast to one shape.
Values with_broadcast_indices(const Composer& steps, std::string_view op, Values operands, int first) {
  const std::vector<SymOperand> indices(operands.begin() + first, operands.end());
  const SymDims shape = lower::start_map(op, indices).problem.shape;
  for (Value& index_tensor : std::span{operands}.subspan(first)) index_tensor = steps.broadcast(index_tensor, shape);
  return operands;
}

/// Where a view's elements lie along one axis of `extent`: its offset is the first position, and its stride the step.
Viewed positions_of(const View& view, SymInt extent) { return view({{extent}, {1}}).value(); }

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& weight, const CallOptions& call) {
  if (weight.rank() != 2) fail("embedding: weight is {}, but must be [rows, features]", weight.shape());
  return apply("embedding", lower::Gather{0}, Inputs{weight, indices}, call);
}

Tensor take_along_axis(const Tensor& input, const Tensor& indices, int64_t axis, const CallOptions& call) {
  const auto take = [along = checked_axis("take_along_axis", axis, input.shape())](const Composer& steps,
                                                                                   Values operands, SymInts) {
    const auto others = [along](SymDims shape) {
      shape[along] = 1;
      return shape;
    };
    std::optional<SymDims> shape;
    if (operands[0].rank() == operands[1].rank())
      shape = broadcast_shapes(others(operands[0].shape), others(operands[1].shape));
    if (!shape) {
      fail("input is {} and the indices are {}, but they need one rank, and their other axes must broadcast",
           operands[0].shape, operands[1].shape);
    }
    for (Value& operand : operands) {
      (*shape)[along] = operand.shape[along];
      operand = steps.broadcast(operand, *shape);
    }
    return steps.apply("take_along_axis", lower::GatherElements{along}, operands);
  };
  return composed({"take_along_axis", {input, indices}}, take, call);
}

Tensor index(const Tensor& input, const std::vector<Tensor>& indices, const CallOptions& call) {
  const auto take = [](const Composer& steps, const Values& inputs, SymInts) {
    return steps.apply("index", lower::GatherSlices{}, with_broadcast_indices(steps, "index", inputs, 1));
  };
  return composed(with_indices({"index", {input}}, indices), take, call);
}

Tensor index_put(const Tensor& input, const std::vector<Tensor>& indices, const Argument& values,
                 const CallOptions& call) {
  const auto put = [source = NewValues{"index_put", values, input.dtype()}](const Composer& steps, const Values& inputs,
                                                                            SymInts) {
    Values operands = with_broadcast_indices(steps, "index_put", inputs, 2);
    SymDims shape = operands[2].shape;
    const SymDims& whole = inputs[0].shape;
    for (const SymInt extent : whole.slice(static_cast<int>(inputs.size()) - 2, whole.size())) shape.push_back(extent);
    operands[1] = source.in_shape(steps, inputs, shape);
    return steps.apply("index_put", lower::ScatterSlices{}, operands);
  };
  return composed(with_indices({"index_put", {input, NewValues::tensor_of(values)}}, indices), put, call);
}

Tensor scatter(const Tensor& input, int64_t axis, const Tensor& indices, const Argument& source, ScatterReduce reduce,
               const CallOptions& call) {
  if (source.tensor() != nullptr && source.tensor()->dtype() != input.dtype())
    fail<InvalidType>("scatter: input is {}, but source is {}. Cast it first", input.dtype(), source.tensor()->dtype());
  const bool is_mean = reduce == ScatterReduce::mean;
  const lower::ScatterElements op{axis, is_mean ? ScatterReduction::add : static_cast<ScatterReduction>(reduce)};
  const auto put = [op, is_mean, updates = NewValues{"scatter", source, input.dtype()}](const Composer& steps,
                                                                                        Values operands, SymInts) {
    const SymDims& shape = operands[2].shape;
    if (Value& given = operands[1]; given.is_present() && given.rank() > 0) {
      if (!std::ranges::equal(shape, given.shape, std::less_equal{}))
        fail("the indices are {}, which does not fit into the source, {}", shape, given.shape);
      given.shape = shape;
    }
    operands[1] = updates.in_shape(steps, operands, shape);
    const auto combine = [&](const Values& inputs) { return steps.apply("scatter", op, inputs); };
    return is_mean ? compose::scatter_mean(steps, operands, combine) : combine(operands);
  };
  return composed({"scatter", {input, NewValues::tensor_of(source), indices}}, put, call);
}

Tensor slice_scatter(const Tensor& input, const Argument& source, int64_t axis, const std::optional<Size>& start,
                     const std::optional<Size>& stop, int64_t step, const CallOptions& call) {
  const auto put = [along = checked_axis("slice_scatter", axis, input.shape()), step, has_start = start.has_value(),
                    has_stop = stop.has_value(), values = NewValues{"slice_scatter", source, input.dtype()}](
                       const Composer& steps, const Values& inputs, SymInts ends) {
    const View slice = views::slice(0, has_start ? std::optional{ends[0]} : std::nullopt,
                                    has_stop ? std::optional{ends[1]} : std::nullopt, step);
    SymDims shape = inputs[0].shape;
    const auto [positions, first] = positions_of(slice, shape[along]);
    shape[along] = positions.shape[0];
    return steps.apply("slice_scatter", lower::SliceScatter{along, first, positions.strides[0].pinned()},
                       {inputs[0], values.in_shape(steps, inputs, shape)});
  };
  return composed({"slice_scatter", {input, NewValues::tensor_of(source)}, {start.value_or(0), stop.value_or(0)}}, put,
                  call);
}

Tensor select_scatter(const Tensor& input, const Argument& source, int64_t axis, const Size& index,
                      const CallOptions& call) {
  const auto put = [along = checked_axis("select_scatter", axis, input.shape()),
                    values = NewValues{"select_scatter", source, input.dtype()}](const Composer& steps,
                                                                                 const Values& inputs, SymInts at) {
    const SymDims shape = steps.select(inputs[0], along, at[0]).shape;
    const SymInt position = positions_of(views::select(0, at[0]), inputs[0].shape[along]).offset;
    return steps.apply("select_scatter", lower::SliceScatter{along, position},
                       {inputs[0], steps.unsqueeze(values.in_shape(steps, inputs, shape), along)});
  };
  return composed({"select_scatter", {input, NewValues::tensor_of(source)}, {index}}, put, call);
}

}  // namespace baton

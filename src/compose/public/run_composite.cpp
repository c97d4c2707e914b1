#include "compose/public/run_composite.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "graph/ir/shape_values.hpp"
#include "graph/recording/graph_editor.hpp"
#include "ops/apply.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/narrow_scalars.hpp"
#include "routing/eager/eager.hpp"
#include "runtime/block.hpp"
#include "runtime/size_formula.hpp"

namespace baton::compose {
namespace {

/// An AnyOp in the form that eager calls cache.
struct KeyedOp {
  explicit KeyedOp(const AnyOp& op) : lower(op.lower) {
    const auto type = reinterpret_cast<std::uintptr_t>(op.type);
    key.append(reinterpret_cast<const char*>(&type), sizeof type);
    key.append(reinterpret_cast<const char*>(op.attributes.data()), op.attributes.size());
    if (key.size() > longest_attributes) fail<Unsupported>("an op has {} bytes of attributes", key.size());
  }

  const Lowering& lower;
  std::string key;
};

/// Launches each step at once. A Value's array is a place in `arrays_`, where the op's inputs come first.
class EagerComposer final : public Composer {
 public:
  EagerComposer(const Device& device, const CallOptions& call) : device_(device), call_(call) {}

  Value add_input(const Tensor& tensor) {
    ++input_count_;
    return keep(tensor);
  }

  Value view(const Value& base, const View& view) const override {
    const std::optional<Viewed> result = view(base);
    if (!result) return this->view(prepare("copy", lower::Convert{base.dtype, true}, {base}), view);
    return {viewed<SymInt>(base, result->layout),
            {base.ref.array, base.ref.offset + (result->offset * size_of(base.dtype))}};
  }

  Value number(const SymScalar& value, DType dtype) const override {
    return reshape(prepare("full", lower::Fill{1, dtype}, {}, {converted(value, dtype)}), {});
  }

  std::vector<Tensor> finish(std::string_view name, Values results) {
    if (call_.out)
      return {
          launch_step(name, AnyOp{lower::Convert{results[0].dtype}}, results, {}, Importance::auxiliary, call_.out)};
    std::vector<Tensor> tensors;
    for (Value& result : results) {
      if (result.ref.array < input_count_) result = prepare("copy", lower::Convert{result.dtype}, {result});
      tensors.push_back(tensor_of(result));
    }
    return tensors;
  }

  /// A graph that the caller is capturing may run at any later time, so the steps' results must stay.
  void keep_for_capture() const {
    if (!call_.stream || !Internal::state(*call_.stream).queue().is_capturing()) return;
    for (const Tensor& array : std::span{arrays_}.subspan(input_count_))
      Submission{Internal::state(*call_.stream)}.use_scratch(array.buffer());
  }

 protected:
  Value add_step(std::string_view name, const AnyOp& op, std::span<const Value> inputs,
                 std::span<const SymScalar> scalars, Importance importance) const override {
    // Without inputs, only `out` says where a step runs.
    std::optional<Tensor> out;
    if (inputs.empty()) {
      const Operand result = lower_with_numbers(op.lower, {}).result;
      out = Tensor::empty(result.shape, result.dtype, device_);
    }
    return keep(launch_step(name, op, inputs, scalars, importance, out));
  }

 private:
  Value keep(const Tensor& tensor) const {
    arrays_.push_back(tensor);
    return {symbolic(operand_of(tensor)), {static_cast<int>(arrays_.size()) - 1}};
  }

  Tensor tensor_of(const Value& value) const {
    return Internal::viewed(arrays_[value.ref.array], {pinned(value.shape), pinned(value.strides)},
                            value.ref.offset.pinned() / size_of(value.dtype));
  }

  Tensor launch_step(std::string_view name, const AnyOp& op, std::span<const Value> values,
                     std::span<const SymScalar> scalars, Importance importance,
                     const std::optional<Tensor>& out) const {
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    Inputs inputs;
    for (const Value& value : values) inputs.add(tensors.emplace_back(tensor_of(value)));
    CallOptions options = call_;
    options.out = out;
    Explanation unused;
    if (importance == Importance::auxiliary) {
      options.route.clear();
      if (has_main_step_ && options.explanation != nullptr) options.explanation = &unused;
    }
    has_main_step_ |= importance == Importance::main;
    const KeyedOp keyed{op};
    const std::vector<Scalar> numbers = pinned(scalars);
    OpCall call{name, keyed, inputs.list(), numbers};
    return place_and_run(call, options);
  }

  Device device_;
  const CallOptions& call_;
  int input_count_ = 0;
  mutable std::vector<Tensor> arrays_;
  mutable bool has_main_step_ = false;
};

/// An error of one of the steps names that step. This puts the name of the op that the caller knows before it.
Values compose_as(std::string_view name, const Composition& compose, const Composer& steps, const Values& inputs,
                  SymInts sizes) {
  const auto named = [&](const Error& error) {
    const std::string prefix = formatted("{}: ", name);
    return (std::string_view{error.what()}.starts_with(prefix) ? "" : prefix) + error.what();
  };
  try {
    return compose(steps, inputs, sizes);
  } catch (const InvalidType& error) {
    throw InvalidType{named(error)};
  } catch (const InvalidArgument& error) {
    throw InvalidArgument{named(error)};
  }
}

std::vector<Tensor> run_at_once(const Composite& op, const Composition& compose, const CallOptions& call) {
  const auto first = std::ranges::find_if(op.tensors, [](const auto& tensor) { return tensor.has_value(); });
  EagerComposer steps{first == op.tensors.end() ? op.device.value() : first->value().device(), call};
  Values inputs;
  for (const std::optional<Tensor>& tensor : op.tensors) inputs.push_back(tensor ? steps.add_input(*tensor) : Value{});
  std::vector<SymInt> sizes;
  sizes.reserve(op.sizes.size());
  for (const Size& size : op.sizes) sizes.emplace_back(size.fixed().value());
  std::vector<Tensor> results = steps.finish(op.name, compose_as(op.name, compose, steps, inputs, sizes));
  steps.keep_for_capture();
  return results;
}

/// The node's tensors are the op's own, then those that its sizes name, and then `out`.
Trace trace_of(const Composite& op, Composition compose, const CallOptions& call) {
  std::vector<bool> is_present;
  is_present.reserve(op.tensors.size());
  for (const std::optional<Tensor>& tensor : op.tensors) is_present.push_back(tensor.has_value());
  return [name = op.name, formulas = op.sizes, is_present, compose = std::move(compose), has_out = call.out.has_value(),
          settings = OpSettings{call.route, call.tuning, op.precision.has_value()}](Builder& builder,
                                                                                    std::span<const Value> values) {
    auto next = values.begin();
    Values inputs;
    for (const bool is_given : is_present) inputs.push_back(is_given ? *next++ : Value{});
    std::vector<SymInt> sizes;
    sizes.reserve(formulas.size());
    for (const Size& size : formulas)
      sizes.push_back(evaluate(size, [&]() -> const SymDims& { return (next++)->shape; }));
    Values results = compose_as(name, compose, GraphComposer{builder, settings}, inputs, sizes);
    for (Value& result : results) result = builder.as_of_now(result);
    if (!has_out) return results;
    builder.assign(name, values.back(), results.front());
    return Values{values.back()};
  };
}

}  // namespace

std::vector<Tensor> run_composite(const Composite& op, Composition compose, const CallOptions& call) {
  GraphEditor::NodeSpec node{.name = op.name, .gives_writable = call.out.has_value()};
  for (const std::optional<Tensor>& tensor : op.tensors) {
    if (tensor) node.tensors.push_back(*tensor);
  }
  for (const Size& size : op.sizes) list_tensors(size, node.tensors);
  if (call.out) {
    node.written = {static_cast<int>(node.tensors.size())};
    node.tensors.push_back(*call.out);
  }
  const auto recorded = std::ranges::find_if(node.tensors, &Tensor::is_recorded);
  if (recorded == node.tensors.end()) return run_at_once(op, compose, call);

  check_recordable(op.name, call);
  const std::shared_ptr<GraphEditor> editor = GraphEditor::of(*recorded);
  node.trace = trace_of(op, std::move(compose), call);
  return editor->add(std::move(node)).results;
}

Scalar checked_element(std::string_view op, Scalar value, DType dtype) {
  NarrowScalars::require_fit(op, value, dtype);
  if (is_integer(dtype) && value.dtype() == DType::f64) {
    const double count = std::ldexp(1.0, 8 * static_cast<int>(size_of(dtype)));
    const double least = is_unsigned(dtype) ? 0 : -count / 2;
    const double whole = std::trunc(value.real());
    if (std::isnan(whole) || whole < least || whole >= least + count)
      fail("{}: the number {} does not fit {}", op, value.real(), dtype);
  }
  return converted(value, dtype).pinned();
}

}  // namespace baton::compose

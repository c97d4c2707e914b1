#include "graph/sketch.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// What the named axes are while a graph is recorded: small, and divisible by the usual strides and head counts.
constexpr std::array<int64_t, 2> stand_in_sizes{96, 192};

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\n\r\f\v") == std::string_view::npos; }

}  // namespace

Sketch::Sketch(std::string name, const Device& device, GraphOptions options)
    : name_(std::move(name)), workshop_(std::make_shared<Workshop>(device, std::move(options))) {
  if (is_blank(name_)) fail("a graph's name can't be blank");
  if (workshop_->options.fusion_depth < 1) {
    fail("graph {}: fusion_depth is {}, but must be at least 1", in_quotes(name_), workshop_->options.fusion_depth);
  }
}

Tensor Sketch::add_value(const Preview& preview) {
  Layout shown = preview[0];
  for (int axis = 0; axis < shown.rank(); ++axis) {
    if (shown.shape[axis] != preview[1].shape[axis]) shown.shape[axis] = -1;
  }
  previews_.push_back(preview);
  executable_ = nullptr;
  const auto number = static_cast<int64_t>(previews_.size()) - 1;
  return Inside::recorded(device(), preview[0].dtype, shown,
                          std::make_shared<GraphValue>(GraphValue{weak_from_this(), number}));
}

std::vector<Tensor> Sketch::add_node(std::string_view op, std::vector<int> inputs, Trace trace) {
  const auto results_at = [&](int size) {
    Builder builder;
    std::vector<Value> values;
    for (const int input : inputs) values.push_back(builder.input(0, previews_[input][size]));
    return trace(builder, values);
  };
  const bool is_fixed =
      std::ranges::all_of(inputs, [&](int input) { return previews_[input][0] == previews_[input][1]; });
  std::vector<Value> small;
  std::vector<Value> large;
  try {
    small = results_at(0);
    large = is_fixed ? small : results_at(1);
  } catch (const InvalidType&) {
    throw;
  } catch (const InvalidArgument& error) {
    if (is_fixed) throw;
    fail("{} (named axes were tried at {} and at {})", error.what(), stand_in_sizes[0], stand_in_sizes[1]);
  }
  nodes_.push_back({.id = formatted("{}_{}", op, nodes_.size()),
                    .inputs = std::move(inputs),
                    .first_result = static_cast<int>(previews_.size()),
                    .trace = std::make_shared<Trace>(std::move(trace))});
  std::vector<Tensor> results;
  for (std::size_t i = 0; i < small.size(); ++i) results.push_back(add_value({small[i], large[i]}));
  return results;
}

int Sketch::value_of(const Tensor& tensor, std::string_view op) {
  if (tensor.is_recorded()) {
    if (Inside::value(tensor)->recorder().get() != this)
      fail("{}: a tensor belongs to another graph than {}", op, in_quotes(name_));
    return static_cast<int>(Inside::value(tensor)->node);
  }
  if (tensor.device() != device()) {
    fail("{}: a tensor is on {}, but graph {} runs on {}. Move it there, or make it a constant of the graph", op,
         tensor.device(), in_quotes(name_), device());
  }
  const Trace read = [tensor](Builder& builder, std::span<const Value>) {
    return std::vector{builder.external(tensor)};
  };
  return static_cast<int>(Inside::value(add_node("tensor", {}, read).front())->node);
}

Tensor Sketch::record(RecordedOp op) {
  if (op.out && op.out->is_recorded())
    fail("{}: out must be a real tensor. A graph's own are never overwritten", op.name);
  if (op.out && op.out->is_read_only()) fail("{}: out is read-only", op.name);
  const std::scoped_lock lock{mutex_};
  std::vector<int> inputs;
  for (const Tensor& input : op.inputs) inputs.push_back(value_of(input, op.name));
  if (op.out) inputs.push_back(value_of(*op.out, op.name));
  const Trace trace = [name = op.name, lower = std::move(op.lower), scalars = std::move(op.scalars),
                       has_out = op.out.has_value(), wishes = Wishes{op.route, op.tuning, op.precision.has_value()}](
                          Builder& builder, std::span<const Value> values) {
    const Value result = builder.apply(name, lower, values.first(values.size() - (has_out ? 1 : 0)), scalars, wishes);
    if (!has_out) return std::vector{result};
    builder.assign(name, values.back(), result);
    return std::vector{values.back()};
  };
  return add_node(op.name, std::move(inputs), trace).front();
}

Tensor Sketch::record_view(std::string_view name, const Tensor& base, View view) {
  const std::scoped_lock lock{mutex_};
  const Trace trace = [view = std::move(view)](Builder& builder, std::span<const Value> values) {
    return std::vector{builder.view(values.front(), view)};
  };
  return add_node(name, {value_of(base, name)}, trace).front();
}

void Sketch::check_new_port(const std::vector<Port>& ports, std::string_view what, const std::string& name) const {
  if (is_blank(name)) fail("graph {}: an {}'s name can't be blank", in_quotes(name_), what);
  if (std::ranges::find(ports, name, &Port::name) != ports.end()) {
    fail("graph {} already has an {} {}", in_quotes(name_), what, in_quotes(name));
  }
}

Tensor Sketch::add_input(Port port) {
  const std::scoped_lock lock{mutex_};
  check_new_port(inputs_, "input", port.name);
  Preview preview;
  for (std::size_t i = 0; i < preview.size(); ++i) {
    Dims shape;
    for (const Extent& extent : port.shape) shape.push_back(extent.size == -1 ? stand_in_sizes[i] : extent.size);
    element_count(shape);
    preview[i] = {row_major(shape), port.dtype};
  }
  inputs_.push_back(std::move(port));
  input_values_.push_back(static_cast<int>(previews_.size()));
  return add_value(preview);
}

Tensor Sketch::add_constant(const Tensor& tensor) {
  if (tensor.is_recorded()) fail("graph {}: a constant needs data, but this tensor is a graph's", in_quotes(name_));
  const Trace trace = [snapshot = Snapshot::of(tensor)](Builder& builder, std::span<const Value>) {
    return std::vector{builder.constant(snapshot)};
  };
  const std::scoped_lock lock{mutex_};
  return add_node("constant", {}, trace).front();
}

void Sketch::add_output(std::string name, const Tensor& tensor) {
  const std::scoped_lock lock{mutex_};
  check_new_port(outputs_, "output", name);
  output_values_.push_back(value_of(tensor, "output"));
  outputs_.push_back({std::move(name), tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}});
  executable_ = nullptr;
}

void Sketch::adopt(Definition definition) {
  const std::scoped_lock lock{mutex_};
  inputs_ = std::move(definition.inputs);
  outputs_ = std::move(definition.outputs);
  previews_.resize(inputs_.size() + outputs_.size());
  for (int i = 0; i < std::ssize(previews_); ++i)
    (i < std::ssize(inputs_) ? input_values_ : output_values_).push_back(i);
  nodes_.push_back({.id = std::move(definition.name),
                    .inputs = input_values_,
                    .first_result = static_cast<int>(inputs_.size()),
                    .trace = std::make_shared<Trace>(std::move(definition.trace))});
}

void Sketch::build() {
  const std::scoped_lock lock{mutex_};
  if (executable_) return;
  Trace trace = [nodes = nodes_, inputs = input_values_, outputs = output_values_, count = previews_.size()](
                    Builder& builder, std::span<const Value> given) {
    std::vector<Value> values(count);
    for (std::size_t i = 0; i < inputs.size(); ++i) values[inputs[i]] = given[i];
    for (const Node& node : nodes) {
      builder.set_name(node.id);
      std::ranges::copy((*node.trace)(builder, picked(values, node.inputs)), values.begin() + node.first_result);
    }
    return picked(values, outputs);
  };
  executable_ = std::make_shared<Executable>(Definition{name_, inputs_, outputs_, std::move(trace)}, workshop_);
}

std::shared_ptr<Executable> Sketch::executable() const {
  const std::scoped_lock lock{mutex_};
  return executable_;
}

std::shared_ptr<Executable> Sketch::built(std::string_view action) const {
  std::shared_ptr<Executable> ready = executable();
  if (!ready)
    fail("graph {} is not built. Call build() after the last edit, and before {}()", in_quotes(name_), action);
  return ready;
}

std::vector<Port> Sketch::inputs() const {
  const std::scoped_lock lock{mutex_};
  return inputs_;
}

std::vector<Port> Sketch::outputs() const {
  const std::scoped_lock lock{mutex_};
  return outputs_;
}

}  // namespace baton

#include "graph/sketch.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/text.hpp"
#include "problem/slots.hpp"
#include "runtime/size_formula.hpp"

namespace baton {
namespace {

std::atomic<std::uint64_t> graph_count{0};
std::atomic<std::uint64_t> node_total{0};

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\n\r\f\v") == std::string_view::npos; }

void check_id(const std::string& id, std::string_view op) {
  if (is_blank(id)) fail("{}: a node's id can't be blank", op);
}

/// `values` stand for the tensors that `list_tensors` gave for the sizes in turn.
SymDims evaluate_sizes(std::span<const Size> sizes, std::span<const Value> values) {
  SymDims evaluated;
  auto next = values.begin();
  for (const Size& size : sizes)
    evaluated.push_back(evaluate(size, [&]() -> const SymDims& { return (next++)->shape; }));
  return evaluated;
}

}  // namespace

Sketch::Sketch(std::string name, const Device& device, GraphOptions options)
    : name(std::move(name)),
      id(++graph_count),
      device(device),
      options(std::move(options)),
      tuning_(this->options.tuning ? *this->options.tuning : default_tuning()) {
  list_.name = this->name;
  if (is_blank(this->name)) fail("a graph's name can't be blank");
  const GraphOptions& set = this->options;
  const auto require_positive = [&](std::string_view what, auto value) {
    if (!(value > 0)) fail("graph {}: {} is {}, but must be positive", in_quotes(this->name), what, value);
  };
  require_positive("fusion_depth", set.fusion_depth);
  require_positive("steps_per_batch", set.steps_per_batch.value_or(1));
  require_positive("concurrency", set.concurrency.value_or(1));
  require_positive("memory_limit", set.memory_limit.value_or(1));
  require_positive("timeout", set.timeout ? set.timeout->count() : 1);
}

int Sketch::value_of(const Tensor& tensor, std::string_view op) const {
  if (!tensor.is_recorded() || Inside::value(tensor)->recorder().get() != this) {
    fail("{}: a tensor belongs to another graph than {}, or to none", op, in_quotes(name));
  }
  const int64_t value = Inside::value(tensor)->node - cleared_values_;
  if (value < 0 || list_.nodes[list_.makers[value]].is_removed)
    fail("{}: a tensor's node was removed from graph {}", op, in_quotes(name));
  return static_cast<int>(value);
}

int Sketch::node_of(const std::string& id, std::string_view op) const {
  check_id(id, op);
  const auto found = numbers_.find(id);
  if (found == numbers_.end())
    fail("{}: graph {} has no node {}. It was removed, or is another graph's", op, in_quotes(name), in_quotes(id));
  return found->second;
}

void Sketch::check_real(const Tensor& tensor, std::string_view op) const {
  if (tensor.device() == device) return;
  fail("{}: a tensor is on {}, but graph {} runs on {}. Move it there, or make it a constant of the graph", op,
       tensor.device(), in_quotes(name), device);
}

void Sketch::check_new_port(const std::vector<Port>& ports, std::string_view what, const std::string& port) const {
  if (is_blank(port)) fail("graph {}: an {}'s name can't be blank", in_quotes(name), what);
  if (std::ranges::find(ports, port, &Port::name) != ports.end())
    fail("graph {} already has an {} {}", in_quotes(name), what, in_quotes(port));
}

std::vector<Sketch::Preview> Sketch::infer(const Addition& addition, const std::vector<Preview>& inputs) {
  // A view can be written if its base can, unless it may need a copy.
  bool is_writable = addition.kind == NodeKind::view
                         ? inputs.front().is_writable && !addition.tensors.front().is_read_only()
                         : addition.gives_writable;
  const std::vector<SymOperand> operands = shapes_.results_of([&](Builder& builder) {
    std::vector<Value> values;
    values.reserve(inputs.size());
    for (const Preview& input : inputs)
      values.push_back(input.constant ? (*input.constant)(builder, {}).front() : builder.input(0, input.operand));
    std::vector<Value> results = addition.trace(builder, values);
    if (addition.kind == NodeKind::view) is_writable &= results.front().ref.array == values.front().ref.array;
    return results;
  });
  std::vector<Preview> results;
  results.reserve(operands.size());
  for (const SymOperand& operand : operands) results.push_back({operand, is_writable});
  return results;
}

Sketch::Added Sketch::append(std::string_view stem, RecordedNode node, const std::vector<Preview>& results) {
  const int number = static_cast<int>(list_.nodes.size());
  node.id = formatted("{}_{}", stem, ++node_total);
  node.first_result = static_cast<int>(previews_.size());
  node.result_count = static_cast<int>(results.size());
  Added added{node.id};
  for (const Preview& result : results) {
    auto value = std::make_shared<GraphValue>(GraphValue{weak_from_this(), cleared_values_ + std::ssize(previews_)});
    added.results.push_back(
        Inside::recorded(device, result.operand.dtype, shown_layout(result.operand), std::move(value)));
    previews_.push_back(result);
    list_.makers.push_back(number);
  }
  for (const int input : node.inputs) ++previews_[input].uses;
  numbers_.emplace(node.id, number);
  list_.nodes.push_back(std::move(node));
  note_edit();
  return added;
}

Sketch::Added Sketch::add(Addition addition) {
  const std::scoped_lock lock{mutex_};
  RecordedNode node{.kind = addition.kind};
  for (const std::string& dependency : addition.dependencies)
    node.dependencies.push_back(node_of(dependency, addition.name));
  std::vector<Preview> inputs;
  for (const Tensor& tensor : addition.tensors) {
    if (tensor.is_recorded()) {
      const int value = node.inputs.emplace_back(value_of(tensor, addition.name));
      inputs.push_back(previews_[value]);
      const RecordedNode& maker = list_.nodes[list_.makers[value]];
      if (addition.kind == NodeKind::graph && maker.kind == NodeKind::constant) inputs.back().constant = maker.trace;
    } else {
      check_real(tensor, addition.name);
      inputs.push_back({symbolic(operand_of(tensor)), !tensor.is_read_only()});
    }
  }
  for (const int place : addition.written) {
    if (inputs[place].is_writable && !addition.tensors[place].is_read_only()) continue;
    fail(
        "{}: it can't write to a tensor that is read-only, or is the value of a node. Use a real tensor, or the "
        "graph's scratch",
        addition.name);
  }
  const std::vector<Preview> results = infer(addition, inputs);

  node.is_tied_to_its_device = addition.is_tied_to_its_device || node.inputs.size() < addition.tensors.size();
  // The real tensors are no nodes: this one keeps them, and hands them to its trace among the values.
  if (node.inputs.size() < addition.tensors.size()) {
    addition.trace = [inner = std::move(addition.trace), tensors = addition.tensors](Builder& builder,
                                                                                     std::span<const Value> recorded) {
      std::vector<Value> values;
      values.reserve(tensors.size());
      auto next = recorded.begin();
      for (const Tensor& tensor : tensors) values.push_back(tensor.is_recorded() ? *next++ : builder.external(tensor));
      return inner(builder, values);
    };
  }
  node.trace = std::make_shared<Trace>(std::move(addition.trace));
  return append(addition.name, std::move(node), results);
}

Tensor Sketch::record(RecordedOp op) {
  Addition addition{.name = op.name, .tensors = std::move(op.inputs), .gives_writable = op.out.has_value()};
  if (op.out) {
    addition.written = {static_cast<int>(addition.tensors.size())};
    addition.tensors.push_back(*op.out);
  }
  addition.trace = [op_name = op.name, lower = std::move(op.lower),
                    scalars = std::vector<SymScalar>(op.scalars.begin(), op.scalars.end()),
                    has_out = op.out.has_value(), wishes = Wishes{op.route, op.tuning, op.precision.has_value()}](
                       Builder& builder, std::span<const Value> values) {
    const Value result =
        builder.apply(op_name, lower, values.first(values.size() - (has_out ? 1 : 0)), scalars, wishes);
    if (!has_out) return std::vector{result};
    builder.assign(op_name, values.back(), result);
    return std::vector{values.back()};
  };
  return add(std::move(addition)).results.front();
}

Tensor Sketch::record_view(std::string_view op, const Tensor& base, std::span<const Size> sizes, ViewFromSizes view) {
  Addition addition{.name = op, .kind = NodeKind::view, .tensors = {base}};
  for (const Size& size : sizes) list_tensors(size, addition.tensors);
  addition.trace = [sizes = std::vector(sizes.begin(), sizes.end()), view = std::move(view)](
                       Builder& builder, std::span<const Value> values) {
    return std::vector{builder.view(values.front(), view(evaluate_sizes(sizes, values.subspan(1))))};
  };
  return add(std::move(addition)).results.front();
}

Tensor Sketch::record_size(const Size& size) {
  Addition addition{.name = "size"};
  list_tensors(size, addition.tensors);
  addition.trace = [size](Builder& builder, std::span<const Value> values) {
    return std::vector{builder.sizes({}, DType::i64, {evaluate_sizes({&size, 1}, values)[0]})};
  };
  return add(std::move(addition)).results.front();
}

std::optional<int64_t> Sketch::fixed_value(const Size& size) {
  std::vector<Tensor> tensors;
  list_tensors(size, tensors);
  auto next = tensors.begin();
  const std::scoped_lock lock{mutex_};
  return evaluate(size, [&]() -> const SymDims& { return previews_[value_of(*next++, "size")].operand.shape; }).fixed();
}

Tensor Sketch::add_input(Port port) {
  const std::scoped_lock lock{mutex_};
  check_new_port(list_.inputs, "input", port.name);
  const Preview preview{shapes_.operand_of(port)};
  list_.inputs.push_back(std::move(port));
  list_.input_values.push_back(static_cast<int>(previews_.size()));
  return append("input", {.kind = NodeKind::input}, {preview}).results.front();
}

Tensor Sketch::add_tensor(const Tensor& real) {
  const Trace itself = [](Builder&, std::span<const Value> values) { return std::vector{values.front()}; };
  return add({.name = "tensor",
              .kind = NodeKind::tensor,
              .tensors = {real},
              .trace = itself,
              .gives_writable = !real.is_read_only()})
      .results.front();
}

void Sketch::add_output(std::string port, const Tensor& tensor) {
  if (!tensor.is_recorded()) {
    check_new_port(outputs(), "output", port);
    return add_output(std::move(port), add_tensor(tensor));
  }
  const std::scoped_lock lock{mutex_};
  check_new_port(list_.outputs, "output", port);
  ++previews_[list_.output_values.emplace_back(value_of(tensor, "output"))].uses;
  list_.outputs.push_back({std::move(port), tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}});
  note_edit();
}

void Sketch::add_dependency(const std::string& node, const std::string& dependency) {
  const std::scoped_lock lock{mutex_};
  const int earlier = node_of(dependency, "add_dependency");
  list_.nodes[node_of(node, "add_dependency")].dependencies.push_back(earlier);
  note_edit();
}

bool Sketch::remove(const std::string& id) {
  check_id(id, "remove_node");
  const std::scoped_lock lock{mutex_};
  if (!numbers_.contains(id)) return false;
  const int number = numbers_.at(id);
  RecordedNode& node = list_.nodes[number];
  for (int value = node.first_result; value < node.first_result + node.result_count; ++value) {
    if (previews_[value].uses > 0)
      fail("remove_node: the value of {} is in use by another node or an output", in_quotes(id));
  }

  // What followed it, for whatever reason, now follows by name what it followed.
  const Edges before = list_.predecessors();
  for (int later = 0; later < std::ssize(before); ++later) {
    if (later == number || list_.nodes[later].is_removed || !std::ranges::binary_search(before[later], number))
      continue;
    std::vector<int>& named = list_.nodes[later].dependencies;
    std::erase(named, number);
    std::ranges::copy_if(before[number], std::back_inserter(named), [&](int earlier) {
      return earlier != later && earlier != number && !std::ranges::binary_search(before[later], earlier);
    });
  }
  node.dependencies.clear();
  for (const int input : std::exchange(node.inputs, {})) --previews_[input].uses;
  node.trace = nullptr;
  node.kind = NodeKind::op;
  if (const auto port = std::ranges::find(list_.input_values, node.first_result);
      node.result_count > 0 && port != list_.input_values.end()) {
    list_.inputs.erase(list_.inputs.begin() + (port - list_.input_values.begin()));
    list_.input_values.erase(port);
  }
  node.is_removed = true;
  numbers_.erase(id);
  note_edit();
  return true;
}

void Sketch::clear() {
  const std::scoped_lock lock{mutex_};
  cleared_values_ += std::ssize(previews_);
  list_ = {.name = name};
  previews_.clear();
  numbers_.clear();
  note_edit();
}

void Sketch::adopt_model(std::vector<Port> inputs, std::vector<Port> outputs, Trace trace) {
  const std::scoped_lock lock{mutex_};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    list_.input_values.push_back(static_cast<int>(i));
    append("input", {.kind = NodeKind::input}, {Preview{}});
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    list_.output_values.push_back(static_cast<int>(previews_.size() + i));
  append("model",
         {.kind = NodeKind::graph, .inputs = list_.input_values, .trace = std::make_shared<Trace>(std::move(trace))},
         std::vector(outputs.size(), Preview{.uses = 1}));
  list_.inputs = std::move(inputs);
  list_.outputs = std::move(outputs);
  list_.axis_names_are_hints = true;
}

GraphNode Sketch::describe(const RecordedNode& node) const {
  GraphNode shown{node.id, node.kind};
  std::unordered_set<int> seen;
  for (const std::vector<int>& numbers : {picked(list_.makers, node.inputs), node.dependencies}) {
    for (const int number : numbers) {
      if (seen.insert(number).second) shown.dependencies.push_back(list_.nodes[number].id);
    }
  }
  return shown;
}

std::string Sketch::id_of(const Tensor& tensor) const {
  const std::scoped_lock lock{mutex_};
  return list_.nodes[list_.makers[value_of(tensor, "id_of")]].id;
}

std::optional<GraphNode> Sketch::find(const std::string& id) const {
  check_id(id, "find_node");
  const std::scoped_lock lock{mutex_};
  const auto found = numbers_.find(id);
  return found == numbers_.end() ? std::nullopt : std::optional{describe(list_.nodes[found->second])};
}

std::vector<GraphNode> Sketch::nodes() const {
  const std::scoped_lock lock{mutex_};
  std::vector<GraphNode> shown;
  for (const RecordedNode& node : list_.nodes) {
    if (!node.is_removed) shown.push_back(describe(node));
  }
  return shown;
}

int64_t Sketch::node_count() const {
  const std::scoped_lock lock{mutex_};
  return std::ssize(numbers_);
}

std::vector<Port> Sketch::inputs() const {
  const std::scoped_lock lock{mutex_};
  return list_.inputs;
}

std::vector<Port> Sketch::outputs() const {
  const std::scoped_lock lock{mutex_};
  return list_.outputs;
}

std::shared_ptr<const NodeList> Sketch::snapshot() const {
  const std::scoped_lock lock{mutex_};
  return std::make_shared<NodeList>(list_);
}

void Sketch::note_edit() {
  ++edits_;
  replace_compiled(nullptr);
}

void Sketch::replace_compiled(std::shared_ptr<CompiledGraph> compiled) {
  const std::scoped_lock lock{compiled_mutex_};
  compiled_.swap(compiled);
}

void Sketch::build() {
  std::unique_lock lock{mutex_};
  if (compiled_) return;
  const int64_t edits = edits_;
  const auto list = std::make_shared<const NodeList>(list_);
  lock.unlock();  // Planning is slow, and calls the user's logger and progress function.
  GraphOptions resolved = options;
  resolved.tuning = tuning_;
  auto compiled = std::make_shared<CompiledGraph>(list, device, resolved, log);
  lock.lock();
  if (edits == edits_ && !compiled_) replace_compiled(std::move(compiled));
}

std::shared_ptr<CompiledGraph> Sketch::compiled() const {
  const std::scoped_lock lock{compiled_mutex_};
  return compiled_;
}

std::shared_ptr<CompiledGraph> Sketch::built(std::string_view action) const {
  std::shared_ptr<CompiledGraph> ready = compiled();
  if (!ready) fail("graph {} is not built. Call build() after the last edit, and before {}()", in_quotes(name), action);
  return ready;
}

}  // namespace baton

#include "graph/recording/graph_editor.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "core/threads/thread_pool.hpp"
#include "graph/recording/built_graph.hpp"
#include "graph/recording/traces.hpp"
#include "runtime/size_formula.hpp"

namespace baton {
namespace {

std::atomic<std::uint64_t> graph_count{0};
std::atomic<std::uint64_t> node_total{0};

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\n\r\f\v") == std::string_view::npos; }

void check_id(const std::string& id, std::string_view op) {
  if (is_blank(id)) fail("{}: a node's id can't be blank", op);
}

}  // namespace

GraphEditor::GraphEditor(std::string name, const Device& device, GraphOptions options)
    : name(std::move(name)),
      id(++graph_count),
      device(device),
      options(std::move(options)),
      tuning_(this->options.tuning ? *this->options.tuning : default_tuning()) {
  graph_.name = this->name;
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
  if (const int threads = set.threads.value_or(1); threads < 1 || threads > max_threads)
    fail("graph {}: threads is {}, but must be from 1 to {}", in_quotes(this->name), threads, max_threads);
}

std::shared_ptr<GraphEditor> GraphEditor::of(const Tensor& recorded) {
  return std::static_pointer_cast<GraphEditor>(Internal::value(recorded)->recorder());
}

int GraphEditor::value_of(const Tensor& tensor, std::string_view op) const {
  if (!tensor.is_recorded() || Internal::value(tensor)->recorder().get() != this) {
    fail("{}: a tensor belongs to another graph than {}, or to none", op, in_quotes(name));
  }
  const int64_t value = Internal::value(tensor)->node - cleared_values_;
  if (value < 0 || graph_.nodes[graph_.producers[value]].is_removed)
    fail("{}: a tensor's node was removed from graph {}", op, in_quotes(name));
  return static_cast<int>(value);
}

int GraphEditor::node_of(const std::string& id, std::string_view op) const {
  check_id(id, op);
  const auto found = numbers_.find(id);
  if (found == numbers_.end())
    fail("{}: graph {} has no node {}. It was removed, or is another graph's", op, in_quotes(name), in_quotes(id));
  return found->second;
}

WriteListener GraphEditor::listener_of(const Tensor& tensor, std::string_view op) const {
  if (!tensor.is_recorded()) return write_listener_of(tensor.buffer());
  return graph_.nodes[graph_.producers[value_of(tensor, op)]].result_listener;
}

void GraphEditor::check_real(const Tensor& tensor, std::string_view op) const {
  if (tensor.device() == device) return;
  fail("{}: a tensor is on {}, but graph {} runs on {}. Move it there, or make it a constant of the graph", op,
       tensor.device(), in_quotes(name), device);
}

void GraphEditor::check_new_port(const std::vector<Port>& ports, std::string_view what, const std::string& port) const {
  if (is_blank(port)) fail("graph {}: an {}'s name can't be blank", in_quotes(name), what);
  if (std::ranges::find(ports, port, &Port::name) != ports.end())
    fail("graph {} already has an {} {}", in_quotes(name), what, in_quotes(port));
}

std::vector<GraphEditor::ValueInfo> GraphEditor::infer(const NodeSpec& spec, const std::vector<ValueInfo>& inputs) {
  // A view can be written if its base can, unless it may need a copy.
  bool is_writable = spec.kind == NodeKind::view ? inputs.front().is_writable && !spec.tensors.front().is_read_only()
                                                 : spec.gives_writable;
  const std::vector<SymOperand> operands = shapes_.results_of([&](Builder& builder) {
    std::vector<Value> values;
    values.reserve(inputs.size());
    for (const ValueInfo& input : inputs)
      values.push_back(input.constant ? (*input.constant)(builder, {}).front() : builder.input(0, input.operand));
    std::vector<Value> results = spec.trace(builder, values);
    if (spec.kind == NodeKind::view) is_writable &= results.front().ref.array == values.front().ref.array;
    return results;
  });
  std::vector<ValueInfo> results;
  results.reserve(operands.size());
  for (const SymOperand& operand : operands) results.push_back({operand, is_writable});
  return results;
}

GraphEditor::Added GraphEditor::append(std::string_view stem, RecordedNode node,
                                       const std::vector<ValueInfo>& results) {
  const int number = static_cast<int>(graph_.nodes.size());
  node.id = formatted("{}_{}", stem, ++node_total);
  node.first_result = static_cast<int>(values_.size());
  node.result_count = static_cast<int>(results.size());
  Added added{node.id};
  for (const ValueInfo& result : results) {
    auto value = std::make_shared<GraphValue>(GraphValue{weak_from_this(), cleared_values_ + std::ssize(values_)});
    added.results.push_back(
        Internal::recorded(device, result.operand.dtype, shown_layout(result.operand), std::move(value)));
    values_.push_back(result);
    graph_.producers.push_back(number);
  }
  for (const int input : node.inputs) ++values_[input].uses;
  numbers_.emplace(node.id, number);
  graph_.write_listeners.insert(node.write_listeners.begin(), node.write_listeners.end());
  graph_.nodes.push_back(std::move(node));
  note_edit();
  return added;
}

GraphEditor::Added GraphEditor::add(NodeSpec spec) {
  const std::scoped_lock lock{mutex_};
  RecordedNode node{.kind = spec.kind};
  for (const std::string& dependency : spec.dependencies) node.dependencies.push_back(node_of(dependency, spec.name));
  std::vector<ValueInfo> inputs;
  for (const Tensor& tensor : spec.tensors) {
    if (tensor.is_recorded()) {
      const int value = node.inputs.emplace_back(value_of(tensor, spec.name));
      inputs.push_back(values_[value]);
      const RecordedNode& producer = graph_.nodes[graph_.producers[value]];
      if (spec.kind == NodeKind::graph && producer.kind == NodeKind::constant) inputs.back().constant = producer.trace;
    } else {
      check_real(tensor, spec.name);
      inputs.push_back({symbolic(operand_of(tensor)), !tensor.is_read_only()});
    }
  }
  for (const int place : spec.written) {
    if (inputs[place].is_writable && !spec.tensors[place].is_read_only()) continue;
    fail(
        "{}: it can't write to a tensor that is read-only, or is the value of a node. Use a real tensor, or the "
        "graph's scratch",
        spec.name);
  }
  const std::vector<ValueInfo> results = infer(spec, inputs);

  node.write_listeners = std::move(spec.write_listeners);
  for (const int place : spec.written) node.write_listeners.insert(listener_of(spec.tensors[place], spec.name));
  node.write_listeners.erase(nullptr);
  // A writable result is a view of the op's `out`, or else of the first tensor. Scratch has neither.
  if (!results.empty() && results.front().is_writable && !spec.tensors.empty())
    node.result_listener = listener_of(spec.tensors[spec.written.empty() ? 0 : spec.written.front()], spec.name);

  node.is_tied_to_its_device = spec.is_tied_to_its_device || node.inputs.size() < spec.tensors.size();
  if (node.inputs.size() < spec.tensors.size()) spec.trace = with_real_tensors(std::move(spec.trace), spec.tensors);
  node.trace = std::make_shared<Trace>(std::move(spec.trace));
  return append(spec.name, std::move(node), results);
}

Tensor GraphEditor::record(RecordedOp op) {
  NodeSpec spec{.name = op.name, .tensors = std::move(op.inputs), .gives_writable = op.out.has_value()};
  if (op.out) {
    spec.written = {static_cast<int>(spec.tensors.size())};
    spec.tensors.push_back(*op.out);
  }
  spec.trace = trace_of_op(op);
  return add(std::move(spec)).results.front();
}

Tensor GraphEditor::record_view(std::string_view op, const Tensor& base, std::span<const Size> sizes,
                                ViewFromSizes view) {
  NodeSpec spec{.name = op, .kind = NodeKind::view, .tensors = {base}};
  for (const Size& size : sizes) list_tensors(size, spec.tensors);
  spec.trace = trace_of_view(sizes, std::move(view));
  return add(std::move(spec)).results.front();
}

Tensor GraphEditor::record_size(const Size& size) {
  NodeSpec spec{.name = "size"};
  list_tensors(size, spec.tensors);
  spec.trace = trace_of_size(size);
  return add(std::move(spec)).results.front();
}

std::optional<int64_t> GraphEditor::fixed_value(const Size& size) {
  std::vector<Tensor> tensors;
  list_tensors(size, tensors);
  auto next = tensors.begin();
  const std::scoped_lock lock{mutex_};
  return evaluate(size, [&]() -> const SymDims& { return values_[value_of(*next++, "size")].operand.shape; }).fixed();
}

Tensor GraphEditor::add_input(Port port) {
  const std::scoped_lock lock{mutex_};
  check_new_port(graph_.inputs, "input", port.name);
  const ValueInfo info{shapes_.operand_of(port)};
  graph_.inputs.push_back(std::move(port));
  graph_.input_values.push_back(static_cast<int>(values_.size()));
  return append("input", {.kind = NodeKind::input}, {info}).results.front();
}

Tensor GraphEditor::add_constant(const Tensor& real) {
  return add({.name = "constant", .kind = NodeKind::constant, .trace = trace_of_constant(real)}).results.front();
}

Tensor GraphEditor::add_tensor(const Tensor& real) {
  const Trace itself = [](Builder&, std::span<const Value> values) { return std::vector{values.front()}; };
  return add({.name = "tensor",
              .kind = NodeKind::tensor,
              .tensors = {real},
              .trace = itself,
              .gives_writable = !real.is_read_only()})
      .results.front();
}

void GraphEditor::add_output(std::string port, const Tensor& tensor) {
  if (!tensor.is_recorded()) {
    check_new_port(outputs(), "output", port);
    return add_output(std::move(port), add_tensor(tensor));
  }
  const std::scoped_lock lock{mutex_};
  check_new_port(graph_.outputs, "output", port);
  ++values_[graph_.output_values.emplace_back(value_of(tensor, "output"))].uses;
  graph_.outputs.push_back({std::move(port), tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}});
  note_edit();
}

void GraphEditor::add_dependency(const std::string& node, const std::string& dependency) {
  const std::scoped_lock lock{mutex_};
  const int earlier = node_of(dependency, "add_dependency");
  graph_.nodes[node_of(node, "add_dependency")].dependencies.push_back(earlier);
  note_edit();
}

bool GraphEditor::remove(const std::string& id) {
  check_id(id, "remove_node");
  const std::scoped_lock lock{mutex_};
  if (!numbers_.contains(id)) return false;
  const int number = numbers_.at(id);
  const RecordedNode& node = graph_.nodes[number];
  for (int value = node.first_result; value < node.first_result + node.result_count; ++value) {
    if (values_[value].uses > 0)
      fail("remove_node: the value of {} is in use by another node or an output", in_quotes(id));
  }

  const std::vector<int> inputs = node.inputs;
  graph_.remove(number);
  for (const int input : inputs) --values_[input].uses;
  numbers_.erase(id);
  note_edit();
  return true;
}

void GraphEditor::clear() {
  const std::scoped_lock lock{mutex_};
  cleared_values_ += std::ssize(values_);
  graph_ = {.name = name};
  metadata_.clear();
  values_.clear();
  numbers_.clear();
  note_edit();
}

void GraphEditor::adopt_model(std::vector<Port> inputs, std::vector<Port> outputs, Trace trace,
                              std::shared_ptr<const Routine> routine, std::map<std::string, std::string> metadata) {
  const std::scoped_lock lock{mutex_};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    graph_.input_values.push_back(static_cast<int>(i));
    append("input", {.kind = NodeKind::input}, {ValueInfo{}});
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) graph_.output_values.push_back(static_cast<int>(values_.size() + i));
  append("model",
         {.kind = NodeKind::graph, .inputs = graph_.input_values, .trace = std::make_shared<Trace>(std::move(trace))},
         std::vector(outputs.size(), ValueInfo{.uses = 1}));
  graph_.inputs = std::move(inputs);
  graph_.outputs = std::move(outputs);
  graph_.axis_names_are_hints = true;
  graph_.routine = std::move(routine);
  metadata_ = std::move(metadata);
}

std::string GraphEditor::id_of(const Tensor& tensor) const {
  const std::scoped_lock lock{mutex_};
  return graph_.nodes[graph_.producers[value_of(tensor, "id_of")]].id;
}

std::optional<GraphNode> GraphEditor::find(const std::string& id) const {
  check_id(id, "find_node");
  const std::scoped_lock lock{mutex_};
  const auto found = numbers_.find(id);
  return found == numbers_.end() ? std::nullopt : std::optional{graph_.describe(graph_.nodes[found->second])};
}

std::vector<GraphNode> GraphEditor::nodes() const {
  const std::scoped_lock lock{mutex_};
  std::vector<GraphNode> shown;
  for (const RecordedNode& node : graph_.nodes) {
    if (!node.is_removed) shown.push_back(graph_.describe(node));
  }
  return shown;
}

int64_t GraphEditor::node_count() const {
  const std::scoped_lock lock{mutex_};
  return std::ssize(numbers_);
}

std::vector<Port> GraphEditor::inputs() const {
  const std::scoped_lock lock{mutex_};
  return graph_.inputs;
}

std::vector<Port> GraphEditor::outputs() const {
  const std::scoped_lock lock{mutex_};
  return graph_.outputs;
}

std::map<std::string, std::string> GraphEditor::metadata() const {
  const std::scoped_lock lock{mutex_};
  return metadata_;
}

bool GraphEditor::is_writable(const Tensor& tensor) const {
  const std::scoped_lock lock{mutex_};
  return values_[value_of(tensor, "is_writable")].is_writable && !tensor.is_read_only();
}

std::shared_ptr<const RecordedGraph> GraphEditor::snapshot() const {
  const std::scoped_lock lock{mutex_};
  return std::make_shared<RecordedGraph>(graph_);
}

void GraphEditor::note_edit() {
  ++edits_;
  graph_.routine = nullptr;
  replace_compiled(nullptr);
}

void GraphEditor::replace_compiled(std::shared_ptr<BuiltGraph> compiled) {
  const std::scoped_lock lock{compiled_mutex_};
  compiled_.swap(compiled);
}

void GraphEditor::build() {
  std::unique_lock lock{mutex_};
  if (compiled_) return;
  const int64_t edits = edits_;
  const auto list = std::make_shared<const RecordedGraph>(graph_);
  lock.unlock();  // Planning is slow, and calls the user's logger and progress function.
  GraphOptions resolved = options;
  resolved.tuning = tuning_;
  if (options.threads && Internal::state(device).is_host()) resolved.concurrency = options.concurrency.value_or(1);
  auto compiled = std::make_shared<BuiltGraph>(list, device, std::move(resolved), log);
  lock.lock();
  if (edits == edits_ && !compiled_) replace_compiled(std::move(compiled));
}

std::shared_ptr<BuiltGraph> GraphEditor::built_graph() const {
  const std::scoped_lock lock{compiled_mutex_};
  return compiled_;
}

std::shared_ptr<BuiltGraph> GraphEditor::require_built(std::string_view action) const {
  std::shared_ptr<BuiltGraph> ready = built_graph();
  if (!ready) fail("graph {} is not built. Call build() after the last edit, and before {}()", in_quotes(name), action);
  return ready;
}

std::shared_ptr<Executable> GraphEditor::compiled() const {
  const std::shared_ptr<BuiltGraph> ready = built_graph();
  return ready ? ready->whole() : nullptr;
}

std::shared_ptr<Executable> GraphEditor::built(std::string_view action) const { return require_built(action)->whole(); }

std::shared_ptr<Executable> GraphEditor::built_for(std::string_view action,
                                                   const std::vector<std::string>& outputs) const {
  return require_built(action)->for_outputs(outputs);
}

GraphStatistics GraphEditor::statistics() const {
  GraphStatistics statistics = log->read();
  if (const std::shared_ptr<BuiltGraph> ready = built_graph()) ready->add_statistics(statistics);
  return statistics;
}

}  // namespace baton

#include "graph/sketch.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

std::atomic<std::uint64_t> graph_count{0};
std::atomic<std::uint64_t> node_total{0};

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\n\r\f\v") == std::string_view::npos; }

void check_id(const std::string& id, std::string_view op) {
  if (is_blank(id)) fail("{}: a node's id can't be blank", op);
}

}  // namespace

Sketch::Sketch(std::string name, const Device& device, GraphOptions options)
    : name(std::move(name)), id(++graph_count), workshop(std::make_shared<Workshop>(device, std::move(options))) {
  if (is_blank(this->name)) fail("a graph's name can't be blank");
  const GraphOptions& set = workshop->options;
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
  if (tensor.device() == device()) return;
  fail("{}: a tensor is on {}, but graph {} runs on {}. Move it there, or make it a constant of the graph", op,
       tensor.device(), in_quotes(name), device());
}

void Sketch::check_new_port(const std::vector<Port>& ports, std::string_view what, const std::string& port) const {
  if (is_blank(port)) fail("graph {}: an {}'s name can't be blank", in_quotes(name), what);
  if (std::ranges::find(ports, port, &Port::name) != ports.end())
    fail("graph {} already has an {} {}", in_quotes(name), what, in_quotes(port));
}

std::vector<Sketch::Preview> Sketch::try_out(const Trace& trace, const std::vector<Preview>& inputs) {
  const auto results_at = [&](int size) {
    Builder builder;
    std::vector<Value> values;
    values.reserve(inputs.size());
    for (const Preview& input : inputs)
      values.push_back(input.constant ? (*input.constant)(builder, {}).front() : builder.input(0, input.at(size)));
    return trace(builder, values);
  };
  std::vector<Preview> results;
  if (std::ranges::all_of(inputs, &Preview::is_fixed)) {
    for (const Value& result : results_at(0)) results.push_back({{result}});
    return results;
  }
  std::vector<int> suitable;
  std::string first_failure;
  for (const int size : list_.stand_ins) {
    try {
      const std::vector<Value> values = results_at(size);
      results.resize(values.size(), {std::vector<Operand>(stand_in_sizes.size())});
      for (std::size_t i = 0; i < values.size(); ++i) results[i].operands[size] = values[i];
      suitable.push_back(size);
    } catch (const InvalidType&) {
      throw;
    } catch (const InvalidArgument& error) {
      if (first_failure.empty()) first_failure = error.what();
    }
  }
  if (suitable.size() < 2) {
    std::vector<int64_t> sizes{stand_in_sizes.begin(), stand_in_sizes.end()};
    fail("{} (named axes were tried at {}, and two of those must suit)", first_failure,
         joined(picked(sizes, list_.stand_ins)));
  }
  list_.stand_ins = std::move(suitable);
  return results;
}

Sketch::Added Sketch::append(std::string_view stem, RecordedNode node, const std::vector<Preview>& results) {
  const int number = static_cast<int>(list_.nodes.size());
  node.id = formatted("{}_{}", stem, ++node_total);
  node.first_result = static_cast<int>(previews_.size());
  node.result_count = static_cast<int>(results.size());
  Added added{node.id};
  for (const Preview& result : results) {
    Operand shown = result.at(list_.stand_ins.front());
    for (const int size : list_.stand_ins) {
      const Operand& other = result.at(size);
      for (int axis = 0; axis < shown.rank(); ++axis) {
        if (other.rank() != shown.rank() || other.shape[axis] != shown.shape[axis]) shown.shape[axis] = -1;
      }
    }
    auto value = std::make_shared<GraphValue>(GraphValue{weak_from_this(), cleared_values_ + std::ssize(previews_)});
    added.results.push_back(Inside::recorded(device(), shown.dtype, shown, std::move(value)));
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
      inputs.push_back({{operand_of(tensor)}, !tensor.is_read_only()});
    }
  }
  for (const int place : addition.written) {
    if (inputs[place].is_writable && !addition.tensors[place].is_read_only()) continue;
    fail(
        "{}: it can't write to a tensor that is read-only, or is the value of a node. Use a real tensor, or the "
        "graph's scratch",
        addition.name);
  }
  std::vector<Preview> results = try_out(addition.trace, inputs);
  for (Preview& result : results) result.is_writable = addition.gives_writable;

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
  addition.trace = [op_name = op.name, lower = std::move(op.lower), scalars = std::move(op.scalars),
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

Tensor Sketch::record_view(std::string_view op, const Tensor& base, View view) {
  std::unique_lock lock{mutex_};
  const Preview& preview = previews_[value_of(base, op)];
  const bool is_writable =
      preview.is_writable && !base.is_read_only() && view(preview.at(list_.stand_ins.front())).has_value();
  lock.unlock();
  const Trace trace = [view = std::move(view)](Builder& builder, std::span<const Value> values) {
    return std::vector{builder.view(values.front(), view)};
  };
  return add({.name = op, .kind = NodeKind::view, .tensors = {base}, .trace = trace, .gives_writable = is_writable})
      .results.front();
}

Tensor Sketch::add_input(Port port) {
  const std::scoped_lock lock{mutex_};
  check_new_port(list_.inputs, "input", port.name);
  Preview preview{std::vector<Operand>(stand_in_sizes.size())};
  std::ranges::transform(stand_in_sizes, preview.operands.begin(), std::bind_front(stand_in_for, port));
  if (preview.operands[0] == preview.operands[1]) preview.operands.resize(1);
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
  list_ = {};
  previews_.clear();
  numbers_.clear();
  note_edit();
}

void Sketch::adopt(Definition definition) {
  const std::scoped_lock lock{mutex_};
  for (std::size_t i = 0; i < definition.inputs.size(); ++i) {
    list_.input_values.push_back(static_cast<int>(i));
    append("input", {.kind = NodeKind::input}, {Preview{}});
  }
  for (std::size_t i = 0; i < definition.outputs.size(); ++i)
    list_.output_values.push_back(static_cast<int>(previews_.size() + i));
  append("model",
         {.kind = NodeKind::graph,
          .inputs = list_.input_values,
          .trace = std::make_shared<Trace>(std::move(definition.trace))},
         std::vector(definition.outputs.size(), Preview{.uses = 1}));
  list_.inputs = std::move(definition.inputs);
  list_.outputs = std::move(definition.outputs);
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

Definition Sketch::definition_of(const std::shared_ptr<const NodeList>& list) const {
  std::vector<int> order;
  try {
    order = list->execution_order();
  } catch (const InvalidArgument& error) {
    fail("graph {}: {}", in_quotes(name), error.what());
  }
  Definition definition{name, list->inputs, list->outputs};
  for (const int node : order) {
    if (!list->nodes[node].is_removed) definition.order.push_back(list->nodes[node].id);
  }
  definition.trace = [list, order = std::move(order)](Builder& builder, std::span<const Value> given) {
    return list->trace(builder, given, order);
  };
  return definition;
}

void Sketch::note_edit() {
  ++edits_;
  replace_executable(nullptr);
}

void Sketch::replace_executable(std::shared_ptr<Executable> executable) {
  const std::scoped_lock lock{executable_mutex_};
  executable_.swap(executable);
}

void Sketch::build() {
  std::unique_lock lock{mutex_};
  if (executable_) return;
  const int64_t edits = edits_;
  const auto list = std::make_shared<const NodeList>(list_);
  lock.unlock();  // Planning is slow, and calls the user's logger and progress function.
  auto executable = std::make_shared<Executable>(definition_of(list), workshop);
  lock.lock();
  if (edits == edits_ && !executable_) replace_executable(std::move(executable));
}

std::shared_ptr<Executable> Sketch::executable() const {
  const std::scoped_lock lock{executable_mutex_};
  return executable_;
}

std::shared_ptr<Executable> Sketch::built(std::string_view action) const {
  std::shared_ptr<Executable> ready = executable();
  if (!ready) fail("graph {} is not built. Call build() after the last edit, and before {}()", in_quotes(name), action);
  return ready;
}

}  // namespace baton

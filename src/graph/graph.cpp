#include "baton/graph.hpp"

#include "core/clock.hpp"
#include "graph/recording/graph_editor.hpp"
#include "graph/reports/analysis.hpp"
#include "graph/state/state_data.hpp"

namespace baton {
namespace {

std::shared_ptr<Executable> executable_for(const GraphEditor& editor, std::string_view action,
                                           const RunOptions& options, StateData* state) {
  if (!options.outputs) return editor.built(action);
  return editor.built_for(action, state == nullptr ? *options.outputs : state->with_linked_outputs(*options.outputs));
}

}  // namespace

Graph::Graph(std::string name, const Device& device, GraphOptions options)
    : editor_(std::make_shared<GraphEditor>(std::move(name), device, std::move(options))) {}

Tensor Graph::input(std::string name, std::vector<Extent> shape, DType dtype) {
  return editor_->add_input({std::move(name), dtype, std::move(shape)});
}

void Graph::output(std::string name, const Tensor& tensor) { editor_->add_output(std::move(name), tensor); }

void Graph::add_dependency(const std::string& node, const std::string& dependency) {
  editor_->add_dependency(node, dependency);
}

std::string Graph::id_of(const Tensor& tensor) const { return editor_->id_of(tensor); }

std::optional<GraphNode> Graph::find_node(const std::string& id) const { return editor_->find(id); }

bool Graph::remove_node(const std::string& id) { return editor_->remove(id); }

void Graph::clear() { editor_->clear(); }

std::vector<GraphNode> Graph::nodes() const { return editor_->nodes(); }

int64_t Graph::node_count() const { return editor_->node_count(); }

GraphAnalysis Graph::analyze() const { return baton::analyze(*editor_->snapshot(), options(), device()); }

int64_t Graph::estimated_memory_footprint() const {
  const std::shared_ptr<Executable> compiled = editor_->compiled();
  const std::optional<int64_t> held = compiled ? compiled->memory_footprint() : std::nullopt;
  return held ? *held : estimate_footprint(*editor_->snapshot(), options(), device());
}

std::string Graph::to_dot() const { return draw(*editor_->snapshot()); }

void Graph::build() { editor_->build(); }

bool Graph::is_built() const { return editor_->compiled() != nullptr; }

bool Graph::is_optimized() const {
  const std::shared_ptr<Executable> compiled = editor_->compiled();
  return compiled && compiled->has_compiled() && options().passes != Passes::none();
}

NodeIds Graph::execution_order() const {
  const std::shared_ptr<Executable> compiled = editor_->built("execution_order");
  NodeIds ids;
  for (const int number : compiled->order()) {
    const RecordedNode& node = compiled->graph().nodes[number];
    if (!node.is_removed) ids.push_back(node.id);
  }
  return ids;
}

Tensors Graph::run(const Tensors& inputs, const RunOptions& options) const {
  const std::shared_ptr<Executable> compiled =
      executable_for(*editor_, "run", options, options.state ? options.state->data_.get() : nullptr);
  compiled->graph().note_writes();
  if (!options.state) return compiled->run(inputs, options, {}, std::nullopt);
  options.state->data_->wait_for_tasks();
  return options.state->data_->advance(id(), *compiled, inputs, options, std::nullopt);
}

Task Graph::run_async(const Tensors& inputs, const RunOptions& options, std::optional<CancelToken> cancel) const {
  const std::shared_ptr<Executable> compiled =
      executable_for(*editor_, "run_async", options, options.state ? options.state->data_.get() : nullptr);
  if (!options.state) compiled->graph().match(inputs);
  compiled->graph().note_writes();
  const auto checks = std::make_shared<IndexChecks>();
  auto start = [compiled, inputs, options, cancel, checks, graph_id = id()](TaskResult& result) {
    Stopwatch watch;
    try {
      if (options.state) {
        // The state only moves on once the run has succeeded, so this waits for it.
        const double begin = now_seconds();
        result.outputs = options.state->data_->advance(graph_id, *compiled, inputs, options, cancel);
        result.microseconds = (now_seconds() - begin) * 1e6;
        return watch;
      }
      result.outputs = compiled->enqueue(inputs, options, cancel, watch, *checks);
    } catch (const RunCancelled&) {
      result.cancelled = true;
      return Stopwatch{};
    }
    result.captured = !watch.stop;
    return watch;
  };
  auto finish = [compiled, checks](TaskResult& /*result*/) {
    try {
      checks->check();
    } catch (const InvalidArgument&) {
      compiled->log().note_failure();
      throw;
    }
  };
  const auto task = std::make_shared<TaskState>(std::move(start), std::move(finish), std::move(cancel));
  if (options.state && options.stream) options.state->data_->wait_for_tasks();
  if (!options.stream) {
    editor_->submit_queue.submit(task);
    if (options.state) options.state->data_->note_task(task);
  } else if (const std::exception_ptr error = task->start()) {
    std::rethrow_exception(error);
  }
  return task->handle();
}

GraphExplanation Graph::explain(const Tensors& inputs, const std::optional<State>& state) const {
  const std::shared_ptr<Executable> compiled = editor_->built("explain");
  if (!state) return compiled->explain(inputs, {});
  GraphExplanation explanation;
  state->data_->inspect(id(), compiled->graph(), inputs, [&](const Tensors& all, const StateLinks& links) {
    explanation = compiled->explain(all, links);
  });
  return explanation;
}

GraphProfile Graph::profile(const Tensors& inputs, const std::optional<State>& state) const {
  const std::shared_ptr<Executable> compiled = editor_->built("profile");
  compiled->graph().note_writes();
  if (!state) return compiled->profile(inputs, {});
  GraphProfile profile;
  state->data_->inspect(id(), compiled->graph(), inputs,
                        [&](const Tensors& all, const StateLinks& links) { profile = compiled->profile(all, links); });
  return profile;
}

State Graph::state(const std::map<std::string, std::string>& links) const {
  return State{std::make_shared<StateData>(*this, links)};
}

GraphStatistics Graph::statistics() const { return editor_->statistics(); }

const std::string& Graph::name() const { return editor_->name; }

std::uint64_t Graph::id() const { return editor_->id; }

std::chrono::system_clock::time_point Graph::created_at() const { return editor_->created_at; }

const GraphOptions& Graph::options() const { return editor_->options; }

const Device& Graph::device() const { return editor_->device; }

std::vector<Port> Graph::inputs() const { return editor_->inputs(); }

std::vector<Port> Graph::outputs() const { return editor_->outputs(); }

std::map<std::string, std::string> Graph::metadata() const { return editor_->metadata(); }

}  // namespace baton

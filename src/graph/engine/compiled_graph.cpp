// The course of a run: it leases a context, launches the plan, waits, and undoes what a failure leaves behind.
#include "graph/engine/compiled_graph.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/clock.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "graph/engine/journal.hpp"
#include "problem/lower/indexing.hpp"
#include "routing/eager/eager.hpp"
#include "runtime/profiler_range.hpp"

namespace baton {
namespace {

/// Cleans up after a run if an exception leaves the scope.
template <class CleanUp>
class OnFailure {
 public:
  explicit OnFailure(CleanUp clean_up) : clean_up_(std::move(clean_up)) {}
  OnFailure(const OnFailure&) = delete;
  OnFailure& operator=(const OnFailure&) = delete;
  ~OnFailure() {
    try {
      if (std::uncaught_exceptions() > exceptions_) clean_up_();
    } catch (const Error& error) {
      log_message(LogLevel::warning, "a failed run's stream failed too: {}", error.what());
    }
  }

 private:
  CleanUp clean_up_;
  int exceptions_ = std::uncaught_exceptions();
};

void wait_at_most(const Event& event, std::chrono::duration<double> limit) {
  for (const double end = now_seconds() + limit.count(); !event.is_done(); std::this_thread::yield()) {
    if (now_seconds() > end) fail<TimedOut>("a run took longer than its time-out of {}", format_seconds(limit.count()));
  }
}

}  // namespace

void IndexChecks::check() const {
  // An index that follows from a wrong assumption means nothing.
  for (const Result& result : results) {
    if (result.is_assumption && *result.worst_index.data<const int64_t>() != 0) throw WrongAssumption{};
  }
  for (const auto& [node, extent, worst, is_assumption] : results) {
    const int64_t index = *worst.data<const int64_t>();
    if (index < -extent || index >= extent) lower::check_index("node " + in_quotes(node), index, extent);
  }
}

CompiledGraph::CompiledGraph(std::shared_ptr<const RecordedGraph> graph, const Device& device,
                             const GraphOptions& options, std::shared_ptr<RunLog> log, const SharedMemory& shared)
    : graph_(std::move(graph)),
      order_(graph_->execution_order()),
      is_tied_to_its_device_(graph_->is_tied_to_its_device()),
      log_(std::move(log)),
      planner_(std::make_shared<Planner>(graph_, order_, device, options, shared.weights)),
      contexts_(shared.contexts ? shared.contexts : std::make_shared<ContextPool>(device)) {
  InputLayouts layouts;
  for (const Port& port : graph_->inputs) {
    layouts.operands.push_back(port.is_optional ? std::nullopt : fixed_operand(port));
    if (!port.is_optional && !layouts.operands.back()) return;
  }
  entry_for(layouts, {}, nullptr, true);
}

StreamState& CompiledGraph::stream_of(const Run& run) const { return stream_on(device(), run.stream, "run"); }

/// Gives the context an arena, orders the stream after all work on the run's memory, and calls `launch`.
void CompiledGraph::submit(Run& run, ContextPool::Lease& context, const Launch& launch) {
  const GraphVariant& variant = run.plan->variant();
  // Even an arena that holds nothing orders the context's runs, and keeps their plans alive.
  const int64_t arena_bytes = std::max<int64_t>(run.plan->arena_bytes(), 1);
  context.reserve(arena_bytes, variant.has_free_sizes(), room_for_arenas(run, arena_bytes));

  StreamState& stream = stream_of(run);
  std::unique_lock turn{host_turn_, std::defer_lock};
  if (variant.effects.writes_externals && stream.device().is_host()) turn.lock();
  Submission submission{stream};
  std::vector<Address>& addresses = run.addresses;
  addresses.clear();
  addresses.reserve(run.ports.size());
  for (const Tensor* port : run.ports) {
    if (port != nullptr)
      submission.use(port->buffer(), addresses.size() < graph_->inputs.size() ? Access::read : Access::write);
    addresses.push_back(port == nullptr ? Address{} : Internal::address(*port));
  }
  for (const auto& [array, access] : variant.effects.externals) {
    const Buffer& buffer = *variant.program.arrays[array].buffer;
    submission.use(buffer, access);
    if (buffer.storage_mode() == StorageMode::shared) stream.device().traffic().count_zero_copy(buffer.size());
  }
  submission.use(context->arena(), Access::write);
  auto parameters = run.options.parameters;
  if (variant.effects.parameters.contains(seed_parameter) && !parameters.contains(seed_parameter))
    parameters.emplace(seed_parameter, next_seed_++);
  if (has_journal(variant)) {
    clear_journal(run.ports, stream.queue());
    run.has_live_journal = true;
  }
  launch({Internal::address(context->arena()), addresses, parameters}, stream.queue());
}

/// Leaves the run's state as it was before the launch.
void CompiledGraph::undo(Run& run) {
  if (std::exchange(run.has_live_journal, false)) roll_back(*run.plan, run.ports, run.stream);
}

/// Times the run into `watch`, if that is given. If a route fails, it tries the next.
void CompiledGraph::launch(Run& run, ContextPool::Lease& context, Stopwatch* watch) {
  const bool is_capturing = stream_of(run).queue().is_capturing();
  if (!is_capturing) planner_->on_run(run.entry, stream_of(run));
  const auto timed_launch = [&](const Bindings& bindings, Queue& queue) {
    if (watch != nullptr && !is_capturing) watch->start = queue.record(Timing::on);
    context->launch(run.plan, bindings, planner_->options(), queue);
    if (watch != nullptr && !is_capturing) watch->stop = queue.record(Timing::on);
  };
  while (true) {
    try {
      return submit(run, context, std::cref(timed_launch));
    } catch (const DeviceError&) {
      // Steps that ran before the failure can only run again if they wrote nothing but the run's own memory.
      if (is_capturing || !planner_->replace_broken_routes(*run.entry) || run.plan->variant().effects.any()) throw;
      undo(run);
      run.plan = Planner::plan_of(*run.entry);
    }
  }
}

/// While a GPU runs one step of a decoder, binds the next one and patches the replay for it.
void CompiledGraph::prepare_next_step(const Run& run, ContextPool::Lease& context) {
  const GraphVariant& variant = run.plan->variant();
  DeviceState& state = Internal::state(device());
  // Under a memory limit, a plan that may never run must not evict anything.
  if (state.is_host() || variant.in_place.empty() || variant.effects.any() || planner_->options().memory_limit) return;
  try {
    std::shared_ptr<const Plan> next = run.plan;
    if (!variant.appends()) {
      // A shape that repeats gets an ordinary replay.
      const std::optional<InputLayouts> inputs = context->rolling_replay().extrapolate(run.layouts);
      next = inputs ? planner_->plan_ahead(variant, *inputs) : nullptr;
    } else if (!context->rolling_replay().repeats()) {
      if (!variant.decoded_length(run.plan->sizes())) return;  // There is no telling what follows a prompt.
      next = planner_->plan_ahead(variant, variant.steps_later(graph_->inputs, run.layouts, 1));
    }
    if (!next || next->arena_bytes() > context->arena_bytes()) return;
    const Bindings bindings{Internal::address(context->arena()), run.addresses, run.options.parameters};
    context->rolling_replay().prepare(std::move(next), bindings, planner_->options(), state.backend());
  } catch (const Error& error) {
    log_to(planner_->options().logger, LogLevel::debug, "the next step was not prepared: {}", error.what());
  }
}

/// Without a `watch`, it waits. `on_planned` may add host tensors to the options' `out`.
CompiledGraph::Run CompiledGraph::execute(const Tensors& inputs, const RunOptions& options, const StateLinks& state,
                                          Stopwatch* watch, const std::function<void(const Plan&)>& on_planned) {
  try {
    Run run = start_run(inputs, options, state);
    run.waits = watch == nullptr;
    // A run from host memory to host memory touches nothing that the device's stream orders. On a stream of its own,
    // its copies and kernels overlap those of other threads.
    const auto is_host_out = [](const auto& out) { return out.second.device() == Device::cpu(); };
    const bool takes_own_stream = run.waits && run.is_host_data && run.stream == nullptr && !is_tied_to_its_device_ &&
                                  !Internal::state(device()).is_host() && std::ranges::all_of(options.out, is_host_out);
    ContextPool::Lease context = contexts_->lease(takes_own_stream ? nullptr : &stream_of(run).queue());
    if (takes_own_stream) run.stream = &context->own_stream();
    StreamState& stream = stream_of(run);
    const ProfilerRange range{stream.device().backend(), graph_->name};
    const auto& timeout = planner_->options().timeout;
    run.queues_uploads = run.waits && !timeout && !stream.device().is_host();
    const OnFailure clean_up{[&] {
      // Queued uploads may still read the caller's memory.
      if (run.queues_uploads && !stream.queue().is_capturing()) stream.synchronize();
      undo(run);
    }};
    stage_inputs(run);
    if (on_planned) on_planned(*run.plan);
    stage_outputs(run);

    const bool is_timed = watch != nullptr || timeout || stream.device().is_host() || log_->is_due_for_timing();
    Stopwatch own_watch;
    Stopwatch& used = watch != nullptr ? *watch : own_watch;
    launch(run, context, is_timed ? &used : nullptr);
    log_->note_run(run.plan->variant().launch_count, run.plan->bytes_moved(), used, run.waits);
    if (stream.queue().is_capturing()) stream.device().keep_for_captured_work(context.detach());
    prepare_next_step(run, context);
    if (run.waits && timeout && used.stop) wait_at_most(*used.stop, *timeout);

    // A run that has to be repeated must not have written `out`, which may overlap its inputs.
    if (state.speculates && !options.out.empty()) {
      stream.synchronize();
      run.checks.check();
    }
    deliver(run);
    if (stream.queue().is_capturing()) {
      for (const auto& result : std::exchange(run.checks.results, {}))
        Submission{stream}.use_scratch(result.worst_index.buffer());
    } else if (run.waits) {
      stream.synchronize();
      context->note_idle();
      run.checks.check();
    }
    // To whoever waits, the copies into `out` are a part of the run.
    if (watch != nullptr && watch->stop && !options.out.empty()) watch->stop = stream.queue().record(Timing::on);
    return run;
  } catch (const WrongAssumption&) {
    throw;
  } catch (...) {
    log_->note_failure();
    throw;
  }
}

Tensors CompiledGraph::run(const Tensors& inputs, const RunOptions& options, const StateLinks& state,
                           const std::optional<CancelToken>& /*cancel*/) {
  Run run = execute(inputs, options, state, nullptr);
  for (const InPlaceOutput& output : run.plan->variant().in_place) {
    if (!output.axis && !output.journal) run.results.erase(graph_->outputs[output.output].name);
  }
  return std::move(run.results);
}

void CompiledGraph::run_into(const Tensors& inputs, const OutputAllocator& allocate) {
  RunOptions options;
  const auto allocate_outputs = [&](const Plan& plan) {
    for (std::size_t i = 0; i < graph_->outputs.size(); ++i)
      options.out.emplace(graph_->outputs[i].name, allocate(i, plan.outputs()[i].shape, plan.outputs()[i].dtype));
  };
  execute(inputs, options, {}, nullptr, std::cref(allocate_outputs));
}

Tensors CompiledGraph::enqueue(const Tensors& inputs, const RunOptions& options,
                               const std::optional<CancelToken>& /*cancel*/, Stopwatch& watch, IndexChecks& checks) {
  Run run = execute(inputs, options, {}, &watch);
  checks = std::move(run.checks);
  return std::move(run.results);
}

CompiledGraph::SegmentRun CompiledGraph::enqueue_segment(std::vector<const Tensor*> inputs, const Stream* stream,
                                                         int64_t held_bytes, int64_t seed) {
  RunOptions options;
  Run run{.options = options, .stream = stream, .waits = false, .ports = std::move(inputs)};
  run.new_output_bytes = held_bytes;
  ContextPool::Lease context = contexts_->lease(&stream_of(run).queue());
  stage_inputs(run);
  stage_outputs(run);
  if (run.plan->variant().effects.parameters.contains(seed_parameter)) options.parameters.emplace(seed_parameter, seed);
  launch(run, context, nullptr);
  SegmentRun done{.checks = std::move(run.checks), .plan = std::move(run.plan)};
  done.outputs.reserve(graph_->outputs.size());
  for (const Port& port : graph_->outputs) done.outputs.push_back(std::move(run.results.at(port.name)));
  return done;
}

}  // namespace baton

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
#include "routing/eager/transfer.hpp"
#include "runtime/profiler_range.hpp"

namespace baton {
namespace {

bool is_on_host(const Tensor* tensor) { return tensor == nullptr || Internal::state(tensor->device()).is_host(); }

/// Each alignment of an input takes a variant of its own. A few elements, such as a token that was sliced from a list,
/// are copied in far less time than that takes to compile.
bool is_cheap_to_align(const Tensor& input) {
  constexpr int64_t most_copied_bytes = 16 << 10;
  return is_on_host(&input) && alignment_of(Internal::address(input)) < full_alignment && input.is_contiguous() &&
         input.size() > 0 && input.size() * size_of(input.dtype()) <= most_copied_bytes;
}

Tensor aligned_copy(const Tensor& input) {
  Tensor copy = Tensor::empty(input.shape(), input.dtype());
  copy_anywhere(input, copy);
  return copy;
}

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

std::map<int, Tensor> CompiledGraph::shaping_values(std::span<const Tensor* const> inputs, const Stream* stream) {
  std::unique_lock lock{mutex_};
  const std::set<int> numbers = shaping_inputs_;
  lock.unlock();
  std::map<int, Tensor> values;
  for (const int number : numbers) {
    const Tensor* input = inputs.empty() ? nullptr : inputs[number];
    if (input == nullptr) continue;
    if (input->buffer().size() == 0 && input->size() > 0) {
      fail("graph {}: input {} decides shapes, so it must be given", in_quotes(graph_->name),
           in_quotes(graph_->inputs[number].name));
    }
    if (input->size() > KnownValues::most_sizes) continue;
    values.emplace(number, (is_on_host(input) ? *input : moved_to(*input, Device::cpu(), stream)).contiguous());
  }
  return values;
}

std::shared_ptr<Planner::Entry> CompiledGraph::entry_for(InputLayouts& layouts, std::span<const Tensor* const> inputs,
                                                         const Stream* stream, bool may_measure) {
  // Only tracing finds out which inputs decide shapes. It then starts again with their values.
  while (true) {
    layouts.values = shaping_values(inputs, stream);
    try {
      return planner_->entry_for(layouts, may_measure);
    } catch (const NeedsValues& need) {
      const auto is_large = [&](int number) {
        return element_count(layouts.operands[number]->shape) > KnownValues::most_sizes;
      };
      if (need.inputs.empty() || std::ranges::any_of(need.inputs, is_large)) throw;
      const std::scoped_lock lock{mutex_};
      shaping_inputs_.insert(need.inputs.begin(), need.inputs.end());
      if (inputs.empty()) return nullptr;
    }
  }
}

StreamState& CompiledGraph::stream_of(const Run& run) const { return stream_on(device(), run.stream, "run"); }

CompiledGraph::Run CompiledGraph::start_run(const Tensors& inputs, const RunOptions& options,
                                            const StateLinks& state) const {
  Run run{.options = options, .stream = options.stream ? &*options.stream : nullptr, .ports = graph_->match(inputs)};
  run.layouts.state = state;
  std::vector<const Tensor*> callers = run.ports;
  for (const Link& link : state.links) callers[link.input] = nullptr;
  run.is_host_data =
      std::ranges::count(callers, nullptr) < std::ssize(callers) && std::ranges::all_of(callers, is_on_host);
  return run;
}

void CompiledGraph::stage_inputs(Run& run) {
  const std::vector<const Tensor*> given = run.ports;
  std::vector<std::optional<Operand>>& operands = run.layouts.operands;
  operands.reserve(given.size());
  for (const Tensor*& input : run.ports) {
    if (input != nullptr && input->device() != device()) {
      // Letting go of memory that is used where it lies waits for the run.
      const bool may_share = run.waits && !is_cheap_to_align(*input);
      const std::optional<Tensor> shared = may_share ? shared_with(*input, device()) : std::nullopt;
      const auto move = run.queues_uploads ? queue_move : moved_to;
      input = &run.copies.emplace_back(shared ? *shared : move(*input, device(), run.stream));
    }
    if (input != nullptr && is_cheap_to_align(*input)) input = &run.copies.emplace_back(aligned_copy(*input));
    if (input != nullptr) count_if_shared(*input);
    operands.push_back(input == nullptr ? std::nullopt : std::optional{operand_of(*input)});
  }
  plan_with_capacity(run, given);
  run.plan = Planner::plan_of(*run.entry);

  const SideEffects& effects = run.plan->variant().effects;
  for (const auto& [name, value] : run.options.parameters) effects.check_parameter(name, value);
  for (std::size_t i = 0; i < run.ports.size(); ++i) {
    const bool is_local = given[i] != nullptr && given[i]->device() == device();
    if (run.ports[i] == nullptr || !effects.written.overlaps(range_of(is_local ? *given[i] : *run.ports[i]))) continue;
    fail("graph {}: input {} lies in a tensor that the graph writes. Pass a copy of it", in_quotes(graph_->name),
         in_quotes(graph_->inputs[i].name));
  }
}

/// Finds the run's entry, and first moves each linked input that is appended to into a buffer with room for that.
void CompiledGraph::plan_with_capacity(Run& run, std::span<const Tensor* const> given) {
  const bool is_capturing = stream_of(run).queue().is_capturing();
  std::vector<Link>& links = run.layouts.state.links;
  if (is_capturing && !links.empty()) fail("graph {}: a run with a state can't be captured", in_quotes(graph_->name));
  const auto reserve = [&](Link& link, Capacity least) {
    const Tensor*& input = run.ports[link.input];
    link.capacity = capacity_of(*input, least.axis);
    if (link.capacity && link.capacity->extent >= least.extent) return;
    const Tensor& roomy =
        run.copies.emplace_back(allocate_with_capacity(input->shape(), input->dtype(), least, device()));
    copy_anywhere(*input, roomy, run.stream);
    input = &roomy;
    link.capacity = capacity_of(roomy, least.axis);
    run.layouts.operands[link.input] = operand_of(roomy);
  };
  for (Link& link : links) {
    std::unique_lock lock{mutex_};
    const auto known = append_axes_.find({link.input, link.output});
    if (known == append_axes_.end() || run.ports[link.input] == nullptr) continue;
    const int axis = known->second;
    lock.unlock();
    if (axis < run.ports[link.input]->rank()) reserve(link, {axis, run.ports[link.input]->shape()[axis] + 1});
  }
  while (!run.entry) {
    try {
      run.entry = entry_for(run.layouts, given, run.stream, !is_capturing);
    } catch (const NeedsCapacity& need) {
      for (const auto& [input, output, capacity] : need.links) {
        reserve(*std::ranges::find(links, input, &Link::input), *capacity);
        const std::scoped_lock lock{mutex_};
        append_axes_[{input, output}] = capacity->axis;
      }
    }
  }
}

/// What the memory limit leaves for all arenas beside this run. Throws OutOfMemory if that can't hold its own.
std::optional<int64_t> CompiledGraph::room_for_arenas(const Run& run, int64_t arena_bytes) {
  const std::optional<int64_t> limit = planner_->options().memory_limit;
  if (!limit) return std::nullopt;
  const auto room = [&] { return *limit - planner_->weight_bytes() - run.new_output_bytes; };
  if (room() < arena_bytes) planner_->evict(&run.plan->variant());
  const int64_t left = room();
  if (left >= arena_bytes) return left;
  fail<OutOfMemory>(
      "graph {} needs {} for its weights, {} for its arena and {} for its outputs, but its memory limit is {}",
      in_quotes(graph_->name), format_bytes(planner_->weight_bytes()), format_bytes(arena_bytes),
      format_bytes(run.new_output_bytes), format_bytes(*limit));
}

void CompiledGraph::stage_outputs(Run& run) {
  graph_->check_out(run.options.out, run.plan->outputs());
  const Plan& plan = *run.plan;
  std::vector<const Tensor*> appended_inputs(graph_->outputs.size());
  for (const InPlaceOutput& output : plan.variant().in_place) appended_inputs[output.output] = run.ports[output.input];
  for (std::size_t i = 0; i < graph_->outputs.size(); ++i) {
    const Operand& result = plan.outputs()[i];
    if (appended_inputs[i] == nullptr && !run.options.out.contains(graph_->outputs[i].name))
      run.new_output_bytes += element_count(result.shape) * size_of(result.dtype);
  }
  const std::vector<IndexReport>& reports = plan.variant().program.index_reports;
  const auto journal = std::span{plan.outputs()}.subspan(graph_->outputs.size() + reports.size());
  for (const Operand& part : journal) run.new_output_bytes += element_count(part.shape);
  room_for_arenas(run, plan.arena_bytes());

  const auto can_write_to = [&](const Tensor& out) {
    if (out.device() != device() || !out.is_contiguous() || alignment_of(Internal::address(out)) < full_alignment)
      return false;
    const ByteRange range = range_of(out);
    const auto overlaps = [&](const Tensor* port) { return port != nullptr && range_of(*port).overlaps(range); };
    return !plan.variant().effects.touched.overlaps(range) && std::ranges::none_of(run.ports, overlaps);
  };
  for (std::size_t i = 0; i < graph_->outputs.size(); ++i) {
    const std::string& name = graph_->outputs[i].name;
    const Operand& result = plan.outputs()[i];
    const auto destination = [&] {
      if (appended_inputs[i] != nullptr) return Internal::viewed(*appended_inputs[i], result, 0);
      const auto out = run.options.out.find(name);
      const bool is_direct = out != run.options.out.end() && can_write_to(out->second);
      return is_direct ? out->second : Tensor::empty(result.shape, result.dtype, device());
    };
    const Tensor& written = run.results.emplace(name, destination()).first->second;
    count_if_shared(written);
    run.ports.push_back(&written);
  }

  run.checks.results.reserve(reports.size());
  for (const auto& [node, extent, is_assumption] : reports) {
    const Tensor worst{Buffer{device(), sizeof(int64_t), StorageMode::shared}, DType::i64, {}};
    run.checks.results.push_back({node, plan.sizes()(extent), worst, is_assumption});
    run.ports.push_back(&run.checks.results.back().worst_index);
  }
  for (const Operand& part : journal)
    run.ports.push_back(&run.copies.emplace_back(Tensor::empty(part.shape, part.dtype, device())));
}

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
  if (state.is_host() || !variant.appends() || variant.effects.any() || planner_->options().memory_limit) return;
  try {
    std::shared_ptr<const Plan> next = run.plan;
    if (!context->rolling_replay().repeats()) {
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

void CompiledGraph::deliver(Run& run) const {
  std::vector<bool> is_linked(graph_->outputs.size());
  for (const Link& link : run.layouts.state.links) {
    if (link.output >= 0) is_linked[link.output] = true;
  }
  for (std::size_t i = 0; i < is_linked.size(); ++i) {
    if (is_linked[i]) continue;
    const std::string& name = graph_->outputs[i].name;
    Tensor& result = run.results.at(name);
    const auto out = run.options.out.find(name);
    if (out == run.options.out.end()) {
      if (run.is_host_data && device() != Device::cpu()) result = moved_to(result, Device::cpu(), run.stream);
    } else if (out->second.device() != device() || Internal::address(out->second) != Internal::address(result)) {
      Submission{stream_of(run)}.use_scratch(result.buffer());
      copy_anywhere(result, out->second, run.stream);
      result = out->second;
    }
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
    const auto is_host_out = [](const auto& out) { return is_on_host(&out.second); };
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
  return execute(inputs, options, state, nullptr).results;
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

// How a CompiledGraph gets from the caller's tensors to a plan's ports and back: it moves the inputs to the device,
// finds the plan for their layouts, gives each output its memory, and delivers the results.
//
// For a short run each call to the driver counts. So small inputs go up in one copy, and the device writes tiny outputs
// straight into host memory. The pool hands the same two buffers to the next run, so its replay needs no patching.
#include <algorithm>
#include <bit>
#include <cstring>

#include "core/text.hpp"
#include "graph/engine/compiled_graph.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

bool is_on_host(const Tensor* tensor) { return tensor == nullptr || Internal::state(tensor->device()).is_host(); }

bool is_small_host_data(const Tensor& input) {
  constexpr int64_t most_bytes = 16 << 10;
  return is_on_host(&input) && input.is_contiguous() && input.size() > 0 &&
         input.size() * size_of(input.dtype()) <= most_bytes;
}

/// Each alignment of an input takes a variant of its own. A few elements, such as a token that was sliced from a list,
/// are copied in far less time than that takes to compile.
bool is_cheap_to_align(const Tensor& input) {
  return alignment_of(Internal::address(input)) < full_alignment && is_small_host_data(input);
}

Tensor aligned_copy(const Tensor& input) {
  Tensor copy = Tensor::empty(input.shape(), input.dtype());
  copy_anywhere(input, copy);
  return copy;
}

/// The room of one of several tensors in a buffer. It is a power of two, so one that grows seldom moves the others.
int64_t room_for(int64_t bytes) {
  return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(std::max(bytes, allocation_alignment)));
}

int64_t bytes_in(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

/// Queues one upload of all these `inputs`, and points them at their copies. `held` keeps what the run needs.
void upload_together(std::span<const Tensor** const> inputs, const Device& device, const Stream* stream,
                     std::list<Tensor>& held) {
  int64_t total = 0;
  for (const Tensor** input : inputs) total += input == inputs.back() ? bytes_in(**input) : room_for(bytes_in(**input));
  const Tensor& packed = held.emplace_back(Tensor::empty({total}, DType::u8));
  for (int64_t offset = 0; const Tensor** input : inputs) {
    std::memcpy(packed.buffer().host() + offset, Internal::address(**input).pointer(), bytes_in(**input));
    offset += room_for(bytes_in(**input));
  }
  const Buffer uploaded = queue_move(packed, device, stream).buffer();
  for (int64_t offset = 0; const Tensor** input : inputs) {
    *input =
        &held.emplace_back(Internal::tensor_over(uploaded, (*input)->dtype(), row_major((*input)->shape()), offset));
    offset += room_for(bytes_in(**input));
  }
}

/// A copy on the host of what the device has written into memory that both can reach.
Tensor read_when_done(const Tensor& shared, StreamState& stream) {
  Tensor copy = allocate_like(operand_of(shared), Device::cpu());
  stream.synchronize();
  std::memcpy(copy.buffer().host(), shared.buffer().host() + shared.byte_offset(), bytes_in(shared));
  return copy;
}

}  // namespace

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
  std::vector<const Tensor**> small;
  for (const Tensor*& input : run.ports) {
    if (input != nullptr && input->device() != device()) {
      // Letting go of memory that is used where it lies waits for the run.
      const bool may_share = run.waits && !is_cheap_to_align(*input);
      const std::optional<Tensor> shared = may_share ? shared_with(*input, device()) : std::nullopt;
      if (!shared && run.queues_uploads && is_small_host_data(*input)) {
        small.push_back(&input);
        continue;
      }
      const auto move = run.queues_uploads ? queue_move : moved_to;
      input = &run.copies.emplace_back(shared ? *shared : move(*input, device(), run.stream));
    }
    if (input != nullptr && is_cheap_to_align(*input)) input = &run.copies.emplace_back(aligned_copy(*input));
  }
  if (!small.empty()) upload_together(small, device(), run.stream, run.copies);
  for (const Tensor* input : run.ports) {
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

  // A kernel reads host memory slowly, so an output that a later step needs stays on the device.
  const auto tiny_bytes = [&](std::size_t number) -> int64_t {
    constexpr int64_t most_bytes = 4 << 10;
    const Operand& result = plan.outputs()[number];
    const int64_t bytes = element_count(result.shape) * size_of(result.dtype);
    const bool goes_to_host = run.queues_uploads && run.is_host_data && run.options.out.empty() &&
                              !run.layouts.state.takes_output(static_cast<int>(number));
    return goes_to_host && bytes <= most_bytes && !plan.variant().is_output_read[number] ? bytes : 0;
  };
  int64_t shared_bytes = std::ssize(reports) * room_for(sizeof(int64_t));
  for (std::size_t i = 0; i < graph_->outputs.size(); ++i) {
    if (appended_inputs[i] == nullptr && tiny_bytes(i) > 0) shared_bytes += room_for(tiny_bytes(i));
  }
  std::optional<Buffer> shared;
  if (shared_bytes > 0) shared.emplace(device(), shared_bytes, StorageMode::shared);
  const auto in_shared = [&](const Operand& operand, int64_t bytes) {
    shared_bytes -= room_for(bytes);
    return Internal::tensor_over(*shared, operand.dtype, operand, shared_bytes);
  };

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
      if (const int64_t bytes = tiny_bytes(i); bytes > 0) return in_shared(result, bytes);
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
    const Tensor worst = in_shared({{}, DType::i64}, sizeof(int64_t));
    run.checks.results.push_back({node, plan.sizes()(extent), worst, is_assumption});
    run.ports.push_back(&run.checks.results.back().worst_index);
  }
  for (const Operand& part : journal)
    run.ports.push_back(&run.copies.emplace_back(Tensor::empty(part.shape, part.dtype, device())));
}

void CompiledGraph::deliver(Run& run) const {
  for (std::size_t i = 0; i < graph_->outputs.size(); ++i) {
    if (run.layouts.state.takes_output(static_cast<int>(i))) continue;
    const std::string& name = graph_->outputs[i].name;
    Tensor& result = run.results.at(name);
    const auto out = run.options.out.find(name);
    if (out == run.options.out.end()) {
      if (!run.is_host_data || device() == Device::cpu()) continue;
      const bool is_shared =
          run.queues_uploads && result.buffer().storage_mode() == StorageMode::shared && is_dense(layout_of(result));
      result = is_shared ? read_when_done(result, stream_of(run)) : moved_to(result, Device::cpu(), run.stream);
    } else if (out->second.device() != device() || Internal::address(out->second) != Internal::address(result)) {
      Submission{stream_of(run)}.use_scratch(result.buffer());
      copy_anywhere(result, out->second, run.stream);
      result = out->second;
    }
  }
}

}  // namespace baton

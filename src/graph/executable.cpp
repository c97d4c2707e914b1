#include "graph/executable.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/clock.hpp"
#include "core/text.hpp"
#include "problem/lower/indexing.hpp"
#include "routing/eager/eager.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/profiler_range.hpp"

namespace baton {
namespace {

std::optional<Operand> fixed_operand(const Port& port) {
  if (!port.has_rank) return std::nullopt;
  Dims shape;
  for (const Extent& extent : port.shape) {
    if (extent.size < 0) return std::nullopt;
    shape.push_back(extent.size);
  }
  return Operand{row_major(shape), port.dtype};
}

std::string key_of(std::span<const std::optional<Operand>> operands, const std::map<int, Tensor>& values) {
  std::string key;
  const auto add = [&](int64_t number) { key.append(reinterpret_cast<const char*>(&number), sizeof number); };
  for (const std::optional<Operand>& operand : operands) {
    add(operand ? operand->alignment + (operand->rank() << 8) : 0);
    for (int axis = 0; operand && axis < operand->rank(); ++axis) {
      add(operand->shape[axis]);
      add(operand->shape[axis] == 1 ? 0 : operand->strides[axis]);
    }
  }
  for (const auto& [number, value] : values) {
    add(number);
    key.append(reinterpret_cast<const char*>(Inside::address(value).pointer()), value.size() * size_of(value.dtype()));
  }
  return key;
}

bool is_on_host(const Tensor* tensor) { return tensor == nullptr || Inside::state(tensor->device()).is_host(); }

const Stream* named_stream(const RunOptions& options) { return options.stream ? &*options.stream : nullptr; }

void wait_at_most(const Event& event, std::chrono::duration<double> limit) {
  for (const double end = now_seconds() + limit.count(); !event.is_done(); std::this_thread::yield()) {
    if (now_seconds() > end) fail<TimedOut>("a run took longer than its time-out of {}", format_seconds(limit.count()));
  }
}

}  // namespace

Executable::Executable(Definition definition, std::shared_ptr<Workshop> workshop)
    : definition_(std::move(definition)), workshop_(std::move(workshop)) {
  std::vector<std::optional<Operand>> operands;
  for (const Port& port : definition_.inputs) {
    operands.push_back(port.is_optional ? std::nullopt : fixed_operand(port));
    if (port.is_optional || operands.back()) continue;
    workshop_->has_dynamic_axes = true;
    return;
  }
  instance_for(operands, {}, nullptr, true);
}

void IndexVerdicts::check() const {
  for (const auto& [report, worst] : reports)
    lower::check_index("node " + in_quotes(report.node), *worst.data<const int64_t>(), report.extent);
}

std::map<int, Tensor> Executable::shaping_values(std::span<const Tensor* const> inputs, const Stream* stream) {
  std::unique_lock lock{mutex_};
  const std::set<int> numbers = shaping_inputs_;
  lock.unlock();
  std::map<int, Tensor> values;
  for (const int number : numbers) {
    const Tensor* input = inputs[number];
    if (input == nullptr) continue;
    if (input->buffer().size() == 0 && input->size() > 0)
      fail("graph {}: input {} decides shapes, so it must be given", in_quotes(definition_.name),
           in_quotes(definition_.inputs[number].name));
    values.emplace(number, (is_on_host(input) ? *input : moved_to(*input, Device::cpu(), stream)).contiguous());
  }
  return values;
}

bool Executable::learn_shaping_inputs(const std::vector<int>& numbers,
                                      std::span<const std::optional<Operand>> operands) {
  if (numbers.empty() || std::ranges::any_of(numbers, [&](int number) {
        return element_count(operands[number]->shape) > most_shaping_elements;
      }))
    return false;
  const std::scoped_lock lock{mutex_};
  shaping_inputs_.insert(numbers.begin(), numbers.end());
  return true;
}

std::shared_ptr<Instance> Executable::instance_for(std::span<const std::optional<Operand>> operands,
                                                   std::span<const Tensor* const> inputs, const Stream* stream,
                                                   bool may_measure) {
  while (true) {
    const std::map<int, Tensor> values = inputs.empty() ? std::map<int, Tensor>{} : shaping_values(inputs, stream);
    try {
      return instances_.get(key_of(operands, values), [&] {
        return std::make_shared<Instance>(workshop_, definition_.program_for(operands, values), operands, may_measure);
      });
    } catch (const NeedsValues& need) {
      if (!learn_shaping_inputs(need.inputs, operands)) throw;
      if (inputs.empty()) return nullptr;
    }
  }
}

void Executable::check_out(const Tensors& out, const Instance& instance) const {
  for (const auto& [name, tensor] : out) {
    const auto label = [&, &key = name] {
      return formatted("graph {}: out {}", in_quotes(definition_.name), in_quotes(key));
    };
    const auto port = std::ranges::find(definition_.outputs, name, &Port::name);
    if (port == definition_.outputs.end())
      fail("{} is no output. It gives {}", label(), joined(definition_.outputs, "; "));
    const Operand& result = instance.outputs()[port - definition_.outputs.begin()];
    if (tensor.is_recorded() || tensor.is_read_only()) fail("{} can't be written", label());
    if (tensor.dtype() != result.dtype)
      fail<InvalidType>("{} is {}, but the result is {}", label(), tensor.dtype(), result.dtype);
    if (tensor.shape() != result.shape) fail("{} is {}, but the result is {}", label(), tensor.shape(), result.shape);
    if (may_overlap_itself(layout_of(tensor)))
      fail("{} overlaps itself: its strides are {}", label(), tensor.strides());
  }
}

Executable::Staged Executable::stage(const Tensors& inputs, const RunOptions& options, const StreamState& stream,
                                     bool waits) {
  const Device& device = workshop_->router.device();
  Staged staged{.ends = definition_.match(inputs)};
  std::vector<const Tensor*>& ends = staged.ends;
  staged.is_host_data = !inputs.empty() && std::ranges::all_of(ends, is_on_host);
  std::vector<std::optional<Operand>> operands;
  operands.reserve(ends.size());
  for (const Tensor*& input : ends) {
    if (input != nullptr && input->device() != device) {
      // Letting go of memory that is used where it lies waits for the run.
      const std::optional<Tensor> shared = waits ? shared_with(*input, device) : std::nullopt;
      input = &staged.copies.emplace_back(shared ? *shared : moved_to(*input, device, named_stream(options)));
    }
    if (input != nullptr) count_if_shared(*input);
    operands.push_back(input == nullptr ? std::nullopt : std::optional{operand_of(*input)});
  }
  const Instance& instance =
      *(staged.instance = instance_for(operands, ends, named_stream(options), !stream.queue().is_capturing()));
  check_out(options.out, instance);
  for (const auto& [name, value] : options.parameters) instance.check_parameter(name, value);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (ends[i] == nullptr || !instance.written().overlaps(range_of(*ends[i]))) continue;
    fail("graph {}: input {} lies in a tensor that the graph writes. Pass a copy of it", in_quotes(definition_.name),
         in_quotes(definition_.inputs[i].name));
  }

  const auto can_write_to = [&](const Tensor& out) {
    if (out.device() != device || !out.is_contiguous() || alignment_of(Inside::address(out)) < full_alignment)
      return false;
    const ByteRange range = range_of(out);
    const auto overlaps = [&](const Tensor* end) { return end != nullptr && range_of(*end).overlaps(range); };
    return !instance.touched().overlaps(range) && std::ranges::none_of(ends, overlaps);
  };
  for (std::size_t i = 0; i < definition_.outputs.size(); ++i) {
    const std::string& name = definition_.outputs[i].name;
    const Operand& result = instance.outputs()[i];
    const auto out = options.out.find(name);
    const bool is_direct = out != options.out.end() && can_write_to(out->second);
    ends.push_back(
        &staged.results.emplace(name, is_direct ? out->second : Tensor::empty(result.shape, result.dtype, device))
             .first->second);
    count_if_shared(*ends.back());
  }
  staged.verdicts.reports.reserve(instance.index_reports().size());
  for (const IndexReport& report : instance.index_reports()) {
    const Tensor worst{Buffer{device, sizeof(int64_t), StorageMode::shared}, DType::i64, {}};
    ends.push_back(&staged.verdicts.reports.emplace_back(report, worst).second);
  }
  return staged;
}

void Executable::deliver(Staged& staged, const RunOptions& options, StreamState& stream) const {
  const Device& device = workshop_->router.device();
  for (auto& [name, result] : staged.results) {
    const auto out = options.out.find(name);
    if (out == options.out.end()) {
      if (staged.is_host_data && device != Device::cpu())
        result = moved_to(result, Device::cpu(), named_stream(options));
    } else if (out->second.device() != device || Inside::address(out->second) != Inside::address(result)) {
      Submission{stream}.use_scratch(result.buffer());
      copy_anywhere(result, out->second, named_stream(options));
      result = out->second;
    }
  }
}

/// Without a `watch`, it waits.
Executable::Staged Executable::execute(const Tensors& inputs, const RunOptions& options, Stopwatch* watch) {
  const bool waits = watch == nullptr;
  RunLog& log = workshop_->log;
  try {
    StreamState& stream = stream_on(workshop_->router.device(), named_stream(options), "run");
    const ProfilerRange range{stream.device().backend(), definition_.name};
    Staged staged = stage(inputs, options, stream, waits);
    const auto& timeout = workshop_->options.timeout;
    const bool is_timed = watch != nullptr || timeout || stream.device().is_host() || log.is_due_for_timing();
    Stopwatch own_watch;
    Stopwatch& used = watch != nullptr ? *watch : own_watch;
    staged.instance->launch({staged.ends, options.parameters}, stream, is_timed ? &used : nullptr);
    log.note_run(staged.instance->launch_count(), staged.instance->bytes_moved(), used, waits);
    if (waits && timeout && used.stop) wait_at_most(*used.stop, *timeout);
    deliver(staged, options, stream);
    if (stream.queue().is_capturing()) {
      for (const auto& [report, worst] : std::exchange(staged.verdicts.reports, {}))
        Submission{stream}.use_scratch(worst.buffer());
    } else if (waits) {
      stream.synchronize();
      staged.verdicts.check();
    }
    // The work after the run's own is a part of it to whoever waits.
    if (watch != nullptr && watch->stop && !options.out.empty()) watch->stop = stream.queue().record(Timing::on);
    return staged;
  } catch (...) {
    log.note_failure();
    throw;
  }
}

Tensors Executable::run(const Tensors& inputs, const RunOptions& options) {
  return execute(inputs, options, nullptr).results;
}

Tensors Executable::enqueue(const Tensors& inputs, const RunOptions& options, Stopwatch& watch,
                            IndexVerdicts& verdicts) {
  Staged staged = execute(inputs, options, &watch);
  verdicts = std::move(staged.verdicts);
  return std::move(staged.results);
}

GraphProfile Executable::profile(const Tensors& inputs) {
  const RunOptions options;
  StreamState& stream = stream_on(workshop_->router.device(), nullptr, "profile");
  const Staged staged = stage(inputs, options, stream, true);
  return staged.instance->profile({staged.ends, options.parameters}, stream);
}

GraphExplanation Executable::explain(const Tensors& inputs) {
  Tensors complete = inputs;
  for (const Port& port : definition_.inputs) {
    const std::optional<Operand> operand = fixed_operand(port);
    if (port.is_optional || !operand) continue;
    complete.try_emplace(port.name, Inside::tensor_over(Buffer{workshop_->router.device(), 0}, port.dtype, *operand));
  }
  std::vector<std::optional<Operand>> operands;
  const std::vector<const Tensor*> given = definition_.match(complete);
  for (const Tensor* input : given) {
    operands.emplace_back();
    if (input != nullptr)
      operands.back() = input->device() == workshop_->router.device() ? operand_of(*input) : moved_operand(*input);
  }
  return instance_for(operands, given, nullptr, true)->explain();
}

}  // namespace baton

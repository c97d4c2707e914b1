#include "graph/plan.hpp"

#include <algorithm>
#include <limits>

#include "core/clock.hpp"
#include "core/interrupt.hpp"
#include "core/text.hpp"
#include "graph/commands.hpp"
#include "runtime/device_state.hpp"
#include "runtime/profiler_range.hpp"

namespace baton {
namespace {

/// Launches on more streams than this share contexts, and so wait for each other.
constexpr std::size_t most_idle_contexts = 8;

Address address_of(const Tensor* end) { return end == nullptr ? Address{} : Inside::address(*end); }

bool takes_parameters(const Launch& launch) {
  return launch.step->command && !launch.step->command->parameters.empty();
}

}  // namespace

int steps_per_batch_of(const GraphOptions& options, const Device& device) {
  // The host can only look at the clock between two batches.
  if (options.timeout && Inside::state(device).is_host()) return 1;
  return options.steps_per_batch.value_or(std::numeric_limits<int>::max());
}

Plan::Plan(const Device& device, std::shared_ptr<const Program> program,
           std::vector<std::shared_ptr<Autotuner>> choices, std::span<const Selection* const> selections,
           int input_count, const GraphOptions& options, ConstantForms& forms)
    : device_(device),
      program_(std::move(program)),
      choices_(std::move(choices)),
      input_count_(input_count),
      steps_per_batch_(steps_per_batch_of(options, device)),
      schedule_(make_schedule(*program_, choices_, selections, input_count, options, forms)) {
  for (int i = 0; i < std::ssize(schedule_.launches); ++i) {
    const Launch& launch = schedule_.launches[i];
    const bool touches_an_end =
        std::ranges::any_of(launch.operands, [](const Place& place) { return place.base >= 0; });
    if (does_work(*launch.step) && (touches_an_end || takes_parameters(launch))) rebinding_.push_back(i);
  }
  if (options.timeout && Inside::state(device).is_host()) host_timeout_ = options.timeout->count();
}

bool Plan::is_stale() const {
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    const Selection* used = schedule_.launches[i].selection;
    if (used != nullptr && used != &choices_[i]->selection() && used->name != choices_[i]->selection().name)
      return true;
  }
  return false;
}

void Plan::bind(const Launch& launch, const Context& context, const Bindings& bindings, BoundStep& step) {
  const Address arena = Inside::address(context.arena);
  const auto add = [&](const Place& place) {
    const Address base =
        place.base == Place::in_arena ? arena : (place.base >= 0 ? address_of(bindings.ends[place.base]) : Address{});
    step.operands.push_back(place.base == Place::fixed ? place.address : base + place.address.offset);
  };
  step.operands.clear();
  step.scalars = launch.step->scalars;
  step.workspace = arena + launch.workspace;
  if (!launch.step->is(Command::Kind::kernel)) {
    std::ranges::for_each(launch.operands, add);
    return;
  }
  for (const int slot : launch.step->command->operand_slots) add(launch.operands[slot]);
  for (const auto& [slot, name, dtype] : launch.step->command->parameters) {
    const auto given = bindings.parameters.find(name);
    if (given == bindings.parameters.end()) continue;
    step.scalars[slot] = is_floating(dtype) ? Scalar{given->second.real()} : given->second;
  }
}

std::unique_ptr<Plan::Context> Plan::new_context(const Bindings& bindings) const {
  auto context = std::make_unique<Context>(Context{.has_parameters = !bindings.parameters.empty(),
                                                   .arena = allocate_unpooled(device_, schedule_.arena_bytes)});
  std::ranges::transform(bindings.ends, std::back_inserter(context->ends), address_of);
  return context;
}

void Plan::record(Context& context, const Bindings& bindings) const {
  for (int64_t first = 0; first < std::ssize(schedule_.launches); first += steps_per_batch_) {
    std::vector<BoundStep> steps(std::min<int64_t>(steps_per_batch_, std::ssize(schedule_.launches) - first));
    for (int i = 0; i < std::ssize(steps); ++i) {
      const Launch& launch = schedule_.launches[first + i];
      steps[i].launcher = launch.launcher;
      steps[i].rebinds = std::ranges::binary_search(rebinding_, first + i);
      for (const int earlier : launch.after) {
        if (earlier >= first) steps[i].after.push_back(static_cast<int>(earlier - first));
      }
      bind(launch, context, bindings, steps[i]);
    }
    context.batches.push_back(Inside::state(device_).backend().record(std::move(steps)));
  }
}

void Plan::rebind(Context& context, const Bindings& bindings) const {
  const bool has_new_parameters = context.has_parameters || !bindings.parameters.empty();
  if (!has_new_parameters && std::ranges::equal(bindings.ends, context.ends, {}, address_of)) return;
  const auto has_moved = [&](const Place& place) {
    return place.base >= 0 && context.ends[place.base] != address_of(bindings.ends[place.base]);
  };
  thread_local BoundStep step;
  for (const int i : rebinding_) {
    const Launch& launch = schedule_.launches[i];
    if (std::ranges::none_of(launch.operands, has_moved) && !(has_new_parameters && takes_parameters(launch))) continue;
    bind(launch, context, bindings, step);
    context.batches[i / steps_per_batch_]->rebind(i % steps_per_batch_, step.arguments());
  }
  std::ranges::transform(bindings.ends, context.ends.begin(), address_of);
  context.has_parameters = !bindings.parameters.empty();
}

std::unique_ptr<Plan::Context> Plan::lease(const Queue& queue, const Bindings& bindings) {
  std::unique_lock lock{mutex_};
  auto idle = std::ranges::find(idle_, &queue, [](const auto& context) { return context->last_queue; });
  const bool takes_any = Inside::state(device_).is_host() || idle_.size() >= most_idle_contexts;
  if (idle == idle_.end() && takes_any) idle = idle_.begin();
  std::unique_ptr<Context> context;
  if (idle != idle_.end()) {
    context = std::move(*idle);
    idle_.erase(idle);
  }
  lock.unlock();
  if (context) {
    rebind(*context, bindings);
  } else {
    record(*(context = new_context(bindings)), bindings);
  }
  return context;
}

void Plan::give_back(std::unique_ptr<Context> context, const Queue& queue) {
  context->last_queue = &queue;
  const std::scoped_lock lock{mutex_};
  idle_.push_back(std::move(context));
}

void Plan::use_buffers(const Context& context, const Bindings& bindings, Submission& submission) const {
  for (int i = 0; i < std::ssize(bindings.ends); ++i) {
    if (bindings.ends[i] != nullptr)
      submission.use(bindings.ends[i]->buffer(), i < input_count_ ? Access::read : Access::write);
  }
  for (const auto& [buffer, access] : schedule_.externals) {
    submission.use(*buffer, access);
    if (buffer->storage_mode() == StorageMode::shared) Inside::state(device_).traffic().count_zero_copy(buffer->size());
  }
  submission.use(context.arena, Access::write);
}

void Plan::launch(const Bindings& bindings, StreamState& stream, Stopwatch* watch) {
  Queue& queue = stream.queue();
  std::unique_ptr<Context> context = lease(queue, bindings);
  {
    Submission submission{stream};
    use_buffers(*context, bindings, submission);
    const bool is_timed = watch != nullptr && !submission.is_capturing();
    const double start = host_timeout_ ? now_seconds() : 0;
    if (is_timed) watch->start = queue.record(Timing::on);
    for (const auto& batch : context->batches) {
      batch->launch(queue);
      if (host_timeout_ && now_seconds() - start > *host_timeout_)
        fail<TimedOut>("a run took longer than its time-out of {}", format_seconds(*host_timeout_));
    }
    if (is_timed) watch->stop = queue.record(Timing::on);
    if (submission.is_capturing()) {
      // The captured work may run at any time from now on, so its context is never leased again.
      stream.device().keep_for_captured_work(shared_from_this());
      return stream.device().keep_for_captured_work(std::move(context));
    }
  }
  give_back(std::move(context), queue);
}

std::vector<double> Plan::time_steps(const Bindings& bindings, StreamState& stream) {
  // A new arena would charge the first steps for its page faults.
  std::unique_ptr<Context> context = lease(stream.queue(), bindings);
  std::vector<std::shared_ptr<const Event>> events;
  {
    Submission submission{stream};
    use_buffers(*context, bindings, submission);
    events.push_back(stream.queue().record(Timing::on));
    BoundStep step;
    for (const Launch& launch : schedule_.launches) {
      if (stream.device().is_host()) check_interrupt();
      const ProfilerRange range{stream.device().backend(), launch.step->name};
      bind(launch, *context, bindings, step);
      launch.launcher->launch(step.arguments(), stream.queue());
      events.push_back(stream.queue().record(Timing::on));
    }
  }
  give_back(std::move(context), stream.queue());
  stream.synchronize();
  std::vector<double> seconds;
  for (std::size_t i = 1; i < events.size(); ++i) seconds.push_back(events[i]->seconds_since(*events[i - 1]));
  return seconds;
}

}  // namespace baton

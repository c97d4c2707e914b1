#include "graph/instance.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/background.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"
#include "core/parallel.hpp"
#include "graph/commands.hpp"
#include "graph/passes/passes.hpp"

namespace baton {
namespace {

void describe_operands(const Program& program, Step& step) {
  const auto describe = [&](Operand& operand, const Ref& ref) {
    operand.constant = program.is_constant(ref);
    operand.alignment = alignment_of(static_cast<std::uintptr_t>(program.array_of(ref).alignment | ref.offset));
  };
  for (std::size_t i = 0; i < step.inputs.size(); ++i) describe(step.problem.inputs[i], step.inputs[i]);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) describe(step.problem.outputs[i].operand, step.outputs[i]);
}

double floor_of(const Step& step, const Device& device) {
  const Performance& performance = Inside::state(device).performance();
  return step.command ? static_cast<double>(bytes_moved_by(step)) / performance.bandwidth
                      : floor_seconds(step.problem, performance);
}

std::string policy_of(const Step& step, const std::string& graph_policy) {
  return step.policy.empty() && (step.is_product() || graph_policy == "own") ? graph_policy : step.policy;
}

}  // namespace

Instance::Instance(std::shared_ptr<Workshop> workshop, Program program, std::span<const std::optional<Operand>> inputs,
                   bool may_measure)
    : workshop_(std::move(workshop)), program_(std::make_shared<Program>(std::move(program))) {
  for (const std::optional<Operand>& input : inputs) inputs_.push_back(input.value_or(Operand{}));
  pass_counts_ = optimise(*program_, workshop_->options, Inside::state(workshop_->router.device()).backend());
  survey();
  choose_routes();
  if (may_measure) measure_now();
  replan();
  workshop_->log.note_plan(pass_counts_);
  log_to(workshop_->options.logger, LogLevel::debug, "planned {} launches, with an arena of {}", launch_count_,
         format_bytes(plan_->schedule().arena_bytes));
}

void Instance::survey() {
  for (Step& step : program_->steps) {
    describe_operands(*program_, step);
    launch_count_ += does_work(step) ? 1 : 0;
    bytes_moved_ += bytes_moved_by(step);
    for (int slot = 0; slot < step.operand_count(); ++slot) {
      if (program_->array_of(step.ref_at(slot)).role != Role::external) continue;
      const ByteRange range = program_->region_of(step, slot).range;
      touched_.add(range);
      if (step.access_at(slot) == Access::read) continue;
      written_.add(range);
      has_effects_ = writes_real_tensors_ = true;
    }
    if (!step.is(Command::Kind::kernel)) continue;
    has_effects_ = true;
    for (const auto& [slot, name, dtype] : step.command->parameters) parameters_.emplace(name, dtype);
  }
}

void Instance::check_parameter(const std::string& name, const Scalar& value) const {
  const auto [first, last] = parameters_.equal_range(name);
  if (first == last) fail("run: no kernel of the graph has a parameter {}", in_quotes(name));
  for (auto use = first; use != last; ++use) {
    if (is_floating(use->second)) continue;
    if (value.dtype() == DType::f64)
      fail<InvalidType>("run: parameter {} is an integer, but got {}", in_quotes(name), value.real());
    if (wrap_to(use->second, value.integer()) != value.integer())
      fail("run: parameter {} is {}, which can't hold {}", in_quotes(name), use->second, value.integer());
  }
}

void Instance::choose_routes() {
  // A graph's first plan is worth compiling for. A later size should answer at once.
  const bool is_first = !workshop_->has_planned.exchange(true);
  std::unordered_map<std::string, int> numbers;
  std::vector<std::pair<const Problem*, Preference>> wanted;
  std::vector<int> number_of_step;
  std::string context;
  for (const Step& step : program_->steps) context += step.ops.front();
  context = Inside::state(workshop_->router.device()).is_host() ? "" : std::to_string(hash64(context));
  for (const Step& step : program_->steps) {
    if (step.command || !does_work(step)) {
      number_of_step.push_back(-1);
      continue;
    }
    Preference preference{policy_of(step, workshop_->options.route), step.tuning.value_or(workshop_->tuning), is_first};
    preference.context = context;
    const std::string key = key_of(step.problem) + preference.policy + std::string{to_string(preference.tuning)};
    const auto [known, is_new] = numbers.emplace(key, wanted.size());
    if (is_new) wanted.emplace_back(&step.problem, std::move(preference));
    number_of_step.push_back(known->second);
  }
  distinct_.resize(wanted.size());
  run_in_parallel(static_cast<int>(wanted.size()),
                  [&](int i) { distinct_[i] = workshop_->router.autotuner_for(*wanted[i].first, wanted[i].second); });
  if (is_first && workshop_->has_dynamic_axes && workshop_->tuning == Tuning::automatic &&
      !Inside::state(workshop_->router.device()).is_host()) {
    run_in_parallel(static_cast<int>(distinct_.size()), [&](int i) { distinct_[i]->prepare_standby(); });
  }
  for (const int number : number_of_step) choices_.push_back(number < 0 ? nullptr : distinct_[number]);
}

void Instance::measure_now() {
  InPlace in_place;
  for (const auto& choice : choices_) in_place.run_seconds += choice ? choice->selection().seconds : 0;
  if (!Inside::state(workshop_->router.device()).is_host() && launch_count_ > 1 && !has_effects_)
    in_place.record = std::bind_front(&Instance::scratch_run, this);
  Autotuner::tune_now(choices_, workshop_->options.progress, in_place);
}

TimedWork Instance::scratch_run(const Autotuner& tuned, const std::shared_ptr<const Selection>& selection) const {
  const Device& device = workshop_->router.device();
  std::vector<Operand> ends = inputs_;
  ends.insert(ends.end(), outputs().begin(), outputs().end());
  const Stream stream = Inside::state(device).spare_stream();
  std::vector<Tensor> tensors;
  for (const Operand& end : ends) {
    const auto [first, last] = reach_of(end);
    const int64_t before = round_up(-first, full_alignment);
    const int64_t count = before + last + 1;
    const Tensor room{allocate_unpooled(device, count * size_of(end.dtype)), end.dtype, {count}};
    Submission submission{Inside::state(stream)};
    submission.use(room.buffer(), Access::write);
    submission.queue().fill(Inside::address(room), 0, room.buffer().size());
    tensors.push_back(room.slice(0, before, before + 1));
  }
  std::vector<const Selection*> selections = selections_of(choices_);
  std::ranges::replace(selections, &tuned.selection(), selection.get());
  return [selection, tensors, plan = plan_with(selections)](StreamState& on) {
    std::vector<const Tensor*> pointers;
    pointers.reserve(tensors.size());
    for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
    plan->launch({pointers, {}}, on, nullptr);
  };
}

std::shared_ptr<Plan> Instance::plan_with(std::span<const Selection* const> selections) const {
  return std::make_shared<Plan>(workshop_->router.device(), program_, choices_, selections,
                                static_cast<int>(inputs_.size()), workshop_->options, workshop_->forms);
}

void Instance::replan() {
  std::shared_ptr<Plan> fresh = plan_with(selections_of(choices_));
  const std::scoped_lock lock{mutex_};
  plan_.swap(fresh);
}

std::shared_ptr<Plan> Instance::plan() {
  const std::scoped_lock lock{mutex_};
  return plan_;
}

void Instance::tune_a_little(StreamState& stream) {
  measure_now();
  const bool is_finished = std::ranges::all_of(distinct_, &Autotuner::is_finished);
  for (const auto& choice : distinct_) choice->on_use(stream, static_cast<int>(std::ranges::count(choices_, choice)));
  if (plan()->is_stale()) {
    if (!is_background_idle()) return;
    submit_background([self = shared_from_this()] {
      try {
        self->replan();
      } catch (const Error&) {
        self->is_settled_ = true;  // The old plan still works.
        throw;
      }
    });
  } else if (is_finished) {
    is_settled_ = true;
  }
}

void Instance::launch(const Bindings& bindings, StreamState& stream, Stopwatch* watch) {
  if (!is_settled_.load(std::memory_order_relaxed) && !stream.queue().is_capturing()) tune_a_little(stream);
  const std::unique_lock turn = take_turn();
  while (true) {
    try {
      return plan()->launch(bindings, stream, watch);
    } catch (const DeviceError&) {
      // Steps that ran before the failure can only run again if they wrote nothing but the run's own memory.
      if (stream.queue().is_capturing() || !drop_broken_routes() || has_effects_) throw;
    }
  }
}

bool Instance::drop_broken_routes() {
  try {
    for (const auto& choice : distinct_) choice->drop_if_broken(choice->problem(), choice->selection());
    if (!plan()->is_stale()) return false;
    replan();
    return true;
  } catch (const Error& error) {
    log_to(workshop_->options.logger, LogLevel::warning, "no other plan can be made: {}", error.what());
    return false;
  }
}

std::unique_lock<LongMutex> Instance::take_turn() const {
  const bool must_wait = writes_real_tensors_ && Inside::state(workshop_->router.device()).is_host();
  return must_wait ? std::unique_lock{workshop_->turn} : std::unique_lock<LongMutex>{};
}

GraphExplanation Instance::explain() {
  std::unordered_map<const Autotuner*, Explanation> routes;
  for (const auto& choice : distinct_) routes.try_emplace(choice.get(), choice->explain());
  if (plan()->is_stale()) replan();
  const std::shared_ptr<Plan> current = plan();
  const Schedule& schedule = current->schedule();
  GraphExplanation explanation{.passes = pass_counts_,
                               .arena_bytes = schedule.arena_bytes,
                               .largest_live_bytes = schedule.live_bytes,
                               .constant_bytes = schedule.constant_bytes};
  const Device& device = workshop_->router.device();
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    const Step& step = program_->steps[i];
    const Explanation route =
        choices_[i]
            ? routes.at(choices_[i].get())
            : Explanation{.problem = formatted("{} of {}", step.ops.front(), format_bytes(bytes_moved_by(step))),
                          .device = device.id(),
                          .floor_microseconds = floor_of(step, device) * 1e6};
    explanation.steps.push_back({step.name, {step.ops.begin(), step.ops.end()}, route, schedule.launches[i].after});
  }
  return explanation;
}

GraphProfile Instance::profile(const Bindings& bindings, StreamState& stream) {
  constexpr int passes = 7;
  const std::unique_lock turn = take_turn();
  const std::shared_ptr<Plan> current = plan();
  std::vector<double> least = current->time_steps(bindings, stream);
  for (int pass = 1; pass < passes && !has_effects_; ++pass) {
    std::ranges::transform(least, current->time_steps(bindings, stream), least.begin(), std::ranges::min);
  }
  GraphProfile profile;
  for (std::size_t i = 0; i < least.size(); ++i) {
    const Launch& launch = current->schedule().launches[i];
    const Step& step = *launch.step;
    if (!does_work(step)) continue;
    profile.steps.push_back({step.name,
                             {step.ops.begin(), step.ops.end()},
                             launch.selection != nullptr ? launch.selection->name : "",
                             least[i] * 1e6,
                             floor_of(step, workshop_->router.device()) * 1e6});
  }
  return profile;
}

}  // namespace baton

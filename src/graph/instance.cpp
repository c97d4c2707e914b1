#include "graph/instance.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/parallel.hpp"
#include "graph/passes/passes.hpp"
#include "routing/background.hpp"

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

std::string policy_of(const Step& step, const std::string& graph_policy) {
  const bool is_product = step.problem.as<Matmul>() != nullptr || step.problem.as<Conv>() != nullptr;
  return step.policy.empty() && (is_product || graph_policy == "own") ? graph_policy : step.policy;
}

}  // namespace

Instance::Instance(std::shared_ptr<Workshop> workshop, Program program, int input_count, bool may_measure)
    : workshop_(std::move(workshop)), program_(std::move(program)), input_count_(input_count) {
  pass_counts_ = optimise(program_, workshop_->options, Inside::state(workshop_->router.device()).performance());
  for (Step& step : program_.steps) {
    describe_operands(program_, step);
    for (const Ref& output : step.outputs) {
      if (const auto& buffer = program_.array_of(output).buffer) written_.add(range_of(*buffer));
    }
  }
  for (const Array& array : program_.arrays) {
    if (array.buffer) touched_.add(range_of(*array.buffer));
  }
  choose_routes();
  if (may_measure) measure_now();
  replan();

  double cost = 0;
  double seconds = 1e-6;
  for (const auto& choice : distinct_) cost += choice->is_settled() ? 0 : choice->measuring_cost();
  for (const auto& choice : choices_) seconds += choice ? choice->current().seconds : 0;
  runs_before_measuring_ = static_cast<int64_t>(cost / seconds);
}

void Instance::choose_routes() {
  // A graph's first plan is worth compiling for. A later size should answer at once.
  const bool is_first = !workshop_->has_planned.exchange(true);
  std::unordered_map<std::string, int> numbers;
  std::vector<std::pair<const Problem*, Preference>> wanted;
  std::vector<int> number_of_step;
  for (const Step& step : program_.steps) {
    if (element_count(step.problem.outputs.front().operand.shape) == 0) {
      number_of_step.push_back(-1);
      continue;
    }
    Preference preference{policy_of(step, workshop_->options.route), step.tuning.value_or(workshop_->tuning), is_first};
    const std::string key = key_of(step.problem) + preference.policy + std::string{to_string(preference.tuning)};
    const auto [known, is_new] = numbers.emplace(key, wanted.size());
    if (is_new) wanted.emplace_back(&step.problem, std::move(preference));
    number_of_step.push_back(known->second);
  }
  distinct_.resize(wanted.size());
  run_in_parallel(static_cast<int>(wanted.size()),
                  [&](int i) { distinct_[i] = workshop_->router.choice_for(*wanted[i].first, wanted[i].second); });
  for (const int number : number_of_step) choices_.push_back(number < 0 ? nullptr : distinct_[number]);
}

void Instance::measure_now() {
  std::vector<Choice*> due;
  for (const auto& choice : distinct_) {
    if (choice->tuning() == Tuning::measure && !choice->is_settled() && std::ranges::count(due, choice.get()) == 0)
      due.push_back(choice.get());
  }
  Choice::settle_all(due, workshop_->options.progress);
}

void Instance::replan() {
  auto fresh = std::make_shared<Plan>(workshop_->router.device(), program_, choices_, input_count_, workshop_->forms);
  const std::scoped_lock lock{mutex_};
  plan_.swap(fresh);
}

std::shared_ptr<Plan> Instance::plan() {
  const std::scoped_lock lock{mutex_};
  return plan_;
}

void Instance::tune_a_little(StreamState& stream) {
  measure_now();
  const auto unsettled = std::ranges::find_if_not(distinct_, &Choice::is_settled);
  const bool is_measuring = runs_before_measuring_-- <= 0;
  if (unsettled != distinct_.end() && is_measuring) {
    (*unsettled)->advance(stream);
    return;
  }
  const auto waiting = std::ranges::find_if(distinct_, &Choice::wants_upgrade);
  if (waiting != distinct_.end()) {
    (*waiting)->upgrade_in_background();
  } else if (plan()->is_stale()) {
    try_in_background([self = shared_from_this()] {
      try {
        self->replan();
      } catch (const Error&) {
        self->is_settled_ = true;  // The old plan still works.
        throw;
      }
    });
  } else if (unsettled == distinct_.end()) {
    is_settled_ = true;
  }
}

void Instance::launch(std::span<const Tensor* const> ends, StreamState& stream) {
  if (!is_settled_.load(std::memory_order_relaxed) && !stream.queue().is_capturing()) tune_a_little(stream);
  plan()->launch(ends, stream);
}

GraphExplanation Instance::explain() {
  std::unordered_map<const Choice*, Explanation> routes;
  for (const auto& choice : distinct_) routes.try_emplace(choice.get(), choice->explain());
  if (plan()->is_stale()) replan();
  const std::shared_ptr<Plan> current = plan();
  GraphExplanation explanation{.passes = pass_counts_,
                               .arena_bytes = current->arena_bytes(),
                               .largest_live_bytes = current->live_bytes(),
                               .constant_bytes = current->constant_bytes()};
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    const Step& step = program_.steps[i];
    if (choices_[i])
      explanation.steps.push_back({step.name, {step.ops.begin(), step.ops.end()}, routes.at(choices_[i].get())});
  }
  return explanation;
}

}  // namespace baton

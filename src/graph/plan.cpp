#include "graph/plan.hpp"

#include <algorithm>
#include <set>

#include "graph/arena.hpp"
#include "graph/hazards.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// Launches on more streams than this share contexts, and so wait for each other.
constexpr std::size_t most_idle_contexts = 8;

const Ref& ref_at(const Step& step, std::size_t slot) {
  return slot < step.inputs.size() ? step.inputs[slot] : step.outputs[slot - step.inputs.size()];
}

const Operand& operand_at(const Problem& problem, std::size_t slot) {
  return slot < problem.inputs.size() ? problem.inputs[slot] : problem.outputs[slot - problem.inputs.size()].operand;
}

}  // namespace

Plan::Plan(const Device& device, const Program& program, std::vector<std::shared_ptr<Choice>> choices, int input_count,
           ConstantForms& forms)
    : device_(device), input_count_(input_count) {
  std::vector<const Step*> steps;
  std::map<int, Access> externals;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (!choices[i]) continue;
    const Step& step = *steps.emplace_back(&program.steps[i]);
    const Selection* selection = &choices[i]->current();
    Launch& launch = launches_.emplace_back(Launch{std::move(choices[i]), selection, {}, step.scalars});
    for (int slot = 0; slot < std::ssize(step.inputs) + std::ssize(step.outputs); ++slot) {
      const Ref& ref = ref_at(step, slot);
      launch.operands.push_back(place_of(program, ref, launch, slot, forms));
      if (program.array_of(ref).role != Role::external) continue;
      Access& access = externals.try_emplace(ref.array, Access::read).first->second;
      if (slot >= std::ssize(step.inputs)) access = Access::write;
    }
    if (std::ranges::any_of(launch.operands, [](const Place& place) { return place.base >= 0; })) {
      rebinding_.push_back(static_cast<int>(launches_.size()) - 1);
    }
  }
  for (const auto& [array, access] : externals) externals_.emplace_back(program.arrays[array].buffer, access);
  lay_out_arena(program, steps);
  order_launches(steps);
}

Plan::Place Plan::place_of(const Program& program, const Ref& ref, const Launch& launch, int slot,
                           ConstantForms& forms) {
  const Array& array = program.array_of(ref);
  const Address offset{.offset = ref.offset};
  if (array.role == Role::temporary) return {in_arena, offset};
  if (array.role == Role::input) return {array.number, offset};
  if (array.role == Role::output) return {input_count_ + array.number, offset};
  if (array.role == Role::external) return {fixed, Inside::address(*array.buffer) + ref.offset};

  std::vector<Packing> packings = launch.selection->prepared.packings;
  std::erase_if(packings, [&](const Packing& packing) { return packing.input != slot; });
  const ConstantForms::Form form =
      forms.get({array.constant, ref.offset}, launch.choice->problem().inputs[slot], packings);
  constants_.push_back(form.buffer);
  return {fixed, form.address};
}

void Plan::lay_out_arena(const Program& program, const std::vector<const Step*>& steps) {
  // One for each array, and then one for each launch's workspace.
  std::vector<Lodger> lodgers(program.arrays.size());
  const auto for_each_temporary = [&](const auto& visit) {
    for (int i = 0; i < std::ssize(launches_); ++i) {
      for (std::size_t slot = 0; slot < launches_[i].operands.size(); ++slot) {
        if (launches_[i].operands[slot].base == in_arena)
          visit(i, ref_at(*steps[i], slot).array, launches_[i].operands[slot]);
      }
    }
  };
  for_each_temporary([&](int i, int array, const Place&) {
    if (lodgers[array].bytes == 0) lodgers[array] = {.bytes = program.arrays[array].bytes, .first_step = i};
    lodgers[array].last_step = i;
  });
  for (int i = 0; i < std::ssize(launches_); ++i)
    lodgers.push_back({launches_[i].selection->prepared.workspace_bytes, i, i});

  arena_bytes_ = lay_out(lodgers);
  live_bytes_ = largest_live_set(lodgers);
  for_each_temporary([&](int, int array, Place& place) { place.address.offset += lodgers[array].offset; });
  for (std::size_t i = 0; i < launches_.size(); ++i) launches_[i].workspace = lodgers[program.arrays.size() + i].offset;
}

void Plan::order_launches(const std::vector<const Step*>& steps) {
  std::map<int, Hazards> by_base;
  for (int i = 0; i < std::ssize(launches_); ++i) {
    Launch& launch = launches_[i];
    const Problem& problem = launch.choice->problem();
    for (std::size_t slot = 0; slot < launch.operands.size(); ++slot) {
      const auto& [base, address] = launch.operands[slot];
      const Operand& operand = operand_at(problem, slot);
      if (operand.constant || (base >= 0 && base < input_count_)) continue;
      by_base[base].touch(i, range_of(position_of(address), operand.shape, operand.strides, operand.dtype),
                          slot < steps[i]->inputs.size() ? Access::read : Access::write, launch.after);
    }
    const ByteRange workspace{launch.workspace, launch.workspace + launch.selection->prepared.workspace_bytes};
    by_base[in_arena].touch(i, workspace, Access::write, launch.after);
    std::ranges::sort(launch.after);
    launch.after.erase(std::ranges::unique(launch.after).begin(), launch.after.end());
    std::erase(launch.after, i);
  }
}

bool Plan::is_stale() const {
  return std::ranges::any_of(launches_, [](const Launch& launch) {
    return launch.selection != &launch.choice->current() && launch.selection->name != launch.choice->current().name;
  });
}

int64_t Plan::constant_bytes() const {
  int64_t bytes = 0;
  for (const auto& buffer : std::set(constants_.begin(), constants_.end())) bytes += buffer->size();
  return bytes;
}

void Plan::resolve(const Launch& launch, const Context& context, std::vector<Address>& operands) {
  operands.clear();
  for (const auto& [base, address] : launch.operands) {
    operands.push_back(base == fixed
                           ? address
                           : (base == in_arena ? Inside::address(context.arena) : context.ends[base]) + address.offset);
  }
}

std::unique_ptr<Plan::Context> Plan::make_context(std::span<const Address> ends) const {
  auto context = std::make_unique<Context>(Context{
      .ends = {ends.begin(), ends.end()}, .arena = allocate_unpooled(device_, std::max<int64_t>(arena_bytes_, 1))});
  std::vector<BoundStep> steps;
  steps.reserve(launches_.size());
  for (const Launch& launch : launches_) {
    steps.push_back({.launcher = launch.selection->prepared.launcher,
                     .scalars = launch.scalars,
                     .workspace = Inside::address(context->arena) + launch.workspace,
                     .after = launch.after});
    resolve(launch, *context, steps.back().operands);
  }
  for (const int i : rebinding_) steps[i].rebinds = true;
  context->replay = Inside::state(device_).backend().record(std::move(steps));
  return context;
}

std::unique_ptr<Plan::Context> Plan::lease(const Queue& queue, std::span<const Address> ends) {
  std::unique_lock lock{mutex_};
  auto idle = std::ranges::find(idle_, &queue, [](const auto& context) { return context->last_queue; });
  const bool takes_any = Inside::state(device_).is_host() || idle_.size() >= most_idle_contexts;
  if (idle == idle_.end() && takes_any) idle = idle_.begin();
  if (idle == idle_.end()) {
    lock.unlock();
    return make_context(ends);
  }
  std::unique_ptr<Context> context = std::move(*idle);
  idle_.erase(idle);
  lock.unlock();

  if (std::ranges::equal(ends, context->ends)) return context;
  thread_local std::vector<Address> before;
  thread_local std::vector<Address> operands;
  before = context->ends;
  std::ranges::copy(ends, context->ends.begin());
  for (const int i : rebinding_) {
    const Launch& launch = launches_[i];
    const auto has_moved = [&](const Place& place) {
      return place.base >= 0 && before[place.base] != ends[place.base];
    };
    if (std::ranges::none_of(launch.operands, has_moved)) continue;
    resolve(launch, *context, operands);
    context->replay->rebind(i, {operands, launch.scalars, Inside::address(context->arena) + launch.workspace});
  }
  return context;
}

void Plan::launch(std::span<const Tensor* const> ends, StreamState& stream) {
  if (launches_.empty()) return;
  thread_local std::vector<Address> addresses;
  addresses.clear();
  for (const Tensor* end : ends) addresses.push_back(end == nullptr ? Address{} : Inside::address(*end));
  std::unique_ptr<Context> context = lease(stream.queue(), addresses);
  {
    Submission submission{stream};
    for (int i = 0; i < std::ssize(ends); ++i) {
      if (ends[i] != nullptr) submission.use(ends[i]->buffer(), i < input_count_ ? Access::read : Access::write);
    }
    for (const auto& [buffer, access] : externals_) submission.use(*buffer, access);
    submission.use(context->arena, Access::write);
    context->replay->launch(stream.queue());
    if (submission.is_capturing()) {
      // The captured work may run at any time from now on, so its context is never leased again.
      stream.device().keep_for_captured_work(shared_from_this());
      return stream.device().keep_for_captured_work(std::move(context));
    }
  }
  context->last_queue = &stream.queue();
  const std::scoped_lock lock{mutex_};
  idle_.push_back(std::move(context));
}

}  // namespace baton

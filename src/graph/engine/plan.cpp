#include "graph/engine/plan.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "graph/engine/bucket.hpp"

namespace baton {
namespace {

std::string formats_of(const Selection& selection) {
  std::string formats;
  for (const Packing& packing : selection.prepared.packings) {
    formats += static_cast<char>(packing.input);
    formats.append(reinterpret_cast<const char*>(&packing.bytes), sizeof packing.bytes);
    formats += packing.format;
  }
  return formats;
}

WeightStore::Request request_for(const Program& program, const Step& step, int slot, const Selection& selection,
                                 const SizeValues& sizes) {
  const Ref& ref = step.inputs[slot];
  WeightStore::Request request{{program.array_of(ref).constant, sizes(ref.offset)},
                               without_broadcast(evaluate(step.problem.inputs[slot], std::cref(sizes)))};
  std::ranges::copy_if(selection.prepared.packings, std::back_inserter(request.packings),
                       [&](const Packing& packing) { return packing.input == slot; });
  return request;
}

}  // namespace

Plan::Plan(std::shared_ptr<const GraphVariant> variant, SizeValues sizes, Selections selections,
           const Resources& resources)
    : variant_(std::move(variant)), sizes_(std::move(sizes)), selections_(std::move(selections)) {
  for (const SymOperand& output : variant_->program.outputs) outputs_.push_back(evaluate(output, std::cref(sizes_)));
  for (const LaunchGroup& group : variant_->groups) bytes_moved_ += sizes_(group.bytes_moved) * std::ssize(group.steps);
  place_arrays(resources.stacking_order);
  find_weights(resources);
}

void Plan::place_arrays(std::span<const int> order) {
  const std::vector<int>& arrays = variant_->arena_arrays;
  arena_contents_.reserve(arrays.size() + step_count());
  arena_contents_ = variant_->live_ranges;
  for (std::size_t i = 0; i < arrays.size(); ++i)
    arena_contents_[i].bytes = sizes_(variant_->program.arrays[arrays[i]].bytes);
  for (int step = 0; step < step_count(); ++step)
    arena_contents_.push_back({selection_of(step).prepared.workspace_bytes, step, step});
  // Arrays that grow with a state then keep their places for many steps, and so do the arrays above them.
  if (!variant_->in_place.empty()) {
    for (LiveRange& range : arena_contents_) range.bytes = rounded_to_bucket(range.bytes);
  }
  arena_bytes_ = order.empty() ? place_tightly(arena_contents_) : place_in_order(arena_contents_, order, step_count());
}

void Plan::find_weights(const Resources& resources) {
  const Program& program = variant_->program;
  std::vector<WeightStore::Request> requests;
  std::vector<std::pair<GroupWeights*, std::size_t>> places;  // For each request, with the number of its address.
  weights_.reserve(selections_.size());
  for (std::size_t group = 0; group < selections_.size(); ++group) {
    std::string formats = formats_of(*selections_[group]);
    if (resources.weights_from != nullptr && resources.weights_from->weights_[group]->formats == formats) {
      weights_.push_back(resources.weights_from->weights_[group]);
      continue;
    }
    const auto weights = std::make_shared<GroupWeights>(GroupWeights{std::move(formats)});
    weights_.push_back(weights);
    for (const int number : variant_->groups[group].steps) {
      const Step& step = program.steps[number];
      for (int slot = 0; slot < std::ssize(step.inputs); ++slot) {
        weights->addresses.emplace_back();
        if (!program.is_constant(step.inputs[slot]) || !variant_->does_work[number]) continue;
        requests.push_back(request_for(program, step, slot, *selections_[group], sizes_));
        places.emplace_back(weights.get(), weights->addresses.size() - 1);
      }
    }
  }

  const auto check_limit = [&](int64_t weight_bytes) {
    const int64_t bytes = checked_add(arena_bytes_, weight_bytes);
    if (!resources.memory_limit || bytes <= *resources.memory_limit) return;
    fail<OutOfMemory>("the graph needs {}, of which {} is its arena, but its memory limit is {}", format_bytes(bytes),
                      format_bytes(arena_bytes_), format_bytes(*resources.memory_limit));
  };
  if (requests.empty()) return check_limit(resources.weights.resident_bytes());
  const std::vector<std::shared_ptr<const Weight>> found = resources.weights.get(requests, check_limit);
  for (std::size_t i = 0; i < found.size(); ++i) {
    const auto [weights, place] = places[i];
    // A packed copy starts at the operand's element 0, so it cancels the offset that the step will add.
    weights->addresses[place] = found[i]->address + (requests[i].packings.empty() ? 0 : -requests[i].source.offset);
    weights->held.push_back(found[i]);
  }
}

int64_t Plan::weight_bytes() const {
  std::set<const Weight*> seen;
  int64_t bytes = 0;
  for (const auto& group : weights_) {
    for (const auto& weight : group->held) bytes += seen.insert(weight.get()).second ? weight->bytes : 0;
  }
  return bytes;
}

int64_t Plan::offset_of(const Ref& ref) const {
  const int place = variant_->place_in_arena[ref.array];
  return (place < 0 ? 0 : arena_contents_[place].offset) + sizes_(ref.offset);
}

Address Plan::address_of(int step, int slot, const Bindings& bindings) const {
  const Step& source = variant_->program.steps[step];
  const Ref& ref = source.ref_at(slot);
  const Array& array = variant_->program.array_of(ref);
  const int64_t offset = offset_of(ref);
  switch (array.role) {
    case Role::input: return bindings.ports[array.number] + offset;
    case Role::output: return bindings.ports[variant_->inputs.size() + array.number] + offset;
    case Role::external: return Internal::address(*array.buffer) + offset;
    case Role::constant: {
      const std::size_t first = variant_->place_in_group[step] * source.inputs.size();
      return weights_[variant_->group_of_step[step]]->addresses[first + slot] + offset;
    }
    default: return bindings.arena + offset;
  }
}

void Plan::bind_step(int step, const Bindings& bindings, BoundStep& bound) const {
  const Step& source = variant_->program.steps[step];
  bound.workspace = bindings.arena + workspace_of(step).offset;
  bound.scalars.clear();
  for (const SymScalar& scalar : source.scalars)
    bound.scalars.push_back(SymScalar::from_word(sizes_(scalar.word()), scalar.dtype()));
  bound.operands.clear();
  if (!source.is(Command::Kind::kernel)) {
    for (int slot = 0; slot < source.operand_count(); ++slot)
      bound.operands.push_back(address_of(step, slot, bindings));
    return;
  }
  for (const int slot : source.command->operand_slots) bound.operands.push_back(address_of(step, slot, bindings));
  for (const auto& [slot, name, dtype] : source.command->parameters) {
    const auto given = bindings.parameters.find(name);
    if (given != bindings.parameters.end())
      bound.scalars[slot] = is_floating(dtype) ? Scalar{given->second.real()} : given->second;
  }
}

void Plan::launch_steps(const Bindings& bindings, Queue& queue, const std::function<void(int)>& after_step) const {
  BoundStep bound;
  for (int step = 0; step < step_count(); ++step) {
    bind_step(step, bindings, bound);
    selection_of(step).prepared.launcher->launch(bound.arguments(), queue);
    after_step(step);
  }
}

std::size_t host_bytes_of_a_plan(const GraphVariant& variant) {
  constexpr std::size_t bytes_per_group = 2 << 10;
  return ((variant.groups.size() + 1) * bytes_per_group) + (2 * variant.program.steps.size() * sizeof(LiveRange));
}

}  // namespace baton

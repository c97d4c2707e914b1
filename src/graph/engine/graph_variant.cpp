#include "graph/engine/graph_variant.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "graph/engine/update_in_place.hpp"
#include "graph/ir/commands.hpp"
#include "graph/ir/run_seed.hpp"
#include "graph/passes/passes.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// A route may pack a constant only if the same elements are read at all sizes. A table that a gather reads is held as
/// it is anyway, so a product that is tied to it reads that form too. No route packs what it loads itself, such as
/// block-quantised weights.
void mark_constants(Program& program, bool has_free_sizes) {
  std::vector<bool> is_table(program.arrays.size());
  for (const Step& step : program.steps) {
    for (int slot = 0; slot < std::ssize(step.inputs); ++slot) {
      if (program.is_constant(step.inputs[slot]) && is_loaded(step.problem, slot))
        is_table[step.inputs[slot].array] = true;
    }
  }
  for (Step& step : program.steps) {
    for (int slot = 0; slot < std::ssize(step.inputs); ++slot) {
      SymOperand& input = step.problem.inputs[slot];
      const bool is_tied = step.is<SymMatmul>() && is_table[step.inputs[slot].array] && !is_loaded(step.problem, slot);
      input.constant = program.is_fixed_constant(step, slot) && !is_tied;
      input.shared_by_shapes = input.constant && has_free_sizes;
    }
  }
}

/// Steps with equal keys have equal problems at every size.
std::string group_key(const Program& program, const Step& step, const Preference& preference) {
  std::string key = formatted("{} {} {}", key_of(step.problem), preference.policy, preference.tuning);
  for (int slot = 0; slot < step.operand_count(); ++slot) {
    const Ref& ref = step.ref_at(slot);
    key += formatted(" {}+{}", program.array_of(ref).alignment, code_of(ref.offset % full_alignment));
  }
  return key;
}

bool keeps_alignment(const Step& step) {
  for (const SymSource* source : sources_of(step.problem)) {
    if (!plain_input(*source)) return false;
    const int slot = *plain_input(*source);
    const SymOperand& operand = step.operand_at(slot);
    const auto is_steady = [](SymInt bytes) { return (bytes % full_alignment).fixed().has_value(); };
    if (!is_steady(step.ref_at(slot).offset)) return false;
    for (int axis = 0; axis < operand.rank(); ++axis) {
      const SymInt stride = operand.strides[axis];
      if (!is_steady((is_one(stride) ? operand.shape[axis] : stride) * size_of(operand.dtype))) return false;
    }
  }
  return true;
}

std::vector<SymInt> free_sizes_of(const Step& step) {
  std::map<int64_t, SymInt> by_code;
  const auto note = [&](SymInt size) {
    if (!size.fixed()) by_code.emplace(code_of(size), size);
    return 0;
  };
  evaluate(step.problem, note);
  for (int slot = 0; slot < step.operand_count(); ++slot) note(step.ref_at(slot).offset % full_alignment);
  std::vector<SymInt> sizes;
  sizes.reserve(by_code.size());
  for (const auto& [code, size] : by_code) sizes.push_back(size);
  return sizes;
}

void group_steps(GraphVariant& variant, const GraphOptions& options) {
  std::unordered_map<std::string, int> numbers;
  for (const Step& step : variant.program.steps) {
    LaunchGroup group;
    int number = static_cast<int>(variant.groups.size());
    variant.does_work.push_back(does_work(step));
    if (step.command || !variant.does_work.back()) {
      group.command = std::make_shared<Selection>(Selection{.prepared = {launcher_of(step)}});
    } else {
      const bool takes_graph_route = step.policy.empty() && (step.is_product() || options.route == "own");
      group.preference = {.policy = takes_graph_route ? options.route : step.policy,
                          .tuning = step.tuning.value_or(options.tuning.value())};
      number = numbers.try_emplace(group_key(variant.program, step, group.preference), number).first->second;
    }
    if (number == std::ssize(variant.groups)) {
      group.bytes_moved = bytes_moved_by(step);
      if (!group.command) group.free_sizes = free_sizes_of(step);
      group.keeps_alignment = (!group.command && group.is_fixed()) || keeps_alignment(step);
      variant.groups.push_back(std::move(group));
    }
    variant.place_in_group.push_back(static_cast<int>(variant.groups[number].steps.size()));
    variant.groups[number].steps.push_back(static_cast<int>(variant.group_of_step.size()));
    variant.group_of_step.push_back(number);
  }
  variant.launch_count = std::ranges::count(variant.does_work, true);
}

std::vector<bool> outputs_read_by_steps(const Program& program) {
  std::vector<bool> is_read(program.outputs.size());
  for (const Step& step : program.steps) {
    for (const Ref& input : step.inputs) {
      if (program.array_of(input).role == Role::output) is_read[program.array_of(input).number] = true;
    }
  }
  return is_read;
}

SideEffects effects_of(const Program& program) {
  SideEffects effects;
  for (const Step& step : program.steps) {
    for (int slot = 0; slot < step.operand_count(); ++slot) {
      const int array = step.ref_at(slot).array;
      if (program.arrays[array].role != Role::external) continue;
      const ByteRange range = program.region_of(step, slot).range;
      effects.touched.add(range);
      effects.externals.try_emplace(array, Access::read);
      if (step.access_at(slot) == Access::read) continue;
      effects.written.add(range);
      effects.externals[array] = Access::write;
      effects.writes_externals = true;
    }
    if (!step.is(Command::Kind::kernel)) continue;
    effects.has_user_kernels |= !is_seed_command(*step.command);
    for (const auto& [slot, name, dtype] : step.command->parameters) effects.parameters.emplace(name, dtype);
  }
  return effects;
}

}  // namespace

void SideEffects::check_parameter(const std::string& name, const Scalar& value) const {
  const auto [first, last] = parameters.equal_range(name);
  if (first == last) fail("run: no kernel of the graph has a parameter {}", in_quotes(name));
  for (auto use = first; use != last; ++use) {
    if (is_floating(use->second)) continue;
    if (value.dtype() == DType::f64)
      fail<InvalidType>("run: parameter {} is an integer, but got {}", in_quotes(name), value.real());
    if (wrap_to(use->second, value.integer()) != value.integer())
      fail("run: parameter {} is {}, which can't hold {}", in_quotes(name), use->second, value.integer());
  }
}

std::map<int, LiveRange> live_ranges_of(const Program& program) {
  std::map<int, LiveRange> ranges;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    const Step& step = program.steps[number];
    for (int slot = 0; slot < step.operand_count(); ++slot) {
      const int array = step.ref_at(slot).array;
      if (program.arrays[array].is_in_arena())
        ranges.try_emplace(array, LiveRange{.first_step = number}).first->second.last_step = number;
    }
  }
  return ranges;
}

GraphVariant::GraphVariant(const RecordedGraph& graph, std::span<const int> order, const InputSignature& signature,
                           const GraphOptions& options, const Device& device)
    : signature_key(signature.key()) {
  Builder builder;
  builder.activation_codes = Internal::state(device).backend().description().activation_codes;
  if (signature.state().speculates) builder.allow_assumptions();
  const auto [given, capacities] = signature.declare(env, builder);
  inputs.assign(given.begin(), given.end());
  program = graph.program_for(builder, given, order);
  in_place = append_in_place(program, inputs, signature.state().links, capacities);
  const bool is_host = Internal::state(device).is_host();
  std::ranges::copy(update_in_place(program, inputs, signature.state().links, capacities, is_host),
                    std::back_inserter(in_place));
  // The names count too, so that runs with and without a state hold the weights in one form.
  const bool is_decoder = !in_place.empty() || std::ranges::any_of(graph.inputs, [](const Port& port) {
    return port.name.starts_with("past");
  });
  pass_counts = optimise(program, options, Internal::state(device).backend(), env, is_decoder);

  program.steps.shrink_to_fit();  // The passes leave about a tenth of the traced steps.
  mark_constants(program, has_free_sizes());
  group_steps(*this, options);
  for (const Step& step : program.steps) structure += joined(step.ops, "+") + ' ';
  structure = digest(structure);
  place_in_arena.assign(program.arrays.size(), -1);
  for (const auto& [array, range] : live_ranges_of(program)) {
    place_in_arena[array] = static_cast<int>(arena_arrays.size());
    arena_arrays.push_back(array);
    live_ranges.push_back(range);
  }
  is_output_read = outputs_read_by_steps(program);
  effects = effects_of(program);
}

bool GraphVariant::appends() const {
  return std::ranges::any_of(in_place, [](const InPlaceOutput& output) { return output.axis.has_value(); });
}

std::optional<int64_t> GraphVariant::decoded_length(const SizeValues& sizes) const {
  std::optional<int64_t> length;
  for (const auto& [input, output, axis, capacity, journal] : in_place) {
    if (!axis) continue;
    length = sizes(program.outputs[output].shape[*axis]);
    if (length == 1 || length != sizes(inputs[input].shape[*axis]) + 1) return std::nullopt;
  }
  return length;
}

InputLayouts GraphVariant::steps_later(std::span<const Port> ports, InputLayouts step, int64_t steps) const {
  int64_t length = 0;
  for (const auto& [input, output, axis, capacity, journal] : in_place) {
    if (!axis) continue;
    int64_t& past = step.operands[input]->shape[*axis];
    length = past + 1;
    past += steps;
  }
  // An attention mask covers the cache and the new position, and grows with them.
  for (int input = 0; input < std::ssize(ports); ++input) {
    std::optional<Operand>& operand = step.operands[input];
    const bool is_linked = std::ranges::count(step.state.links, input, &Link::input) > 0;
    if (is_linked || !operand || !ports[input].has_rank || !is_row_major(*operand)) continue;
    Dims shape = operand->shape;
    for (int axis = 0; axis < shape.size(); ++axis)
      shape[axis] += ports[input].shape[axis].size < 0 && shape[axis] == length ? steps : 0;
    operand = viewed(*operand, row_major(shape));
  }
  return step;
}

void GraphVariant::check_capacity(const SizeValues& sizes) const {
  std::vector<Link> full;
  for (const auto& [input, output, axis, capacity, journal] : in_place) {
    const int64_t length = axis ? sizes(program.outputs[output].shape[*axis]) : 0;
    if (length > sizes(capacity)) full.push_back({input, output, Capacity{*axis, length}});
  }
  if (!full.empty()) throw NeedsCapacity{std::move(full)};
}

Problem GraphVariant::problem_at(int step, const SizeValues& sizes) const {
  const Step& source = program.steps[step];
  Problem problem = evaluate(source.problem, std::cref(sizes));
  const auto alignment_at = [&](const Ref& ref) {
    return alignment_of(static_cast<std::uintptr_t>(program.array_of(ref).alignment | sizes(ref.offset)));
  };
  for (std::size_t i = 0; i < source.inputs.size(); ++i) problem.inputs[i].alignment = alignment_at(source.inputs[i]);
  for (std::size_t i = 0; i < source.outputs.size(); ++i)
    problem.outputs[i].operand.alignment = alignment_at(source.outputs[i]);
  return problem;
}

}  // namespace baton

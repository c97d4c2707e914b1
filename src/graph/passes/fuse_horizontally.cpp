// Horizontal fusion: matmuls of one tensor with several constant weights, such as the Q, K and V projections, become
// one wider matmul. The weights and biases of these siblings are concatenated along the columns, and each sibling's
// readers get a strided view of its band of the result's columns. Block-quantised weights are concatenated along their
// panels.
//
// The trap is that a band is not contiguous. A sibling is fused only if every reader's view can be expressed with the
// wider row pitch.
#include <algorithm>
#include <unordered_map>

#include "core/text.hpp"
#include "graph/ir/reindex.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/block_quantised.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// A band's width must be a multiple of this, so that each band starts aligned even after autocast to 16 bits.
constexpr int64_t band_multiple = full_alignment / 2;

/// A sibling's only loads are of block-quantised weights.
bool is_in_panels(const Step& step, int slot) { return is_loaded(step.problem, slot); }

bool varies_by_column(const Step& step, int slot) {
  return slot != plain_input(step.problem.as<SymMatmul>()->a) &&
         (is_in_panels(step, slot) || !is_zero(step.problem.inputs[slot].strides.back()));
}

bool has_joinable_weights(const Step& step) {
  const std::optional<int> weights = plain_input(step.problem.as<SymMatmul>()->b);
  if (weights) return varies_by_column(step, *weights);
  const Problem example = evaluate(step.problem, [](SymInt size) { return typical(size); });
  return block_quantised_b(example) && example.shape.back() % BlockQuantised::panel_columns == 0;
}

/// The reader's view `seen` of `stored`, adjusted for rows that are `pitch` elements apart.
std::optional<Viewed> seen_in_band(const SymOperand& stored, SymInt pitch, const SymOperand& seen, const Ref& ref) {
  SymDims wide = stored.shape;
  wide.back() = pitch;
  return Reindexing{stored, seen, ref.offset / size_of(stored.dtype)}.translate(
      {stored.shape, row_major(wide).strides});
}

bool can_be_read_in_a_band(const Program& program, const Usage& usage, const Step& step) {
  const SymOperand& stored = step.problem.outputs.front().operand;
  return std::ranges::all_of(usage.readers(step.outputs.front()), [&](int number) {
    const Step& reader = program.steps[number];
    for (int slot = 0; slot < std::ssize(reader.inputs); ++slot) {
      const Ref& ref = reader.inputs[slot];
      if (ref.array != step.outputs.front().array) continue;
      if (reader.command || !seen_in_band(stored, 2 * stored.shape.back(), reader.problem.inputs[slot], ref))
        return false;
    }
    return true;
  });
}

bool may_have_siblings(const Program& program, const Usage& usage, const Step& step) {
  if (!step.is<SymMatmul>() || step.outputs.size() != 1 || !step.policy.empty() || step.tuning) return false;
  const SymOutput& output = step.problem.outputs.front();
  if (!plain_input(step.problem.as<SymMatmul>()->a) || !has_joinable_weights(step) ||
      !program.is_temporary(step.outputs.front()) || !usage.is_movable(step) || !is_row_major(output.operand) ||
      is_zero(element_count(step.problem.shape)) ||
      step.problem.shape.back().fixed().value_or(1) % band_multiple != 0 || !is_pointwise(output.value)) {
    return false;
  }
  for (int slot = 0; slot < std::ssize(step.inputs); ++slot) {
    if (varies_by_column(step, slot) && !program.is_fixed_constant(step, slot)) return false;
  }
  return can_be_read_in_a_band(program, usage, step);
}

/// Gives the problem `columns` columns. The inputs that vary along them keep their strides.
void set_columns(Step& step, SymInt columns) {
  SymProblem& problem = step.problem;
  auto& matmul = std::get<SymMatmul>(problem.kind);
  problem.shape.back() = matmul.b.shape.back() = columns;
  for (int slot = 0; slot < std::ssize(step.inputs); ++slot) {
    if (is_in_panels(step, slot)) {
      problem.inputs[slot].shape[0] = columns / BlockQuantised::panel_columns;
    } else if (slot != plain_input(matmul.a)) {
      problem.inputs[slot].shape.back() = columns;
    }
  }
  SymOperand& output = problem.outputs.front().operand;
  output = viewed(output, row_major(problem.shape));
}

/// Siblings are the steps with equal keys.
std::string family_key(Step step) {
  set_columns(step, BlockQuantised::panel_columns);
  std::string key = formatted("{} {}", step.has_own_precision, key_of(step.scalars));
  for (int slot = 0; slot < std::ssize(step.inputs); ++slot) {
    SymOperand& input = step.problem.inputs[slot];
    if (varies_by_column(step, slot)) {
      input = viewed(input, row_major(without_broadcast(input).shape));
    } else {
      key += formatted(" {}: {}+{}", slot, step.inputs[slot].array, code_of(step.inputs[slot].offset));
    }
  }
  return key + key_of(step.problem);
}

/// Puts the siblings' constants in `slot` side by side, as that input of `merged`.
void join_constants(Program& program, std::span<const int> siblings, int slot, Step& merged) {
  Step recipe;
  std::vector<SymOperand> parts;
  for (const int number : siblings) {
    recipe.inputs.push_back(program.steps[number].inputs[slot]);
    parts.push_back(without_broadcast(program.steps[number].problem.inputs[slot]));
  }
  SymLowered joined = lower::Concat{.axis = is_in_panels(merged, slot) ? 0 : -1}.lower(parts);
  // The parts' own order of axes is ambiguous where they have a single panel.
  if (is_in_panels(merged, slot))
    joined.problem.outputs.front().operand.strides = row_major(joined.result.shape).strides;
  recipe.problem = joined.problem;
  recipe.scalars = joined.scalars;
  merged.inputs[slot] = program.add({.role = Role::constant, .constant = program.recipe_for(recipe)});
  SymOperand& input = merged.problem.inputs[slot];
  input = viewed(
      input, is_in_panels(merged, slot) ? row_major(input.shape) : broadcast_to(joined.result, input.shape).value());
}

void point_readers_at(Program& program, const Usage& usage, const Step& sibling, Ref band, SymInt pitch) {
  const SymOperand& stored = sibling.problem.outputs.front().operand;
  for (const int number : usage.readers(sibling.outputs.front())) {
    Step& reader = program.steps[number];
    for (int slot = 0; slot < std::ssize(reader.inputs); ++slot) {
      if (reader.inputs[slot].array != sibling.outputs.front().array) continue;
      SymOperand& seen = reader.problem.inputs[slot];
      const Viewed view = seen_in_band(stored, pitch, seen, reader.inputs[slot]).value();
      seen = viewed(seen, view.layout);
      reader.inputs[slot] = {band.array, band.offset + view.offset * size_of(stored.dtype)};
    }
  }
}

/// The fused step takes the first sibling's position. That is valid because all siblings read the same temporaries.
void merge(Program& program, const Usage& usage, std::span<const int> siblings) {
  Step merged = program.steps[siblings.front()];
  SymInt columns = 0;
  for (const int number : siblings) columns += program.steps[number].problem.shape.back();
  set_columns(merged, columns);
  for (int slot = 0; slot < std::ssize(merged.inputs); ++slot) {
    if (varies_by_column(merged, slot)) join_constants(program, siblings, slot, merged);
  }
  const int64_t size = size_of(merged.problem.outputs.front().operand.dtype);
  Ref band = merged.outputs.front() = program.add({.bytes = element_count(merged.problem.shape) * size});
  for (const int number : siblings) {
    const Step& sibling = program.steps[number];
    point_readers_at(program, usage, sibling, band, columns);
    band.offset += sibling.problem.shape.back() * size;
    if (number != siblings.front()) merged.append_names(sibling);
  }
  program.steps[siblings.front()] = std::move(merged);
}

}  // namespace

int fuse_horizontally(Program& program, int depth, std::span<const int> groups) {
  const Usage usage{program};
  std::vector<std::vector<int>> families;
  std::unordered_map<std::string, std::size_t> open_family;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    const Step& step = program.steps[number];
    const int group = groups.empty() ? 0 : groups[number];
    if (group < 0 || !may_have_siblings(program, usage, step)) continue;
    const auto [known, is_new] = open_family.try_emplace(formatted("{} {}", group, family_key(step)), families.size());
    const auto most_siblings = std::min<int64_t>(depth / std::ssize(step.ops), max_operands - 1);
    if (is_new || std::ssize(families[known->second]) >= most_siblings) {
      known->second = families.size();
      families.emplace_back();
    }
    families[known->second].push_back(number);
  }

  std::vector<bool> is_absorbed(program.steps.size());
  for (const std::vector<int>& siblings : families) {
    if (siblings.size() > 1) merge(program, usage, siblings);
    for (const int number : std::span{siblings}.subspan(1)) is_absorbed[number] = true;
  }
  return program.erase_steps(is_absorbed);
}

}  // namespace baton

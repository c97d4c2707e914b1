// Elementwise fusion: inlines Maps into the Map or Reduce that reads them.
//
// A group starts at one step, its root, and grows backward through the writers of its inputs. Each absorbed Map's
// operands are reindexed into the root's index space (reindex.hpp). The Exprs are built once, when the group is
// complete, so the pass takes linear time.
//
// The trap is a result with readers outside the group. An earlier reader blocks the fusion. A later one makes the
// result an extra output of the fused step.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "graph/ir/reindex.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/cost.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// A Map that is read through a broadcast is recomputed for each element that reads it, so it is inlined only if it has
/// at most this many operations.
constexpr int most_repeated_functions = 2;

/// A GPU keeps a row of up to this many elements in registers, and so computes an inlined Map just once.
constexpr int64_t longest_kept_row = 4096;

/// One view that the group reads, in the root's index space.
struct GroupInput {
  Ref ref;
  SymOperand operand;
  bool is_loaded = false;  ///< Accessed by `load`, so it keeps its own shape and must be in memory.
  int reader = 0;          ///< The first step found that reads it.
  std::optional<Expr> value;
  bool is_absorbed = false;
};

struct Member {
  int step;
  int wire;  ///< The wire that this step computes, or -1 for the root.
  std::vector<int> inputs;
  std::vector<Expr> indices;
  bool is_also_stored = false;
};

struct Traits {
  std::vector<bool> is_loaded;
  bool uses_index = false;
  int loads = 0;
};

Traits traits_of(const SymProblem& problem) {
  Traits traits{.is_loaded = std::vector<bool>(problem.inputs.size())};
  for (const Expr& value : all_values(problem)) {
    traits.uses_index |= contains(value, Op::index);
    if (!contains(value, Op::load)) continue;
    for_each_node(value, [&](const Expr& node) {
      if (node.op() != Op::load) return;
      traits.is_loaded[node.slot()] = true;
      ++traits.loads;
    });
  }
  return traits;
}

/// Loads are repeated in each pass of a reduction, and keep its axes from merging into one long row. Either alone is
/// cheaper than storing the result, if there is one load. A blend of several bears neither.
bool is_slow_under(const Reduce& reduce, int loads) {
  const bool has_passes = reduce.reductions.size() > 1;
  const bool has_short_rows = reduce.axes > 1;
  return loads > 1 ? has_passes || has_short_rows : loads == 1 && has_passes && has_short_rows;
}

/// Whether the step is a norm or a softmax of short, contiguous rows.
bool is_short_norm(const Step& step) {
  if (!step.is<Reduce>() || step.outputs.size() != 1 || step.problem.as<Reduce>()->axes != 1) return false;
  const SymOperand& result = step.problem.outputs.front().operand;
  const std::optional<int64_t> length = step.problem.shape.back().fixed();
  return length > 1 && length <= longest_kept_row && known_equal(result.shape, step.problem.shape) &&
         is_one(result.strides.back());
}

class Fusion {
 public:
  Fusion(Program& program, const Usage& usage, std::vector<int>& owners, int root, FuseInto kind)
      : program_(program), usage_(usage), owners_(owners), root_(root), kind_(kind), cost_(program.steps[root]) {
    const Step& step = program.steps[root];
    const Traits traits = traits_of(step.problem);
    Member& member = members_.emplace_back(Member{.step = root, .wire = -1});
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      member.inputs.push_back(connect({step.inputs[i], step.problem.inputs[i], traits.is_loaded[i], root}));
    }
    operand_count_ = wires_.size() + step.outputs.size();
    scalar_count_ = step.scalars.size();
  }

  /// Absorbs writers from the latest to the earliest, so that all of a step's readers have been considered before it.
  /// Returns how many it absorbed.
  int grow(int depth) {
    for (int before = root_;;) {
      int next = -1;
      for (int i = 0; i < std::ssize(wires_); ++i) {
        const int writer = usage_.writer(wires_[i].ref);
        if (writer >= 0 && writer < before && (next < 0 || writer > usage_.writer(wires_[next].ref))) next = i;
      }
      if (next < 0) return static_cast<int>(members_.size()) - 1;
      before = usage_.writer(wires_[next].ref);
      Step& writer = program_.steps[before];
      if (!writer.is<Map>() || owners_[before] != before) continue;
      const char* blocker = (cost_ + FusionCost{writer}).exceeds(depth) ? too_deep : try_to_absorb(next, before);
      if (blocker != nullptr) program_.note_blocker(writer, program_.steps[wires_[next].reader], blocker);
    }
  }

  Step fuse();

 private:
  int connect(const GroupInput& wire) {
    const auto known = std::ranges::find_if(wires_, [&](const GroupInput& other) {
      return other.ref == wire.ref && other.is_loaded == wire.is_loaded && other.operand.dtype == wire.operand.dtype &&
             same_elements(other.operand, wire.operand);
    });
    if (known != wires_.end()) return static_cast<int>(known - wires_.begin());
    wires_.push_back(wire);
    return static_cast<int>(wires_.size()) - 1;
  }

  /// Returns null on success, or else the reason why the writer can't be absorbed.
  const char* try_to_absorb(int wire, int writer);

  Program& program_;
  const Usage& usage_;
  std::vector<int>& owners_;
  int root_;
  FuseInto kind_;
  FusionCost cost_;
  std::vector<GroupInput> wires_;
  std::vector<Member> members_;
  std::size_t operand_count_;
  std::size_t scalar_count_;
};

const char* Fusion::try_to_absorb(int wire, int writer) {
  const Step& step = program_.steps[writer];
  const Step& root = program_.steps[root_];
  const Ref ref = wires_[wire].ref;
  const auto is_of_array = [&](const GroupInput& other) { return other.ref.array == ref.array; };
  const auto comes_earlier = [&](int reader) { return owners_[reader] < root_; };
  if (step.outputs.size() != 1 || std::ranges::any_of(usage_.readers(ref), comes_earlier)) return has_other_readers;
  if (!usage_.is_movable(step)) return is_held_in_place;
  if (!step.policy.empty() && step.policy != root.policy) return names_a_route;
  if (wires_[wire].is_loaded || std::ranges::count_if(wires_, is_of_array) > 1) return views_differ;
  const SymOperand& stored = step.problem.outputs.front().operand;
  const Reindexing reindexing{stored, wires_[wire].operand, ref.offset / size_of(stored.dtype)};
  Member member{.step = writer, .wire = wire};
  member.is_also_stored = !program_.is_temporary(ref) ||
                          std::ranges::any_of(usage_.readers(ref), [&](int reader) { return owners_[reader] > root_; });
  if (member.is_also_stored && (kind_ == FuseInto::reductions || !reindexing.is_one_to_one())) return has_other_readers;
  // A norm has no fast way to gather, or to read across its rows.
  if (kind_ == FuseInto::norms && !is_pointwise(step.problem.outputs.front().value)) return has_other_readers;
  if (typical(element_count(root.problem.shape)) > typical(element_count(stored.shape)) &&
      function_count(output_values(step.problem)) > most_repeated_functions) {
    return "it is read through a broadcast, and would be computed many times";
  }

  const Traits traits = traits_of(step.problem);
  const auto* reduce = root.problem.as<Reduce>();
  if (reduce != nullptr && is_slow_under(*reduce, traits.loads))
    return "the reduction would gather slowly, or several times";
  for (int axis = 0; traits.uses_index && axis < stored.rank(); ++axis) {
    const std::optional<Expr> index = reindexing.translate_index(axis);
    if (!index) return views_differ;
    member.indices.push_back(*index);
  }
  std::vector<GroupInput> carried;
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    GroupInput& input =
        carried.emplace_back(GroupInput{step.inputs[i], step.problem.inputs[i], traits.is_loaded[i], writer});
    if (input.is_loaded) continue;
    const std::optional<Viewed> view = reindexing.translate(input.operand);
    if (!view || (kind_ == FuseInto::norms && typical(view->layout.strides.back()) > 1)) return views_differ;
    input.operand = viewed(input.operand, view->layout);
    input.ref.offset += view->offset * size_of(input.operand.dtype);
  }

  const std::size_t wires_before = wires_.size();
  for (const GroupInput& input : carried) member.inputs.push_back(connect(input));
  const std::size_t operands = operand_count_ + (wires_.size() - wires_before) - (member.is_also_stored ? 0 : 1);
  if (operands > max_operands || scalar_count_ + step.scalars.size() > max_scalars) {
    wires_.resize(wires_before);
    return too_many_operands;
  }
  operand_count_ = operands;
  scalar_count_ += step.scalars.size();
  cost_ = cost_ + FusionCost{step};
  wires_[wire].is_absorbed = true;
  owners_[writer] = root_;
  members_.push_back(std::move(member));
  return nullptr;
}

Step Fusion::fuse() {
  Step fused = program_.steps[root_];
  fused.ops.clear();
  fused.nodes.clear();
  fused.inputs.clear();
  fused.scalars.clear();
  fused.problem.inputs.clear();
  for (GroupInput& wire : wires_) {
    if (wire.is_absorbed) continue;
    fused.inputs.push_back(wire.ref);
    wire.value = add_input(fused.problem, wire.operand);
  }

  std::vector<SymOutput> stored;
  for (const auto& member : std::views::reverse(members_)) {
    const Step& step = program_.steps[member.step];
    const int first_scalar = static_cast<int>(fused.scalars.size());
    fused.scalars.insert(fused.scalars.end(), step.scalars.begin(), step.scalars.end());
    fused.append_names(step);
    const Replacer replace = [&](const Expr& node) -> std::optional<Expr> {
      if (node.op() == Op::read) return wires_[member.inputs[node.slot()]].value;
      if (node.op() == Op::load) return with_slot(node, wires_[member.inputs[node.slot()]].value->slot());
      if (node.op() == Op::scalar) return with_slot(node, first_scalar + node.slot());
      if (node.op() == Op::index && member.wire >= 0) return member.indices[node.slot()];
      return without_noop_cast(node);
    };
    if (member.wire < 0) {
      rewrite_values(fused.problem, replace);
      continue;
    }
    GroupInput& wire = wires_[member.wire];
    const SymOutput output{rewrite(step.problem.outputs.front().value, replace), wire.operand};
    wire.value = as_if_stored(output);
    if (!member.is_also_stored) continue;
    stored.push_back(output);
    fused.outputs.push_back(wire.ref);
  }
  fused.problem.outputs.insert(fused.problem.outputs.end(), stored.begin(), stored.end());
  if (fused.problem.as<Map>() != nullptr) fused.name = program_.steps[members_.back().step].name;
  finish_fusing(fused);
  return fused;
}

}  // namespace

int fuse_maps(Program& program, FuseInto readers, int depth) {
  const Usage usage{program};
  std::vector<int> owners(program.steps.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (int root = static_cast<int>(program.steps.size()) - 1; root >= 0; --root) {
    const Step& step = program.steps[root];
    const bool takes_maps = readers == FuseInto::maps         ? step.is<Map>()
                            : readers == FuseInto::reductions ? step.is<Reduce>()
                                                              : is_short_norm(step);
    if (!takes_maps || owners[root] != root) continue;
    Fusion fusion{program, usage, owners, root, readers};
    if (fusion.grow(depth) > 0) program.steps[root] = fusion.fuse();
  }
  std::vector<bool> is_absorbed(owners.size());
  for (int i = 0; i < std::ssize(owners); ++i) is_absorbed[i] = owners[i] != i;
  return program.erase_steps(is_absorbed);
}

}  // namespace baton

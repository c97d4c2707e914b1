// Concat elimination: a step whose result is a part of a concatenation writes it straight into its place there, and
// that result's other readers find it there too. Parts that can't be placed, such as the graph's inputs, are copied.
//
// The trap is that the concatenation then has several writers, so it becomes a scratch array. No pass that moves or
// fuses steps looks through one, and so this pass comes after those.
#include <set>

#include "graph/ir/reindex.hpp"
#include "graph/passes/passes.hpp"

namespace baton {
namespace {

/// One operand of a Concat, and its place in the result.
struct Part {
  Ref from;
  SymOperand source;
  Ref to;
  SymOperand target;
};

/// Parts that are neighbours in their source too, such as the halves of a Split, become one.
std::vector<Part> parts_of(const Step& concat) {
  const SymOperand& result = concat.problem.outputs.front().operand;
  const SymDims& first = concat.problem.inputs.front().shape;
  int axis = 0;
  while (axis < result.rank() && known_equal(first[axis], result.shape[axis])) ++axis;
  if (axis == result.rank()) return {};

  std::vector<Part> parts;
  Ref to = concat.outputs.front();
  const auto end_of = [&](Ref ref, const SymOperand& operand) {
    ref.offset += operand.shape[axis] * operand.strides[axis] * size_of(operand.dtype);
    return ref;
  };
  for (std::size_t slot = 0; slot < concat.inputs.size(); ++slot) {
    const SymOperand& source = concat.problem.inputs[slot];
    const Part part{concat.inputs[slot], source, to, viewed(result, {source.shape, result.strides})};
    to = end_of(to, part.target);
    if (!parts.empty() && end_of(parts.back().from, parts.back().source) == part.from &&
        known_equal(parts.back().source.strides, source.strides)) {
      parts.back().source.shape[axis] += source.shape[axis];
      parts.back().target.shape = parts.back().source.shape;
    } else {
      parts.push_back(part);
    }
  }
  return parts;
}

/// Whether kernels can move `after` in the same vectors as `before`.
bool keeps_vectors(const SymOperand& before, const SymOperand& after, SymInt offset) {
  const auto is_aligned = [](SymInt bytes) { return is_zero(bytes % full_alignment); };
  for (int axis = 0; axis < before.rank(); ++axis) {
    if (is_one(before.shape[axis]) || known_equal(before.strides[axis], after.strides[axis])) continue;
    if (is_one(before.strides[axis]) || !is_aligned(after.strides[axis] * size_of(after.dtype))) return false;
  }
  return is_aligned(offset);
}

class Placer {
 public:
  explicit Placer(Program& program) : program_(program), usage_(program) {}

  /// Places the Concat's parts, unless too few of them can be.
  void eliminate(int number) {
    const Step& concat = program_.steps[number];
    const std::vector<Part> parts = parts_of(concat);
    std::vector<std::vector<Edit>> placings;
    std::vector<Step> copies;
    std::set<int> sources;
    int64_t balance = 0;  // The elements that are placed, less those that are copied.
    for (const Part& part : parts) {
      // Placing a source redirects all that read it, so a second part of the same array can't be copied from there.
      if (!sources.insert(part.from.array).second) return;
      placings.push_back(edits_to_place(part, number));
      if (placings.back().empty()) copies.push_back(copy_of(part, concat));
      balance += typical(element_count(part.source.shape)) * (placings.back().empty() ? -1 : 1);
    }
    if (copies.size() == parts.size() || (copies.size() > 1 && balance < 0)) return;

    program_.arrays[concat.outputs.front().array].role = Role::scratch;
    concatenations_.insert(concat.outputs.front().array);
    for (const std::vector<Edit>& edits : placings) std::ranges::for_each(edits, std::bind_front(&Placer::apply, this));
    copies_[number] = std::move(copies);
  }

  /// For each eliminated Concat, the copies that replace it.
  std::map<int, std::vector<Step>> take_copies() { return std::move(copies_); }

  /// A Concat that an outer one has placed writes into a scratch array already.
  bool is_candidate(const Step& step) const {
    if (!step.is<Map>() || step.ops.size() != 1 || step.ops.front() != "concat" || !step.policy.empty()) return false;
    const Ref& result = step.outputs.front();
    return !step.is_ordered() && (program_.is_temporary(result) || concatenations_.contains(result.array));
  }

 private:
  /// A new place for one operand of one step.
  struct Edit {
    int step;
    int slot;
    Ref ref;
    SymOperand operand;
  };

  static Step copy_of(const Part& part, const Step& concat) {
    return {.name = concat.name,
            .ops = concat.ops,
            .problem = {Map{}, part.source.shape, {part.source}, {{Expr::read(0, part.source.dtype), part.target}}},
            .inputs = {part.from},
            .outputs = {part.to},
            .nodes = concat.nodes};
  }

  /// The edits of the part's writer and of its other readers. There are none if it can't be placed.
  std::vector<Edit> edits_to_place(const Part& part, int concat) const {
    const int writer = usage_.writer(part.from);
    const int64_t size = size_of(part.source.dtype);
    const bool is_whole = is_zero(part.from.offset) && is_dense(part.source) &&
                          known_equal(element_count(part.source.shape) * size, program_.array_of(part.from).bytes);
    if (!program_.is_temporary(part.from) || writer < 0 || !is_whole) return {};

    std::set<int> users{usage_.readers(part.from).begin(), usage_.readers(part.from).end()};
    users.erase(concat);
    // After autocast a part may be wider than the result. Its writer can round it, if nothing else needs the wide form.
    const bool is_retyped = part.source.dtype != part.target.dtype;
    if (is_retyped && !users.empty()) return {};
    users.insert(writer);

    std::vector<Edit> edits;
    for (const int number : users) {
      const Step& step = program_.steps[number];
      // An eliminated Concat's copies read this part where it is now.
      if (copies_.contains(number) || step.command || step.is<SymAttention>() || !step.policy.empty()) return {};
      for (int slot = 0; slot < step.operand_count(); ++slot) {
        if (step.ref_at(slot).array != part.from.array) continue;
        const SymOperand& before = step.operand_at(slot);
        const auto view = Reindexing{part.source, before, step.ref_at(slot).offset / size}.translate(part.target);
        if (!view || before.dtype != part.source.dtype) return {};
        const Edit edit{number,
                        slot,
                        {part.to.array, part.to.offset + (view->offset * size_of(part.target.dtype))},
                        viewed(part.target, view->layout)};
        if (!keeps_vectors(before, edit.operand, part.to.offset)) return {};
        edits.push_back(edit);
      }
    }
    return edits;
  }

  void apply(const Edit& edit) {
    Step& step = program_.steps[edit.step];
    step.ref_at(edit.slot) = edit.ref;
    step.operand_at(edit.slot) = edit.operand;
  }

  Program& program_;
  Usage usage_;
  std::set<int> concatenations_;
  std::map<int, std::vector<Step>> copies_;
};

}  // namespace

int place_concat_parts(Program& program) {
  Placer placer{program};
  // Outer concatenations go first, so that an inner one's parts are placed in the outermost.
  for (int number = static_cast<int>(program.steps.size()) - 1; number >= 0; --number) {
    if (placer.is_candidate(program.steps[number])) placer.eliminate(number);
  }
  return program.replace_steps(placer.take_copies());
}

}  // namespace baton

#include "problem/simplify.hpp"

#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// The shapes and layouts whose leading axes are the problem's own, and so must change together.
struct Space {
  std::vector<Dims*> shapes;
  std::vector<Layout*> layouts;

  void add_inputs_read_by(Problem& problem, std::span<const Expr> values) {
    for (const Instruction& instruction : flatten(values).instructions) {
      Layout* input = instruction.op == Op::read ? &problem.inputs[instruction.slot] : nullptr;
      if (input != nullptr && std::ranges::find(layouts, input) == layouts.end()) layouts.push_back(input);
    }
  }

  void permute(const Dims& axes) const {
    for (Dims* shape : shapes) *shape = permuted(*shape, axes);
    for (Layout* layout : layouts) *layout = permuted(*layout, axes);
  }

  void insert_unit(int axis) const {
    for (Dims* shape : shapes) shape->insert(axis, 1);
    for (Layout* layout : layouts) {
      layout->shape.insert(axis, 1);
      layout->strides.insert(axis, 0);
    }
  }

  /// Whether one stride can step through `axis` and the one after it.
  bool can_merge(int axis) const {
    return std::ranges::all_of(layouts, [&](const Layout* layout) {
      return layout->shape[axis] == 1 || layout->shape[axis + 1] == 1 ||
             layout->strides[axis] == layout->strides[axis + 1] * layout->shape[axis + 1];
    });
  }

  void merge(int axis) const {
    const auto merge_extents = [&](Dims& shape) {
      shape[axis] *= shape[axis + 1];
      shape.erase(axis + 1);
    };
    for (Dims* shape : shapes) merge_extents(*shape);
    for (Layout* layout : layouts) {
      layout->strides.erase(layout->shape[axis + 1] == 1 ? axis + 1 : axis);
      merge_extents(layout->shape);
    }
  }

  /// Merges what it can among the axes from `first` up to `last`, and returns how many are left.
  int merge_within(int first, int last) const {
    int left = last - first;
    for (int axis = last - 2; axis >= first; --axis) {
      if (!can_merge(axis)) continue;
      merge(axis);
      --left;
    }
    return left;
  }
};

Space space_of(Problem& problem, std::span<const Expr> values) {
  Space space{.shapes = {&problem.shape}};
  for (Output& output : problem.outputs) space.layouts.push_back(&output.operand);
  space.add_inputs_read_by(problem, values);
  return space;
}

void shift_indices(Problem& problem) {
  rewrite_values(problem, [](const Expr& node) {
    return node.op() == Op::index ? std::optional{Expr::index(node.slot() + 1)} : std::nullopt;
  });
}

void simplify_map(Problem& problem, bool keep_axes) {
  const Space space = space_of(problem, all_values(problem));
  if (problem.shape.empty()) space.insert_unit(0);
  if (keep_axes) return;
  space.permute(memory_order(problem.outputs.front().operand));
  space.merge_within(0, problem.shape.size());
}

void simplify_reduce(Problem& problem, Reduce& reduce, bool keep_axes) {
  const Space space = space_of(problem, all_values(problem));
  if (!keep_axes) {
    const int kept = problem.shape.size() - reduce.axes;
    reduce.axes = space.merge_within(kept, problem.shape.size());
    space.merge_within(0, kept);
  }
  if (reduce.axes == 0) {
    space.insert_unit(problem.shape.size());
    reduce.axes = 1;
  }
  if (reduce.axes == problem.shape.size()) {
    space.insert_unit(0);
    shift_indices(problem);
  }
}

void simplify_matmul(Problem& problem, Matmul& matmul) {
  Space rows = space_of(problem, output_values(problem));
  rows.shapes.push_back(&matmul.a.shape);
  rows.add_inputs_read_by(problem, {&matmul.a.value, 1});
  Space weights{.shapes = {&matmul.b.shape}};
  weights.add_inputs_read_by(problem, {&matmul.b.value, 1});

  Space both = rows;
  both.shapes.push_back(&matmul.b.shape);
  both.layouts.insert(both.layouts.end(), weights.layouts.begin(), weights.layouts.end());

  for (int axis = both.merge_within(0, problem.shape.size() - 2) - 1; axis >= 0; --axis) {
    const bool is_shared = std::ranges::all_of(weights.layouts, [&](const Layout* b) { return b->strides[axis] == 0; });
    if (!is_shared || !rows.can_merge(axis)) return;
    rows.merge(axis);
    matmul.b.shape.erase(axis);
    for (Layout* b : weights.layouts) {
      b->shape.erase(axis);
      b->strides.erase(axis);
    }
  }
}

void require_reads_apart_from_loads(const Problem& problem) {
  std::map<int, Op> uses;
  for (const Instruction& instruction : flatten(all_values(problem)).instructions) {
    if (uses_input(instruction.op) &&
        uses.try_emplace(instruction.slot, instruction.op).first->second != instruction.op)
      fail<Error>("{}: input {} is both read and loaded, which is a fault in Baton", summary_of(problem),
                  instruction.slot);
  }
}

void zero_unit_strides(Problem& problem) {
  const auto zero = [](Layout& layout) {
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (layout.shape[axis] == 1) layout.strides[axis] = 0;
    }
  };
  for (Operand& input : problem.inputs) zero(input);
  for (Output& output : problem.outputs) zero(output.operand);
}

}  // namespace

void swap_axes(Problem& problem, int first, int second) {
  Dims order = identity_axes(problem.shape.size());
  std::swap(order[first], order[second]);
  space_of(problem, all_values(problem)).permute(order);
}

Problem simplify(Problem problem) {
  require_reads_apart_from_loads(problem);
  zero_unit_strides(problem);
  const bool keep_axes = contains(all_values(problem), Op::index);
  if (problem.as<Map>() != nullptr) {
    simplify_map(problem, keep_axes);
  } else if (auto* reduce = std::get_if<Reduce>(&problem.kind)) {
    simplify_reduce(problem, *reduce, keep_axes);
  } else if (auto* matmul = std::get_if<Matmul>(&problem.kind); matmul != nullptr && !keep_axes) {
    simplify_matmul(problem, *matmul);
  }
  return problem;
}

}  // namespace baton

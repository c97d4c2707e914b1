#include "problem/simplify.hpp"

#include <algorithm>
#include <map>

#include "core/symbolic/sym_int.hpp"
#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// The shapes and layouts whose leading axes are the problem's own, and so must change together.
template <class Int>
struct Space {
  std::vector<BasicDims<Int>*> shapes;
  std::vector<BasicLayout<Int>*> layouts;

  void add_inputs_read_by(BasicProblem<Int>& problem, std::span<const Expr> values) {
    for_each_node(values, [&](const Expr& node) {
      BasicLayout<Int>* input = node.op() == Op::read ? &problem.inputs[node.slot()] : nullptr;
      if (input != nullptr && std::ranges::find(layouts, input) == layouts.end()) layouts.push_back(input);
    });
  }

  void permute(const Dims& axes) const {
    for (BasicDims<Int>* shape : shapes) *shape = permuted(*shape, axes);
    for (BasicLayout<Int>* layout : layouts) *layout = permuted(*layout, axes);
  }

  void insert_unit(int axis) const {
    for (BasicDims<Int>* shape : shapes) shape->insert(axis, 1);
    for (BasicLayout<Int>* layout : layouts) {
      layout->shape.insert(axis, 1);
      layout->strides.insert(axis, 0);
    }
  }

  /// Whether one stride can step through `axis` and the one after it.
  bool can_merge(int axis) const {
    return std::ranges::all_of(layouts, [&](const BasicLayout<Int>* layout) {
      return is_one(layout->shape[axis]) || is_one(layout->shape[axis + 1]) ||
             known_equal(layout->strides[axis], layout->strides[axis + 1] * layout->shape[axis + 1]);
    });
  }

  void merge(int axis) const {
    const auto merge_extents = [&](BasicDims<Int>& shape) {
      shape[axis] *= shape[axis + 1];
      shape.erase(axis + 1);
    };
    for (BasicDims<Int>* shape : shapes) merge_extents(*shape);
    for (BasicLayout<Int>* layout : layouts) {
      layout->strides.erase(is_one(layout->shape[axis + 1]) ? axis + 1 : axis);
      merge_extents(layout->shape);
    }
  }

  /// Merges adjacent axes in [first, last) where the strides allow, and returns how many are left.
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

template <class Int>
Space<Int> space_of(BasicProblem<Int>& problem, std::span<const Expr> values) {
  Space<Int> space{.shapes = {&problem.shape}};
  for (BasicOutput<Int>& output : problem.outputs) space.layouts.push_back(&output.operand);
  space.add_inputs_read_by(problem, values);
  return space;
}

template <class Int>
void shift_indices(BasicProblem<Int>& problem) {
  rewrite_values(problem, [](const Expr& node) {
    return node.op() == Op::index ? std::optional{Expr::index(node.slot() + 1)} : std::nullopt;
  });
}

template <class Int>
void permute_indices(BasicProblem<Int>& problem, const Dims& order) {
  const Dims new_axis = inverted(order);
  rewrite_values(problem, [&](const Expr& node) {
    return node.op() == Op::index ? std::optional{Expr::index(static_cast<int>(new_axis[node.slot()]))} : std::nullopt;
  });
}

template <class Int>
void simplify_map(BasicProblem<Int>& problem, bool keep_axes) {
  const Space<Int> space = space_of(problem, all_values(problem));
  if (problem.shape.empty()) space.insert_unit(0);
  const Dims order = memory_order(problem.outputs.front().operand);
  space.permute(order);
  if (!keep_axes) {
    space.merge_within(0, problem.shape.size());
  } else if (!std::ranges::is_sorted(order)) {
    permute_indices(problem, order);
  }
}

template <class Int>
void simplify_reduce(BasicProblem<Int>& problem, Reduce& reduce, bool keep_axes) {
  const Space<Int> space = space_of(problem, all_values(problem));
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

template <class Int>
void simplify_matmul(BasicProblem<Int>& problem, BasicMatmul<Int>& matmul) {
  Space<Int> rows = space_of(problem, output_values(problem));
  rows.shapes.push_back(&matmul.a.shape);
  rows.add_inputs_read_by(problem, {&matmul.a.value, 1});
  Space<Int> weights{.shapes = {&matmul.b.shape}};
  weights.add_inputs_read_by(problem, {&matmul.b.value, 1});

  Space<Int> both = rows;
  both.shapes.push_back(&matmul.b.shape);
  both.layouts.insert(both.layouts.end(), weights.layouts.begin(), weights.layouts.end());

  for (int axis = both.merge_within(0, problem.shape.size() - 2) - 1; axis >= 0; --axis) {
    const bool is_shared =
        std::ranges::all_of(weights.layouts, [&](const BasicLayout<Int>* b) { return is_zero(b->strides[axis]); });
    if (!is_shared || !rows.can_merge(axis)) return;
    rows.merge(axis);
    matmul.b.shape.erase(axis);
    for (BasicLayout<Int>* b : weights.layouts) {
      b->shape.erase(axis);
      b->strides.erase(axis);
    }
  }
}

template <class Int>
void simplify_pool(BasicProblem<Int>& problem, BasicPool<Int>& pool) {
  const std::optional<int> slot = plain_input(pool.image);
  if (!slot) return;
  const BasicDims<Int>& strides = problem.inputs[*slot].strides;
  if (typical(strides[1]) <= 0 || typical(strides[1]) >= typical(strides[2])) return;
  Space<Int> space = space_of(problem, all_values(problem));
  space.shapes.push_back(&pool.image.shape);
  space.permute({0, 2, 1, 3});
  BasicWindow<Int>& window = pool.window;
  for (auto* pair : {&window.size, &window.stride, &window.dilation}) std::ranges::reverse(*pair);
  for (auto* pair : {&window.pad_before, &window.pad_after}) std::ranges::reverse(*pair);
}

void require_reads_apart_from_loads(std::span<const Expr> values) {
  if (!contains(values, Op::load)) return;
  std::map<int, Op> uses;
  for_each_node(values, [&](const Expr& node) {
    if (uses_input(node.op()) && uses.try_emplace(node.slot(), node.op()).first->second != node.op())
      fail<Error>("a problem's input {} is both read and loaded, which is a fault in Baton", node.slot());
  });
}

template <class Int>
void zero_unit_strides(BasicProblem<Int>& problem) {
  const auto zero = [](BasicLayout<Int>& layout) {
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (is_one(layout.shape[axis])) layout.strides[axis] = 0;
    }
  };
  for (BasicOperand<Int>& input : problem.inputs) zero(input);
  for (BasicOutput<Int>& output : problem.outputs) zero(output.operand);
}

}  // namespace

void permute_map(Problem& map, const Dims& order) {
  space_of(map, all_values(map)).permute(order);
  permute_indices(map, order);
}

void swap_axes(Problem& problem, int first, int second) {
  Dims order = identity_axes(problem.shape.size());
  std::swap(order[first], order[second]);
  space_of(problem, all_values(problem)).permute(order);
}

template <class Int>
BasicProblem<Int> simplify(BasicProblem<Int> problem) {
  const std::vector<Expr> values = all_values(problem);
  require_reads_apart_from_loads(values);
  zero_unit_strides(problem);
  const bool keep_axes = contains(values, Op::index);
  if (problem.template as<Map>() != nullptr) {
    simplify_map(problem, keep_axes);
  } else if (auto* reduce = std::get_if<Reduce>(&problem.kind)) {
    simplify_reduce(problem, *reduce, keep_axes);
  } else if (auto* matmul = std::get_if<BasicMatmul<Int>>(&problem.kind); matmul != nullptr && !keep_axes) {
    simplify_matmul(problem, *matmul);
  } else if (auto* pool = std::get_if<BasicPool<Int>>(&problem.kind); pool != nullptr && !keep_axes) {
    simplify_pool(problem, *pool);
  }
  return problem;
}

template Problem simplify(Problem);
template BasicProblem<SymInt> simplify(BasicProblem<SymInt>);

}  // namespace baton

#include "cpu/evaluator/blend.hpp"

#include <utility>

namespace baton::cpu {
namespace {

class BlendFinder {
 public:
  BlendFinder(const Problem& problem, const Listing& listing, std::span<const Varies> varies, Plane plane)
      : problem_(problem), listing_(listing), varies_(varies), plane_(plane) {}

  /// Multiplies out the sums. `tap` holds the weights that have been met on the way down.
  bool add(int instruction, Blend::Tap tap, int depth = 0) {
    const Instruction& node = listing_.instructions[instruction];
    if (node.op == Op::load) return add_load(node, tap);
    if (depth > Blend::max_taps) return false;
    if (node.op == Op::add) return add(node.arguments[0], tap, depth + 1) && add(node.arguments[1], tap, depth + 1);
    return node.op == Op::multiply && add_weight(node.arguments[1], tap) && add(node.arguments[0], tap, depth + 1);
  }

  Blend blend;

 private:
  /// Whether the instruction reads a contiguous list with an entry for each column.
  bool lists_columns(int instruction) const {
    const Instruction& node = listing_.instructions[instruction];
    return node.op == Op::read && !varies_[instruction].down && size_of(node.dtype) >= 4 &&
           problem_.inputs[node.slot].strides[plane_.column_axis] == 1;
  }

  bool add_weight(int instruction, Blend::Tap& tap) const {
    constexpr int most_row_weights = 2;
    if (!varies_[instruction].across) {
      tap.weights.push_back(instruction);
      return tap.weights.size() <= most_row_weights;
    }
    if (tap.column_weight_slot >= 0 || !lists_columns(instruction)) return false;
    tap.column_weight_slot = listing_.instructions[instruction].slot;
    return true;
  }

  bool add_load(const Instruction& load, Blend::Tap& tap) {
    int column_axis = -1;
    tap.indices = load.arguments;
    for (int axis = 0; axis < load.arguments.size(); ++axis) {
      const auto [down, across] = varies_[load.arguments[axis]];
      if (across && (down || column_axis >= 0)) return false;
      if (across) column_axis = axis;
      if (down) tap.row_axes |= 1U << axis;
    }
    if (column_axis < 0 || load.dtype != DType::f32 || blend.taps.size() == Blend::max_taps) return false;
    const int column_index = std::exchange(tap.indices[column_axis], -1);
    if (lists_columns(column_index) && listing_.instructions[column_index].dtype == DType::i64) {
      tap.column_index_slot = listing_.instructions[column_index].slot;
    } else if (tap.column_weight_slot >= 0 || !is_whole_run(problem_, listing_, load, column_axis, plane_)) {
      return false;
    }
    int64_t depth_stride = 0;
    for (int axis = 0; axis < load.arguments.size(); ++axis) {
      const Instruction& index = listing_.instructions[load.arguments[axis]];
      if (index.op == Op::index && index.slot == plane_.depth_axis)
        depth_stride += problem_.inputs[load.slot].strides[axis];
    }
    if (blend.taps.empty()) blend = {load.slot, column_axis, {}, depth_stride};
    blend.taps.push_back(tap);
    return blend.slot == load.slot && blend.column_axis == column_axis && blend.depth_stride == depth_stride &&
           (tap.column_index_slot < 0) == (blend.taps.front().column_index_slot < 0);
  }

  const Problem& problem_;
  const Listing& listing_;
  std::span<const Varies> varies_;
  Plane plane_;
};

}  // namespace

bool is_whole_run(const Problem& problem, const Listing& listing, const Instruction& load, int axis, Plane plane) {
  const Instruction& index = listing.instructions[load.arguments[axis]];
  const Operand& input = problem.inputs[load.slot];
  return index.op == Op::index && index.slot == plane.column_axis && input.strides[axis] == 1 &&
         input.shape[axis] >= problem.shape[plane.column_axis];
}

std::optional<Blend> blend_at(const Problem& problem, const Listing& listing, std::span<const Varies> varies,
                              int instruction, Plane plane) {
  BlendFinder finder{problem, listing, varies, plane};
  if (!finder.add(instruction, {})) return std::nullopt;
  const std::vector<Blend::Tap>& taps = finder.blend.taps;
  const bool copies = listing.instructions[instruction].op == Op::load &&
                      problem.inputs[finder.blend.slot].strides[finder.blend.column_axis] == 1;
  return copies || taps.size() % 2 == 0 ? std::optional{std::move(finder.blend)} : std::nullopt;
}

}  // namespace baton::cpu

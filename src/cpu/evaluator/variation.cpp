#include "cpu/evaluator/variation.hpp"

namespace baton::cpu {

std::vector<Varies> variation_of(const Problem& problem, const Listing& listing, Plane plane, Variation results) {
  std::vector<Varies> all;
  all.reserve(listing.instructions.size());
  for (const Instruction& node : listing.instructions) {
    Varies own;
    if (node.op == Op::index) own = {node.slot == plane.row_axis, node.slot == plane.column_axis};
    if (node.op == Op::result) own = {results != Variation::uniform, results == Variation::by_element};
    if (node.op == Op::read) {
      const Dims& strides = problem.inputs[node.slot].strides;
      const auto moves = [&](int axis) { return axis >= 0 && axis < strides.size() && strides[axis] != 0; };
      own = {moves(plane.row_axis), moves(plane.column_axis)};
    }
    for (const int argument : node.arguments) {
      own.down |= all[argument].down;
      own.across |= all[argument].across;
    }
    all.push_back(own);
  }
  return all;
}

}  // namespace baton::cpu

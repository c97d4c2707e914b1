// Hoists index arithmetic out of a Map, into a table for each axis.
//
// Resize and a reflecting or wrapping Pad are Maps that compute, for every element, where to load it from, with integer
// divisions that cost far more than the load. But each such index, and each interpolation weight, depends on the
// position along one axis only. Computing it once for each position leaves the Map with reads of small tables and a
// gather.
#pragma once

#include "cpu/evaluator/plane.hpp"
#include "cpu/kernels/kernels.hpp"

namespace baton::cpu {

struct AxisTables {
  static constexpr int max_tables = 48;

  /// The Map with a read in place of each hoisted Expr. The tables follow its own inputs.
  Problem map;

  struct Axis {
    int axis;
    /// Has the original inputs, and the Map's shape with 1 on the other axes. Its outputs are the next few tables.
    Problem tables;
  };
  std::vector<Axis> axes;
};

/// Nothing if there is nothing worth hoisting. `plane` is that of the tiles in which the Map will be evaluated.
std::optional<AxisTables> hoist_axis_tables(const Kernels& kernels, const Problem& map, Plane plane);

}  // namespace baton::cpu

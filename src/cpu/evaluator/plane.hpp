#pragma once

namespace baton::cpu {

/// The two axes of the index space that a tile spans. The rows' may be `none`.
struct Plane {
  static constexpr int none = -1;

  int row_axis = none;
  int column_axis = 0;

  /// A copy's tile may be several small planes deep. Along this axis only the places of its source and target change.
  int depth_axis = none;
};

}  // namespace baton::cpu

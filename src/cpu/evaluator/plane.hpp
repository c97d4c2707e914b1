#pragma once

namespace baton::cpu {

/// The two axes of the index space that a tile spans. The rows' may be `none`.
struct Plane {
  static constexpr int none = -1;

  int row_axis = none;
  int column_axis = 0;
};

}  // namespace baton::cpu

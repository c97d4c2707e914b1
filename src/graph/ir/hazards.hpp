// Data hazards (read after write, write after read, write after write): finds which earlier steps a step must wait for,
// from the bytes that each reads and writes.
#pragma once

#include <map>
#include <vector>

#include "runtime/block.hpp"
#include "runtime/byte_range.hpp"

namespace baton {

/// Tracks one address space. Add the steps in program order.
class Hazards {
 public:
  /// Notes the access, and appends to `after` the steps that it races with. The list may have duplicates, and may
  /// include `step` itself.
  void touch(int step, const ByteRange& range, Access access, std::vector<int>& after);
  /// As `touch`, but adds false dependencies where exact ones would make the number of edges quadratic.
  void touch_sparingly(int step, const ByteRange& range, Access access, std::vector<int>& after);
  /// The latest step that such an access would race with, or -1.
  int latest_race(const ByteRange& range, Access access) const;

 private:
  struct History {
    int writer = -1;
    std::vector<int> readers;
  };

  std::map<int64_t, History>::iterator cut_at(int64_t position);

  /// Disjoint byte intervals: each entry covers from its key up to the next key.
  std::map<int64_t, History> pieces_;
};

}  // namespace baton

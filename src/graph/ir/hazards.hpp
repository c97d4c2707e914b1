// Finds which earlier steps a step must wait for, from the bytes that each reads and writes.
#pragma once

#include <map>
#include <vector>

#include "runtime/block.hpp"
#include "runtime/byte_range.hpp"

namespace baton {

/// For one address space. Steps come in order.
class Hazards {
 public:
  /// Notes the access, and appends to `after` the steps that it races with. They may repeat, or be `step` itself.
  void touch(int step, const ByteRange& range, Access access, std::vector<int>& after);
  /// The same, with some needless order where that keeps many steps from each waiting for many others.
  void touch_sparingly(int step, const ByteRange& range, Access access, std::vector<int>& after);
  /// The latest step that such an access would race with, or -1.
  int latest_race(const ByteRange& range, Access access) const;

 private:
  struct History {
    int writer = -1;
    std::vector<int> readers;
  };

  std::map<int64_t, History>::iterator cut_at(int64_t position);

  /// Each holds from its key to the next.
  std::map<int64_t, History> pieces_;
};

}  // namespace baton

// Places arrays in one block of memory, the arena, so that those whose live ranges don't meet can share it.
//
// Finding a tight placement takes quadratic time. So it is done once for a bucket of sizes, and only its stacking order
// is kept. Stacking arrays of any other sizes in that order is always valid, takes about linear time, and stays tight
// while the sizes are near.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace baton {

struct LiveRange {
  std::int64_t bytes = 0;
  int first_step = 0;
  int last_step = 0;  ///< The last that uses it.
  std::int64_t offset = 0;
};

/// Sets each offset, to a multiple of the allocation alignment, and returns the size of the arena.
std::int64_t place_tightly(std::span<LiveRange> arrays);

/// The numbers of placed arrays, from the lowest offset up. Empty ones come last.
std::vector<int> stacking_order(std::span<const LiveRange> arrays);
/// As `place_tightly`, but each array in turn goes on top of those that are live with it.
std::int64_t place_in_order(std::span<LiveRange> arrays, std::span<const int> order, int step_count);

/// No arena is smaller than this: the most bytes that are live at one step.
std::int64_t largest_live_set(std::span<const LiveRange> arrays);

}  // namespace baton

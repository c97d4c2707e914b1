// Lays arrays out in one block of memory, so that those whose lifetimes don't meet can share it.
#pragma once

#include <cstdint>
#include <span>

namespace baton {

struct Lodger {
  std::int64_t bytes = 0;
  int first_step = 0;
  int last_step = 0;  ///< The last that uses it.
  std::int64_t offset = 0;
};

/// Sets each offset, to a multiple of the allocation alignment, and returns the size of the block.
std::int64_t lay_out(std::span<Lodger> lodgers);
/// No layout is smaller than this: the most bytes that are live at one step.
std::int64_t largest_live_set(std::span<const Lodger> lodgers);

}  // namespace baton

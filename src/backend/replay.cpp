#include "backend/replay.hpp"

#include <algorithm>
#include <bitset>

namespace baton {

void serialize_steps(std::span<BoundStep> steps) {
  for (int i = 1; i < std::ssize(steps); ++i) steps[i].after = {i - 1};
}

void drop_implied_order(std::span<BoundStep> steps) {
  // Bit d of a step's set says that it depends, perhaps transitively, on the step d places before it.
  constexpr int horizon = 2048;
  std::vector<std::bitset<horizon>> follows(steps.size());
  for (int i = 0; i < std::ssize(steps); ++i) {
    for (const int earlier : steps[i].after) follows[i] |= follows[earlier] << (i - earlier);
    std::erase_if(steps[i].after, [&](int earlier) { return i - earlier < horizon && follows[i][i - earlier]; });
    for (const int earlier : steps[i].after) {
      if (i - earlier < horizon) follows[i].set(i - earlier);
    }
  }
}

std::vector<std::vector<int>> waves_of(std::span<const BoundStep> steps) {
  std::vector<std::vector<int>> waves;
  std::vector<std::size_t> wave_of(steps.size());
  for (int i = 0; i < std::ssize(steps); ++i) {
    for (const int earlier : steps[i].after) wave_of[i] = std::max(wave_of[i], wave_of[earlier] + 1);
    if (wave_of[i] == waves.size()) waves.emplace_back();
    waves[wave_of[i]].push_back(i);
  }
  return waves;
}

}  // namespace baton

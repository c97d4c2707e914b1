#include "backend/replay.hpp"

#include <algorithm>

namespace baton {

void put_in_single_file(std::span<BoundStep> steps) {
  for (int i = 1; i < std::ssize(steps); ++i) steps[i].after = {i - 1};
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

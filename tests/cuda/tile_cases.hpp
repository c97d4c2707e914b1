// Cases for what the standard ones are too small to reach: several tiles for each block, clusters and split-K.
#pragma once

#include "check/cases.hpp"

namespace baton::cuda {

std::vector<Case> tile_cases();

/// These and the standard cases.
std::vector<Case> all_cases();

}  // namespace baton::cuda

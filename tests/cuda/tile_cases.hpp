// Cases for what the standard ones are too small to reach: several tiles for each block, clusters, parts and slices.
#pragma once

#include "check/cases.hpp"

namespace baton::cuda {

std::vector<Case> tile_cases();

}  // namespace baton::cuda

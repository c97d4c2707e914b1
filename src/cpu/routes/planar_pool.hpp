// Pooling of planes, with a pixel in each lane.
#pragma once

#include "cpu/routes/routes.hpp"

namespace baton::cpu {

bool can_pool_planes(const Problem& problem);
Prepared prepare_planar_pool(const Machine& machine, const Problem& problem, int threads);
double planar_pool_cycles(const Machine& machine, const Problem& problem, int threads);

}  // namespace baton::cpu

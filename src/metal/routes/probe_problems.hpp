// The small problems on which a route is probed.
#pragma once

#include "problem/problem.hpp"

namespace baton::metal {

/// Problems of the same kind as `problem` that the route of this name takes. Each has one dense output. Their sizes are
/// not multiples of a tile, and where the route can split its work into passes, one of them is split.
std::vector<Problem> probe_problems(std::string_view route, const Problem& problem);

/// Equal for two calls that get the same problems from `probe_problems`.
std::string probe_key(std::string_view route, const Problem& problem);

}  // namespace baton::metal

// Rewrites a traced program so that a cache is updated in its linked input's buffer, at positions that are data.
#pragma once

#include "graph/engine/append_in_place.hpp"

namespace baton {

/// As `append_in_place`, which it follows, for the outputs that are a `lower::CacheUpdate` of their inputs. If there
/// are any, the program gets two more outputs, which are its journal: see journal.hpp. On the host, any other such
/// output becomes a copy and a Scatter, which are several times as fast there as the Map.
std::vector<InPlaceOutput> update_in_place(Program& program, std::span<const SymOperand> inputs,
                                           std::span<const Link> links, std::span<const SymInt> capacities,
                                           bool is_host);

}  // namespace baton

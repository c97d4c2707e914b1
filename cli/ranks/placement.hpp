// How the ranks of a job divide their machines, and share what one of them has tuned.
#pragma once

#include "commands/common.hpp"
#include "ranks.hpp"

namespace baton::cli {

/// Gives this rank its share of its machine's cores, and the next of its GPUs in turn. Every rank calls it, before it
/// uses any device.
Device place_rank(Ranks& ranks, const Request& request);

/// The first rank on each kind of device calls `tune`, and what that adds to its store reaches the others' stores.
/// Gives whether this rank was one.
bool tune_once_for_each_kind(Ranks& ranks, const Device& device, const std::function<void()>& tune);

}  // namespace baton::cli

// How the ranks of a job divide their machines, and share what one of them has tuned.
#pragma once

#include "commands/common.hpp"
#include "ranks.hpp"

namespace baton::cli {

/// Gives this rank an equal share of its machine's cores, and one of its GPUs round-robin. Every rank calls it, before
/// it uses any device.
Device place_rank(Ranks& ranks, const Request& request);

/// The first rank on each kind of device calls `tune`, and what that adds to its store reaches the others' stores.
/// Returns whether this rank tuned.
bool tune_once_for_each_kind(Ranks& ranks, const Device& device, const std::function<void()>& tune);

}  // namespace baton::cli

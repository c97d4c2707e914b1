// The CPU as a graph with a limit on its threads sees it.
#pragma once

#include <optional>

#include "baton/device.hpp"

namespace baton {

/// The device that offers the routes for `device` under such a limit. For a GPU, or without a limit, that is `device`
/// itself. It has its own cost model and tuning results, and its launchers take the CPU's own buffers and streams.
Device with_thread_limit(const Device& device, std::optional<int> threads);

}  // namespace baton

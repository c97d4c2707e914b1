// Running branches side by side helps small steps, and costs large ones a little. The device's clock decides.
#pragma once

#include "backend/backend.hpp"

namespace baton {

/// Records `steps`. If some may run side by side, a few early launches run them in single file instead, and the replay
/// keeps to whichever was faster. No launch waits for that, and the results are the same bits either way.
std::unique_ptr<Replay> record_in_faster_order(Backend& backend, std::vector<BoundStep> steps);

}  // namespace baton

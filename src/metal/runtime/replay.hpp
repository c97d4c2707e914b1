// A command buffer runs only once, so a replay encodes its steps anew: in waves, with one barrier between waves.
#pragma once

#include "backend/replay.hpp"

namespace baton::metal {

std::unique_ptr<Replay> record(std::vector<BoundStep> steps);

}  // namespace baton::metal

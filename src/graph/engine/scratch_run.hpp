// A whole run of a plan on memory of its own, so that the autotuner can time a route among its real neighbours.
#pragma once

#include "graph/engine/plan.hpp"

namespace baton {

/// The plan has no side effects. Its inputs are zeros. Throws OutOfMemory.
TimedWork scratch_run(std::shared_ptr<const Plan> plan, const GraphOptions& options, const Device& device);

}  // namespace baton

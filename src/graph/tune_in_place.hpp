// Times routes where they will run. On a GPU a short kernel's cost depends on its neighbours: whether the two fit on a
// multiprocessor together, and what they leave in the cache. A contest, which repeats one kernel, sees neither.
#pragma once

#include <functional>

#include "graph/plan.hpp"

namespace baton {

/// The graph's plan, with a selection for each step.
using Planner = std::function<std::shared_ptr<Plan>(std::span<const Selection* const>)>;

/// Tries the runners-up of each of `measured` in whole runs on scratch memory, and promotes those that make a run
/// faster. `choices` has one for each step, or null. `ends` are the graph's inputs, and then its outputs.
void tune_in_place(const Device& device, std::span<const std::shared_ptr<Choice>> choices,
                   std::span<Choice* const> measured, std::span<const Operand> ends, const Planner& planner);

}  // namespace baton

// The journal is the undo log of a run that overwrites rows of its state's caches. It is the run's last two ports: the
// numbers of those rows, and their old contents. A number is negative until its row has been saved.
#pragma once

#include "graph/engine/plan.hpp"

namespace baton {

bool has_journal(const GraphVariant& variant);

/// Queues this before the run's first step.
void clear_journal(std::span<const Tensor* const> ports, Queue& queue);

/// Waits for the run, however far it got, and puts back what it overwrote.
void roll_back(const Plan& plan, std::span<const Tensor* const> ports, const Stream* stream);

}  // namespace baton

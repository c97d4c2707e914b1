// Turns the families' candidates, and the vendors' libraries, into the routes that the back end offers.
#pragma once

#include "cuda/runtime/context.hpp"

namespace baton::cuda {

/// As `Backend::offer`, and also for a Chain.
void offer_routes(Context& context, const Problem& problem, Offers& offers);

}  // namespace baton::cuda

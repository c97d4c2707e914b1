// Runs a Chain unfused, as its leader and then its follower. Every back end can, and its fused routes must beat this.
#pragma once

#include "routing/routes.hpp"

namespace baton {

/// Adds a route for each route of the product, with "+apart" after its name. A name in `query` is that of the
/// product's route.
void offer_chain_apart(const Backend& backend, const Problem& chain, RouteQuery query, Offers& offers);

}  // namespace baton

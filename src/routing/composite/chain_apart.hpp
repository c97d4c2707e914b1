// A Chain as its two problems in turn, which any back end can run, and which its own routes must beat.
#pragma once

#include "backend/backend.hpp"

namespace baton {

/// Adds a route for each of the product's, with "+apart" after its name.
void offer_chain_apart(const Backend& backend, const Problem& chain, Offers& offers);

}  // namespace baton

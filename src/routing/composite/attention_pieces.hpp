// Unfused attention: a product, a softmax and a product. Every device can run it. It stores the scores, so a long
// sequence runs in blocks of queries.
#pragma once

#include "routing/routes.hpp"

namespace baton {

/// Adds routes of the family "pieces". Throws Unsupported if the device can't run one of the three steps. `wanted`, if
/// not empty, is "FIRST;SECOND": the routes of the two products.
void offer_attention_in_pieces(const Backend& backend, const Problem& problem, std::string_view wanted, Offers& offers);

}  // namespace baton

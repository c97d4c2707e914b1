// Attention as a product, a softmax and a product, which every device can run. It stores the whole matrix of scores.
#pragma once

#include "backend/backend.hpp"

namespace baton {

/// Adds routes of the family "pieces". Throws Unsupported if the device can't run one of the three.
void offer_attention_in_pieces(const Backend& backend, const Problem& problem, Offers& offers);

}  // namespace baton

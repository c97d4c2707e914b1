// Masks for the cases of an Attention.
#pragma once

#include "check/cases.hpp"

namespace baton::cases {

/// The case with the score `fill` wherever a key is more than `behind` before its query, or more than `ahead` after it.
Case with_window(Case base, int64_t behind, int64_t ahead, double fill);

/// The case with a pattern in its last input, which is a mask. An additive mask holds `fill` where it hides a key.
Case with_mask(Case base, double fill, const std::function<bool(const Dims& index)>& is_visible);

}  // namespace baton::cases

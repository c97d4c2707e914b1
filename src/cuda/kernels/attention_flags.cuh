// What is known of all the scores in one tile of an Attention.
#pragma once

/// As TileFlag in backend/attention_masks.hpp.
constexpr int tile_unmasked = 1, tile_absent = 2, tile_hidden = 4, tile_anchored = 8;

/// Each score is either unmasked or hidden, and the summary has a bit that says which.
constexpr int tile_binary = 16;

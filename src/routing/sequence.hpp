// Several problems, launched in turn as one route.
#pragma once

#include "backend/route.hpp"

namespace baton {

/// Where a piece finds an operand: it is one of the whole problem's, or a temporary in the workspace.
struct Location {
  static constexpr int workspace = -1;

  int operand = workspace;
  int64_t offset = 0;
};

struct Piece {
  Route route;
  std::vector<Location> operands;

  /// If not empty, the piece is no step of the sequence: it packs its first operand, a constant, into this format.
  std::string packed_format;
  int64_t packed_bytes = 0;
};

/// A route with the name and nature of `core` that runs `pieces`, of which `core` is one. All get the same scalars.
/// The temporaries take the first `temporary_bytes` of the workspace.
Route in_sequence(const Route& core, std::vector<Piece> pieces, int64_t temporary_bytes);

}  // namespace baton

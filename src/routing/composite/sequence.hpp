// Several problems, launched in turn as one route.
#pragma once

#include "backend/route.hpp"
#include "problem/problem.hpp"

namespace baton {

/// Where a piece finds an operand: it is one of the whole problem's, or a temporary in the workspace.
struct Location {
  static constexpr int workspace = -1;

  int operand = workspace;
  int64_t offset = 0;
};

struct SequenceStep {
  Route route;
  std::vector<Location> operands;
  int first_scalar = 0;  ///< Of the whole problem's, the one that is its scalar 0.

  /// If not empty, the piece is no step of the sequence: it packs its first operand, a constant, into this format.
  std::string packed_format;
  int64_t packed_bytes = 0;
};

/// A problem, and where its operands lie.
struct Subproblem {
  Problem problem;
  std::vector<Location> inputs;
  std::vector<Location> outputs;
  int first_scalar = 0;

  static Subproblem whole(const Problem& problem);
  /// Appends an input, and returns a read of it.
  Expr add(const Operand& operand, Location location);
  /// Drops the inputs that no Expr uses.
  void compact();
  SequenceStep run_by(Route route) const;
};

struct Temporaries {
  int64_t bytes = 0;

  Location reserve(const Operand& operand);
};

/// A route with the name and nature of `core` that runs `pieces`.
/// The temporaries take the first `temporary_bytes` of the workspace.
Route in_sequence(const Route& core, std::vector<SequenceStep> pieces, int64_t temporary_bytes);

}  // namespace baton

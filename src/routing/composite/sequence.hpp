// A composite route: several problems, launched one after another as one route.
#pragma once

#include "backend/location.hpp"
#include "problem/problem.hpp"

namespace baton {

struct SequenceStep {
  Route route;
  std::vector<Location> operands;
  int first_scalar = 0;  ///< The number, among the whole problem's scalars, of this step's scalar 0.

  /// If not empty, the step runs once and not at each launch: it packs its first operand, a constant, into this format.
  std::string packed_format;
  int64_t packed_bytes = 0;
};

/// A part of a larger problem, and where its operands are.
struct Subproblem {
  Problem problem;
  std::vector<Location> inputs;
  std::vector<Location> outputs;
  int first_scalar = 0;

  static Subproblem whole(Problem problem);
  /// Appends an input, and returns a read of it.
  Expr add(const Operand& operand, Location location);
  /// Removes the inputs that no Expr uses.
  void compact();
  SequenceStep run_by(Route route) const;
};

/// Reserves a temporary array with the layout of `operand`.
Location reserve_array(WorkspaceLayout& workspace, const Operand& operand);

/// A route that runs `steps`, with the name and flags of `core`. The steps' own workspace follows `temporaries`.
Route in_sequence(const Route& core, std::vector<SequenceStep> steps, WorkspaceLayout temporaries);

}  // namespace baton

// Builds the "+stage", "+split" and "+patches" routes, by moving work out of a problem's core into Maps.
#pragma once

#include "routing/composite/sequence.hpp"
#include "routing/routes.hpp"

namespace baton {

/// The back end's own routes for a simplified problem, each with a usable prediction.
Offers backend_offers(const Backend& backend, const Problem& problem, RouteQuery query);

/// A problem from which Maps are split off, to run before and after what is left of it: the core. Its functions throw
/// Unsupported if the device can't run such a Map.
class Splitter {
 public:
  Splitter(const Backend& backend, Problem problem) : backend_(backend), core_(Subproblem::whole(std::move(problem))) {}

  // Each of these returns whether it found anything to split off.

  /// Stages the sources that are computed from one `shared_by_shapes` constant alone. See `routes_for`.
  bool stage_shared_constants();
  /// Stages the other sources that are not contiguous and aligned.
  bool stage_sources();
  bool gather_patches();
  bool split_epilogue();

  // The means for other rewrites of the core.

  Subproblem& subproblem() { return core_; }
  /// Stores `value`, an Expr of `inputs`, as `staged`. Returns the core's read of that array, which it sees as `view`.
  Expr stage(const Expr& value, const std::vector<Operand>& inputs, Operand staged, const Layout& view);
  /// Lets the core write its one output as `staged`, which a Map then copies into place.
  void stage_output(const Operand& staged);
  Location reserve(const Operand& temporary) { return reserve_array(temporaries_, temporary); }
  /// Adds a Map that runs after the core.
  void append(const Subproblem& map) { after_.push_back(step_for(map)); }

  const Problem& core() const { return core_.problem; }
  /// Turns a route for the core into one for the whole problem.
  Route wrap(const Route& core) const;

 private:
  struct MapStep {
    SequenceStep general;
    std::optional<Route> standby;  ///< Used with a standby core, so that the whole sequence needs no compiling.
  };

  void stage_source(Source& source, const Problem& owner);
  MapStep step_for(const Subproblem& map) const;

  const Backend& backend_;
  Subproblem core_;
  std::vector<MapStep> before_;
  std::vector<MapStep> after_;
  WorkspaceLayout temporaries_;
};

}  // namespace baton

// The back-end interface: a schedule of launches, recorded once and replayed many times, as a CUDA graph is.
#pragma once

#include "backend/route.hpp"

namespace baton {

/// A launch that owns its arguments.
struct BoundStep {
  std::shared_ptr<const Launcher> launcher;
  std::vector<Address> operands;
  std::vector<Scalar> scalars;
  Address workspace;

  /// The steps that this one depends on. Directly or transitively, they include every earlier step whose memory it
  /// touches. Independent steps may run concurrently, and running all steps in the order given is always right.
  std::vector<int> after;

  /// Whether its operands or scalars are expected to change between launches.
  bool rebinds = false;

  Arguments arguments() const { return {operands, scalars, workspace}; }
  void bind(const Arguments& arguments) {
    operands.assign(arguments.operands.begin(), arguments.operands.end());
    scalars.assign(arguments.scalars.begin(), arguments.scalars.end());
    workspace = arguments.workspace;
  }
};

/// Makes each step depend on just the one before it.
void serialize_steps(std::span<BoundStep> steps);

/// Transitive reduction: removes the dependencies that others imply. A redundant dependency on a very distant step may
/// remain.
void drop_implied_order(std::span<BoundStep> steps);

/// The steps' numbers, grouped by their depth in the dependency graph. The steps of one group are independent.
std::vector<std::vector<int>> waves_of(std::span<const BoundStep> steps);

/// A recorded schedule. One thread uses it at a time, and its launches never run concurrently. It may be updated and
/// launched again while an earlier launch is in flight, which keeps the arguments that it had.
class Replay {
 public:
  virtual ~Replay() = default;

  /// Gives a step new arguments, as aligned as its problem says.
  virtual void rebind(int step, const Arguments& arguments) = 0;
  /// Gives a step other code, which keeps the step's dependencies. A `rebind` of the step must follow.
  virtual void set_launcher(int step, std::shared_ptr<const Launcher> launcher) = 0;

  /// Does ahead of time what the next launch would have to do for these changes. It does not wait.
  virtual void prepare_launch() {}

  /// The queue may be one that its owner is capturing.
  virtual void launch(Queue& queue) = 0;
};

}  // namespace baton

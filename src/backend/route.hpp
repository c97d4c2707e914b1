// The back-end interface: routes are offered for a problem, then prepared, and then launched with addresses.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/queue.hpp"
#include "baton/scalar.hpp"

namespace baton {

/// What differs from one launch to the next.
struct Arguments {
  std::span<const Address> operands;  ///< Element 0 of each of the problem's inputs, and then of each output.
  std::span<const Scalar> scalars;
  Address workspace;  ///< Uninitialised, and this launch's alone.
};

/// A prepared route's code. It is immutable, so many threads may launch it at once.
class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Queues the work, without allocating, compiling or waiting. The queue is one that the same back end made, perhaps
  /// one that only records the work for a Replay.
  virtual void launch(const Arguments& arguments, Queue& queue) const = 0;

  /// Tells the launcher that it lost an autotuning trial and has no launch in flight, so its code may be unloaded when
  /// it is destroyed.
  virtual void discard() const {}
};

/// Weight prepacking: a constant input that a route wants in a layout of its own. The packed copy is made once, shared
/// with every route that names the same format for the same constant, and passed in place of the input.
struct Packing {
  int input = 0;

  /// Together with the input's dtype, shape and strides, this determines every packed byte. It should not depend on
  /// the batch size or the sequence length.
  std::string format;
  int64_t bytes = 0;

  /// The packer's operands are the input and the packed copy. It gets no scalars and no workspace.
  std::shared_ptr<const Launcher> packer;
};

struct Prepared {
  std::shared_ptr<const Launcher> launcher;
  int64_t workspace_bytes = 0;
  std::vector<Packing> packings;  ///< Packings of one input apply in order, each to the previous one's copy.

  /// As `Launcher::discard`, for the launcher and every packer.
  void discard() const {
    if (launcher) launcher->discard();
    for (const Packing& packing : packings) packing.packer->discard();
  }
};

/// One way to compute one Problem. Making one is cheap: whatever is slow belongs in `prepare`.
struct Route {
  /// As "cuda.mma/128x64x32": the back end, the family and the variant. It is unique among a problem's routes and the
  /// same in every process, because the store remembers it.
  std::string name;
  double predicted_seconds = 0;
  /// The host's launch overhead outside a replay, where that can exceed the time on the device.
  double queueing_seconds = 0;
  /// A lower bound on its time in a replay, with which the autotuner can skip a trial. A route sets it if a trial alone
  /// would load code that stays in device memory, as a vendor library's does.
  double least_seconds = 0;
  bool vendor = false;
  bool tensor_cores = false;

  /// The kernel has this problem's extents compiled in. Such a route is only chosen by measuring or by name, so a
  /// family that offers one also offers a general form, which takes its extents as arguments.
  bool specialised = false;

  /// The kernel is the same for all extents, so it can serve as a fallback while a better route compiles. A problem may
  /// have several: a fast one that takes most sizes, and a slow one that takes all.
  bool standby = false;

  /// Whether `prepare` would return without compiling or loading a library. Empty means that it always does.
  std::function<bool()> is_ready;

  /// Compiles or loads the route's code. The function owns what it captures, and may run on any thread, concurrently
  /// with other routes' `prepare`. It throws Unsupported if the variant turns out not to exist, as when a vendor
  /// library has fewer algorithms than were offered.
  std::function<Prepared()> prepare;
};

inline bool is_ready(const Route& route) { return !route.is_ready || route.is_ready(); }

struct Refusal {
  std::string family;  ///< As "cuda.mma".
  std::string reason;  ///< As "needs f16 or bf16 inputs".
};

/// A back end's answer to a Problem.
struct Offers {
  /// If not empty, the caller is binding new sizes to the route of this name, and ignores every other route and every
  /// refusal. The back end should then do no more work than it takes to offer that route, and must offer it if it can
  /// run, even where it would be pruned as too slow. It need not predict that route's time.
  std::string_view wanted;

  /// If set, the caller ignores specialised routes, and the back end should skip the search for them.
  bool is_general_only = false;

  std::vector<Route> routes;
  std::vector<Refusal> refusals;

  /// Whether routes of this family, such as "cuda.mma", are asked for.
  bool wants(std::string_view family) const {
    return wanted.empty() || wanted.substr(0, wanted.find_first_of("/+")) == family;
  }
  void add(Route route) { routes.push_back(std::move(route)); }
  void refuse(std::string_view family, std::string reason) {
    refusals.push_back({std::string{family}, std::move(reason)});
  }
};

}  // namespace baton

// Bucket: the routes of one variant for a range of sizes, which are chosen and tuned at the range's upper bound.
//
// Choosing routes for every new shape would be slow, and no shape of varied traffic would ever be tuned. So each free
// size is rounded up to 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on, and the shapes that round alike share their routes. An
// exact bucket serves one shape alone, and so may use specialised kernels and vendor libraries.
#pragma once

#include "graph/engine/plan.hpp"

namespace baton {

/// Two buckets to each doubling, so a bound is at most half again as large as a size in its bucket.
int64_t rounded_to_bucket(int64_t size);

/// The upper bound of the bucket that `variables` lie in. Sizes that the guards don't allow to be rounded stay as they
/// are. It depends on nothing that ran before.
std::vector<int64_t> bucket_bound(const ShapeEnv& env, const std::vector<int64_t>& variables);

/// Calls `job` with the number of each launch group, on a few threads, since the run waits for them all. On a GPU a
/// variant's first jobs compile, and so get threads of their own.
void for_each_group(const GraphVariant& variant, const Device& device, std::optional<int> most_threads, bool is_first,
                    const std::function<void(int)>& job);

/// Any thread may call any function.
class Bucket {
 public:
  struct Options {
    bool is_exact = false;
    bool is_first = false;        ///< Of its variant, so that none of its kernels is compiled yet.
    bool waits_for_best = false;  ///< No standby stands in for a route that needs compiling.
    std::optional<int> threads;   ///< As in GraphOptions.
  };

  /// The guards hold at `bound`.
  Bucket(std::shared_ptr<const GraphVariant> variant, std::vector<int64_t> bound, Options options, Router& router);

  const std::shared_ptr<const GraphVariant>& variant() const { return variant_; }
  const std::vector<int64_t>& bound() const { return bound_; }
  const SizeValues& sizes() const { return sizes_; }
  bool is_exact() const { return is_exact_; }
  /// One for each launch group, and null for a command.
  const std::vector<std::shared_ptr<Autotuner>>& autotuners() const { return autotuners_; }
  /// Whether routes are timed in whole runs. On a GPU a short kernel's time depends on its neighbours.
  bool tunes_in_place() const { return tunes_in_place_; }

  /// The current route of a launch group, prepared for the sizes of a shape.
  std::shared_ptr<const Selection> select(int group, const std::vector<int64_t>& variables,
                                          const SizeValues& sizes) const;

  /// The arena's stacking order from the first plan that was noted, or nothing.
  std::shared_ptr<const std::vector<int>> stacking_order() const;
  void note_plan(const Plan& plan);

  InPlace in_place;  ///< Set before the bucket is shared.

 private:
  std::shared_ptr<const GraphVariant> variant_;
  std::vector<int64_t> bound_;
  SizeValues sizes_;
  bool is_exact_;
  bool tunes_in_place_;
  std::vector<std::shared_ptr<Autotuner>> autotuners_;

  /// A group's latest bind. From one step of a decoder to the next, most groups keep their sizes.
  struct LatestBind {
    std::vector<int64_t> sizes;
    const Selection* route = nullptr;
    std::shared_ptr<const Selection> bound;
  };

  mutable Mutex mutex_;
  mutable std::vector<LatestBind> latest_binds_;
  std::shared_ptr<const std::vector<int>> stacking_order_;
};

}  // namespace baton

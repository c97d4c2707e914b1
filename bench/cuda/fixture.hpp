// One problem's operands on the GPU, on which any of its routes can be checked and timed.
#pragma once

#include <map>

#include "backend/backend.hpp"

namespace baton::bench {

/// Device memory that is taken once and handed out again for each problem, and the random numbers that fill it.
class Arena {
 public:
  explicit Arena(Backend& backend);

  Backend& backend() const { return backend_; }
  Queue& queue() const { return *queue_; }

  Address take(int64_t bytes);
  Address take_random(DType dtype, int64_t bytes);
  void clear() { used_ = 0; }

 private:
  Backend& backend_;
  std::unique_ptr<Queue> queue_;
  std::unique_ptr<Memory> memory_;
  std::map<DType, std::unique_ptr<Memory>> random_;
  int64_t used_ = 0;
  int64_t arrays_ = 0;
};

class Fixture {
 public:
  Fixture(Arena& arena, const Problem& problem, int64_t workspace_bytes);

  /// A route's launches back to back in one CUDA graph, each on another copy of the weights.
  std::unique_ptr<Replay> record(const Prepared& prepared);

  /// The time of one launch, measured on a replay that follows a warm-up replay.
  double seconds(Replay& replay);

  /// Makes the route's result the one that others are compared with.
  void trust(const Prepared& prepared);

  /// The norm of the route's difference from the trusted result, as a share of that result's norm.
  double error_of(const Prepared& prepared);

 private:
  std::vector<BoundStep> bind(const Prepared& prepared, int count);
  void run_into(Address output, const Prepared& prepared);

  Arena& arena_;
  const Problem& problem_;
  std::vector<Address> operands_;
  Address workspace_, trusted_;
  int64_t weight_bytes_;
  int launches_;
  std::map<std::string, Address> packed_;
  Prepared comparison_;
};

}  // namespace baton::bench

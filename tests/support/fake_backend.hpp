// A scripted device, for testing the layers above the back ends. Its memory is the host's, its routes run the
// reference, and a test scripts how they are predicted, how long they take and how they fail.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <set>

#include "backend/backend.hpp"

namespace baton::test {

struct FakeRoute {
  std::string name;
  double predicted_seconds = 1e-6;
  double seconds = 1e-6;  ///< On the device's clock, which only launches advance.
  double least_seconds = 0;
  bool vendor = false;
  bool specialised = false;
  bool standby = false;
  bool needs_compiling = false;    ///< `is_ready` is false until the route has been prepared once.
  bool needs_plain_cores = false;  ///< Requires contiguous, aligned sources and no epilogue.
  bool takes_chains = false;       ///< Offered only for Chains.
  bool packs_constants = false;
  bool fails_to_prepare = false;
  bool fails_to_launch = false;
  int64_t workspace_bytes = 0;
  double queueing_seconds = 0;  ///< Host launch overhead: reported in the Route, and slept at each launch.

  bool compiles_each_problem = false;  ///< With `needs_compiling`: each problem needs its own compilation.
  bool computes = true;                ///< If false, only `sabotage` writes, so the problem may be huge.
  /// If it is set, the route is only offered for the problems that it accepts.
  std::function<bool(const Problem&)> accepts;
  /// Runs after the launch, to spoil what it wrote or to add time to the clock.
  std::function<void(const Problem&, const Arguments&)> sabotage;
};

struct FakeCounts {
  std::atomic<int> offered{0};
  std::atomic<int> prepared{0};
  std::atomic<int> launched{0};
  std::atomic<int> packed{0};
  std::atomic<int> discarded{0};
};

class FakeBackend final : public Backend {
 public:
  /// Each fake has a fingerprint of its own, unless `fingerprint` names one.
  explicit FakeBackend(std::vector<FakeRoute> routes = {{"fake.reference"}}, std::string fingerprint = "");

  const Description& description() const override { return description_; }
  Capabilities capabilities() const override { return {.family = "Fake"}; }
  std::vector<LibraryStatus> libraries() const override { return {}; }
  std::string fingerprint() const override { return fingerprint_; }
  std::unique_ptr<Memory> allocate(int64_t bytes, StorageMode mode) override;
  std::unique_ptr<Memory> register_host(void* data, int64_t bytes) override;
  std::unique_ptr<Queue> make_queue() override;
  std::unique_ptr<Queue> wrap_queue(void* /*native*/) override { return make_queue(); }
  void offer(const Problem& problem, Offers& offers) const override;
  void offer_chained(const Problem& chain, Offers& offers) const override { offer(chain, offers); }
  std::unique_ptr<Replay> record(std::vector<BoundStep> steps) override;

  const FakeCounts& counts(int route) const { return counts_[route]; }

  std::atomic<int> recordings{0};
  std::atomic<int> allocations{0};
  std::atomic<int64_t> live_bytes{0};
  std::atomic<int64_t> capacity_bytes{int64_t{1} << 40};
  std::atomic<int64_t> allocations_left{int64_t{1} << 40};
  std::atomic<bool> is_lost{false};  ///< Every launch fails.
  std::atomic<int> waits_between_queues{0};
  std::atomic<int> synchronizations{0};  ///< Counts host waits: on a queue, or on an event while `is_busy`.
  std::atomic<bool> is_busy{false};      ///< While set, no event completes.
  std::atomic<bool> is_capturing{false};
  mutable std::mutex compiler;  ///< While a test holds it, a route that needs compiling can't be prepared.
  mutable std::atomic<double> clock{0};

 private:
  std::vector<FakeRoute> routes_;
  mutable std::deque<FakeCounts> counts_;
  mutable std::mutex compiled_mutex_;
  mutable std::set<std::string> compiled_;
  std::string fingerprint_;
  Description description_;
};

}  // namespace baton::test

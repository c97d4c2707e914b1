// Fault injection: each allocation of a workload fails in turn. The workload may throw or recover, but must never give
// a wrong result, and must then succeed on the same objects.
#include <utility>

#include "core/background.hpp"
#include "faults/failing_heap.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;

/// relu(x @ w + 1), summed along its rows, with new objects that have nothing cached.
class Work {
 public:
  Work(const Device& device, Tuning tuning)
      : graph_("layer", device, {.tuning = tuning}),
        orchestrator_(device, {.tuning = Tuning::off}),
        x_(Tensor::full({4, 8}, 1, DType::f32).to(device)) {
    const Tensor weights = graph_.constant(Tensor::full({8, 8}, 1, DType::f32)) * 2;
    graph_.output("y", sum(relu(matmul(graph_.input("x", {4, 8}), weights) + 1), {.axis = 1}));
  }

  /// Stores the results without checking them, since a gMock matcher would allocate.
  void run() {
    graph_.build();
    results_[0] = graph_.run({{"x", x_}}).at("y");
    results_[1] = graph_.run_async({{"x", x_}}).wait().outputs.at("y");
    results_[2] = matmul(x_, x_, {.transpose_b = true, .alpha = 17}, {.orchestrator = &orchestrator_});
  }

  void expect_no_wrong_result() {
    for (std::optional<Tensor>& result : results_) {
      if (result) {
        EXPECT_THAT(values_of(*std::exchange(result, std::nullopt)), Each(136));
      }
    }
  }

 private:
  Graph graph_;
  Orchestrator orchestrator_;
  Tensor x_;
  std::array<std::optional<Tensor>, 3> results_;
};

/// Fails each heap allocation in turn, and returns how many allocations the workload makes.
int64_t fail_the_heap_at_each_point(const Device& device, Tuning tuning, int64_t failures) {
  for (int64_t successes = 0; !testing::Test::HasFailure(); ++successes) {
    SCOPED_TRACE(successes);
    Work work{device, tuning};
    bool has_failed = false;
    try {
      const FailingHeap heap{successes, failures};
      work.run();
      wait_for_background();
      has_failed = FailingHeap::has_failed();
    } catch (const std::bad_alloc&) {
      has_failed = true;
    }
    work.expect_no_wrong_result();
    work.run();
    work.expect_no_wrong_result();
    if (!has_failed) return successes;
  }
  return 0;
}

class Heap : public testing::TestWithParam<int64_t> {};
INSTANTIATE_TEST_SUITE_P(FailuresInARow, Heap, testing::Values(1, 1'000'000));

TEST_P(Heap, MayRunOutAnywhereOnTheCpu) {
  EXPECT_GT(fail_the_heap_at_each_point(Device::cpu(), Tuning::automatic, GetParam()), 200);
}

TEST_P(Heap, MayRunOutAnywhereOnADeviceWithStreams) {
  EXPECT_GT(fail_the_heap_at_each_point(FakeDevice{}.device, Tuning::off, GetParam()), 200);
}

TEST(DeviceMemory, MayRunOutAnywhereEvenWhileMeasuringAndNoneLeaks) {
  int refusals = 0;
  for (int64_t successes = 0;; ++successes) {
    SCOPED_TRACE(successes);
    const FakeDevice fake{{{.name = "fake.packing", .packs_constants = true, .workspace_bytes = 64}, {"fake.plain"}}};
    bool has_failed = false;
    {
      Work work{fake.device, Tuning::measure};
      fake.backend->allocations_left = successes;
      refusals += message_of<Error>([&] { work.run(); }).find("no room") != std::string::npos ? 1 : 0;
      has_failed = fake.backend->allocations_left.exchange(1'000'000) < 0;
      work.expect_no_wrong_result();
      work.run();
      work.expect_no_wrong_result();
    }
    fake.device.release_cached_memory();
    EXPECT_EQ(fake.backend->live_bytes, 0);
    if (!has_failed) break;
  }
  EXPECT_GT(refusals, 4);
}

TEST(ALostDevice, SaysSoAtEachCallAndWorksIfItComesBack) {
  const FakeDevice fake{{{"fake.first"}, {"fake.second"}}};
  Work work{fake.device, Tuning::off};
  work.run();
  fake.backend->is_lost = true;
  for (int call = 0; call < 3; ++call)
    EXPECT_THAT(message_of<DeviceError>([&] { work.run(); }), testing::HasSubstr("fallen off the bus"));
  fake.backend->is_lost = false;
  work.run();
  work.expect_no_wrong_result();
}

}  // namespace
}  // namespace baton::test

// How routes are predicted, narrowed by policies and dropped, on a device whose routes and clock are scripted.
#include <thread>

#include "core/background.hpp"
#include "runtime/device_state.hpp"
#include "runtime/internal.hpp"
#include "support/scripted_products.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::HasSubstr;

TEST(Routing, OffTakesThePredictionAndLaunchesNothingElse) {
  const FakeDevice fake{misjudged()};
  for (int i = 0; i < 200; ++i) multiply(fake, {.tuning = Tuning::off});
  EXPECT_EQ(fake.backend->counts(0).launched, 200);
  EXPECT_EQ(fake.backend->counts(1).prepared, 0);
}

TEST(Routing, AGathersFloorDoesNotGrowWithItsTable) {
  const auto floor_with = [](int64_t rows) {
    const Tensor table = Tensor::full({rows, 64}, 1, DType::f32);
    const Tensor indices = Tensor::full({8}, 3, DType::i64);
    return explain([&](const CallOptions& call) { gather(table, indices, 0, call); }, {}).floor_microseconds;
  };
  EXPECT_EQ(floor_with(100), floor_with(100'000));
}

TEST(Routing, AReadyRouteAnswersWhileABetterOneCompiles) {
  const FakeDevice fake{
      {{.name = "fake.fast", .needs_compiling = true}, {.name = "fake.ready", .predicted_seconds = 5e-6}}};
  EXPECT_EQ(why(fake, {}).chosen, "fake.ready");
  wait_for_background();
  multiply(fake, {});
  wait_for_background();
  EXPECT_EQ(why(fake, {}).chosen, "fake.fast");
  EXPECT_EQ(why(fake, {}, 7).chosen, "fake.fast");
}

TEST(Routing, ASpecialisedRouteIsChosenOnlyByMeasuringOrByName) {
  const FakeDevice fake{{{.name = "fake.a/fixed", .specialised = true},
                         {.name = "fake.a/general", .predicted_seconds = 2e-6, .seconds = 2e-6}}};
  EXPECT_EQ(why(fake, {}).chosen, "fake.a/general");
  EXPECT_EQ(why(fake, {.route = "fake.a/fixed"}).chosen, "fake.a/fixed");
  EXPECT_EQ(why(fake, {.tuning = Tuning::measure}).chosen, "fake.a/fixed");
}

TEST(Routing, PoliciesNarrowTheField) {
  const FakeDevice fake{misjudged()};
  EXPECT_EQ(why(fake, {.route = "vendor"}).chosen, "fake.outsider");
  EXPECT_EQ(why(fake, {.route = "own", .tuning = Tuning::measure}).chosen, "fake.favourite");
  EXPECT_EQ(why(fake, {.route = "own"}).refused.at(0).name, "fake.outsider");
  EXPECT_THAT(message_of<Unsupported>([&] { why(FakeDevice{}, {.route = "vendor"}); }),
              HasSubstr("no route \"vendor\" fits"));
}

TEST(Routing, ARouteThatFailsIsLoggedAndTheNextRuns) {
  const FakeDevice fake{{{.name = "fake.unbuildable", .fails_to_prepare = true},
                         {.name = "fake.crashing", .predicted_seconds = 2e-6, .fails_to_launch = true},
                         {.name = "fake.sound", .predicted_seconds = 3e-6}}};
  const Warnings warnings;
  const Orchestrator orchestrator{fake.device, {.logger = warnings.logger()}};
  EXPECT_THAT(multiply(fake, {.orchestrator = &orchestrator}), Each(3));
  EXPECT_THAT(warnings.text(),
              testing::AllOf(HasSubstr("dropped fake.unbuildable"), HasSubstr("dropped fake.crashing")));
  EXPECT_THAT(message_of<DeviceError>([&] { multiply(fake, {.route = "fake.crashing"}); }),
              HasSubstr("every route failed"));
}

TEST(Routing, OnlyACallThatIsQueuedByItselfCountsTheHostsTime) {
  const FakeDevice fake{
      {{.name = "fake.hard_to_queue", .predicted_seconds = 1e-4, .seconds = 1e-4, .queueing_seconds = 2e-3},
       {.name = "fake.plain", .predicted_seconds = 2e-4, .seconds = 2e-4}}};
  for (const Tuning tuning : {Tuning::off, Tuning::measure}) {
    EXPECT_EQ(why(fake, {.tuning = tuning}).chosen, "fake.plain");
    Graph graph{"g", fake.device, {.tuning = tuning}};
    graph.output("y", matmul(graph.input("a", {2, 3}), graph.input("b", {3, 2})));
    graph.build();
    EXPECT_EQ(graph.explain().steps.at(0).route.chosen, "fake.hard_to_queue");
  }
  const Tensor a = fake.ones({2, 3});
  const Tensor b = fake.ones({3, 2});
  const int before = fake.backend->counts(0).launched;
  fake.backend->is_capturing = true;
  matmul(a, b, {}, {.tuning = Tuning::measure});
  fake.backend->is_capturing = false;
  EXPECT_EQ(fake.backend->counts(0).launched, before + 1);
}

TEST(Routing, NothingIsTunedOrWaitedForUnderCapture) {
  const FakeDevice fake{misjudged()};
  const Tensor a = fake.ones({2, 2});
  const int waits = fake.backend->synchronizations;
  fake.backend->is_capturing = fake.backend->is_busy = true;
  matmul(a, a, {}, {.tuning = Tuning::measure});
  fake.backend->is_capturing = fake.backend->is_busy = false;
  EXPECT_EQ(fake.backend->counts(1).launched, 0);
  EXPECT_EQ(fake.backend->synchronizations, waits);
  matmul(a, a, {}, {.tuning = Tuning::measure});
  EXPECT_GT(fake.backend->counts(1).launched, 0) << "the same call tunes outside a capture";
}

TEST(Routing, MemoryThatIsFreedUnderCaptureWaitsForNothing) {
  const FakeDevice fake;
  std::optional<Buffer> buffer = allocate_unpooled(fake.device, 64);
  Submission{Internal::state(fake.device.stream())}.use(*buffer, Access::write);
  const int waits = fake.backend->synchronizations;
  fake.backend->is_capturing = fake.backend->is_busy = true;
  buffer.reset();
  fake.backend->is_capturing = fake.backend->is_busy = false;
  EXPECT_EQ(fake.backend->synchronizations, waits);
}

TEST(Routing, AWarmCallAllocatesNothingOnTheDevice) {
  const FakeDevice fake{{{.name = "fake.roomy", .workspace_bytes = 1 << 20}}};
  const Tensor a = fake.ones({2, 2});
  matmul(a, a);
  const int allocations = fake.backend->allocations;
  for (const bool is_capturing : {false, true}) {
    fake.backend->is_capturing = is_capturing;
    for (int i = 0; i < 10; ++i) matmul(a, a);
  }
  fake.backend->is_capturing = false;
  EXPECT_EQ(fake.backend->allocations, allocations);
  EXPECT_EQ(fake.backend->counts(0).prepared, 1);
}

TEST(Routing, AStandbyGivesWayEvenWhereThereIsNothingToMeasure) {
  const FakeDevice fake{{{.name = "fake.best", .needs_compiling = true},
                         {.name = "fake.standby", .predicted_seconds = 4e-6, .standby = true}}};
  std::unique_lock slow_compiler{fake.backend->compiler};
  multiply(fake, {});
  EXPECT_EQ(fake.backend->counts(1).launched, 1);
  slow_compiler.unlock();
  wait_for_background();
  multiply(fake, {});
  EXPECT_EQ(fake.backend->counts(0).launched, 1);
}

using NewShapes = OnDevice;
BATON_ON_EACH_DEVICE(NewShapes);

TEST_P(NewShapes, NeedNoCompilingAfterTheFirstFew) {
  if (device() == Device::cpu()) GTEST_SKIP() << "the CPU compiles nothing at run time";
  // Metal may be the test double, which is slow.
  const auto [n, k] = GetParam() == "cuda" ? std::pair{1536, 384} : std::pair{64, 16};
  const Tensor rows = full({1200, k}, 1, DType::f16);
  const Tensor weights = full({k, n}, 1, DType::f16);
  const auto expect_right = [&, k = k](int64_t m) {
    EXPECT_THAT(values_of(matmul(rows.slice(0, 0, m), weights, {}, {.route = "own"}).slice(0, m - 1, m)), Each(k));
  };
  for (const int64_t m : {1, 16, 100, 400, 1100}) expect_right(m);
  wait_for_background();
  std::atomic<int> compiled_in_a_call{0};
  set_logger([&, caller = std::this_thread::get_id()](LogLevel, std::string_view message) {
    if (message.starts_with("compiling") && std::this_thread::get_id() == caller) ++compiled_in_a_call;
  });
  for (int64_t m = 3; m < 1103; m += 11) expect_right(m);
  EXPECT_EQ(compiled_in_a_call, 0);
  map([](auto x) { return cos(erf(floor(x))); }, weights);  // A new kernel, so it must be logged as compiling.
  EXPECT_EQ(compiled_in_a_call, 1);
  wait_for_background();
  set_logger({});
}

TEST_P(NewShapes, OfAGraphNeedNoCompilerForTheirFirstAnswer) {
  if (GetParam() != "cuda") GTEST_SKIP() << "only CUDA has routes that stand by";
  Graph graph{"g", device(), {.route = "own"}};
  const Tensor x = graph.input("x", {"tokens", 64}, DType::f16);
  const Tensor y = tanh(matmul(x, graph.constant(full({64, 64}, 1, DType::f16))));
  graph.output("y", matmul(softmax(matmul(y, y.transpose())), y) * mean(x));
  graph.build();
  const Tensor rows = full({700, 64}, 1, DType::f16);
  graph.run({{"x", rows.slice(0, 0, 64)}});

  // `explain` plans without running, and so starts nothing in the background.
  std::atomic<int> compiled{0};
  wait_for_background();
  set_logger([&](LogLevel, std::string_view message) { compiled += message.starts_with("compiling") ? 1 : 0; });
  for (const int64_t tokens : {5, 33, 257, 700}) graph.explain({{"x", rows.slice(0, 0, tokens)}});
  set_logger({});
  EXPECT_EQ(compiled, 0);
  EXPECT_THAT(values_of(graph.run({{"x", rows.slice(0, 0, 5)}}).at("y")), Each(testing::DoubleNear(1, 2e-3)));
}

TEST(Streams, ASpareOneIsLentToOneAtATimeAndThenAgain) {
  const FakeDevice fake;
  DeviceState& device = Internal::state(fake.device);
  const Stream held = device.spare_stream();
  const std::weak_ptr<StreamState> returned = Internal::state(device.spare_stream()).weak_from_this();
  EXPECT_NE(returned.lock().get(), &Internal::state(held));
  const Stream again = device.spare_stream();
  EXPECT_EQ(returned.lock().get(), &Internal::state(again));
}

}  // namespace
}  // namespace baton::test

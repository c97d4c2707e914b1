// How graphs use the caller's tensors and their own scratch, and what edits and failures leave behind.
#include <thread>

#include "../cli/commands/resnet.hpp"
#include "runtime/block.hpp"
#include "runtime/internal.hpp"
#include "support/kernels.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

using GraphMemory = OnDevice;
BATON_ON_EACH_DEVICE(GraphMemory);

TEST_P(GraphMemory, ALargeBufferCoversNoOther) {
  constexpr int64_t large = 16 << 20;
  const std::array small{full({4}, 0, DType::u8), full({4}, 0, DType::u8)};
  const Buffer big{device(), large};
  const Tensor later = full({4}, 0, DType::u8);
  Graph graph{"g", device()};
  for (const Tensor& tensor : {small[0], small[1], later}) graph.add_fill(tensor, 7, 4);
  graph.add_fill(big, 1, large);
  graph.build();
  graph.run();
  for (const Tensor& tensor : {small[0], small[1], later}) EXPECT_THAT(values_of(tensor), Each(7));
}

TEST_P(GraphMemory, TwoRegistrationsOfTheSameBytesOverlap) {
  std::vector<std::uint8_t> own(4);
  const MemoryAdvisor advisor{device()};
  const std::array views{advisor.register_host(own.data(), 4), advisor.register_host(own.data(), 4)};
  const Tensor seen = full({4}, 0, DType::u8);
  Graph graph{"g", device()};
  graph.add_fill(views[0], 7, 4);
  graph.add_copy(views[1], seen, 4);
  graph.add_fill(views[0], 9, 4);
  graph.build();
  graph.run();
  EXPECT_THAT(values_of(seen), Each(7));
}

TEST_P(GraphMemory, ARealTensorJoinsTheGraphAndAPartGivesItsValueOfThatMoment) {
  const Tensor state = full({1}, 0);
  Graph part{"part", device()};
  part.output("y", add(part.tensor(state), 1, {.out = state}));
  Graph twice{"twice", device()};
  twice.output("first", twice.add_graph(part, {}).at("y"));
  twice.output("second", twice.add_graph(part, {}).at("y"));
  twice.build();
  const Tensors results = twice.run();
  EXPECT_THAT(values_of(results.at("first")), are({1}));
  EXPECT_THAT(values_of(results.at("second")), are({2}));
}

TEST_P(GraphMemory, AnInputMayLieBesideWhatTheGraphWrites) {
  const Tensor memory = make({8}, counting(8));
  Graph graph{"g", device()};
  add(graph.input("x", {4}), 10, {.out = memory.slice(0, 4, 8)});
  graph.build();
  graph.run({{"x", memory.slice(0, 0, 4)}});
  EXPECT_THAT(values_of(memory), are({0, 1, 2, 3, 10, 11, 12, 13}));
  EXPECT_THAT(message_of([&] { graph.run({{"x", memory.slice(0, 1, 5)}}); }), HasSubstr("input \"x\" lies in"));
}

TEST_P(GraphMemory, AKernelRefusesScratchWithGapsAndANumberThatWouldWrap) {
  Graph graph{"g", device()};
  const Tensor scratch = graph.scratch({2, 4});
  const auto add = [&](const Tensor& written) {
    graph.add_kernel(blend_kernel(device()), 1, blend_threads,
                     {reads(scratch), writes(written), parameter("count", 4), 1.0F, 0.0F});
  };
  EXPECT_THAT(message_of([&] { add(scratch.slice(1, 0, 2)); }), HasSubstr("must be row-major"));
  add(graph.scratch({4}));
  graph.build();
  EXPECT_THAT(message_of([&] { graph.run({}, {.parameters = {{"count", 3'000'000'000}}}); }),
              HasSubstr("can't hold 3000000000"));
}

TEST(GraphRuns, ThatWriteARealTensorTakeTurnsWhateverTheirSizes) {
  const Tensor counter = Tensor::full({}, 0, DType::i32);
  Graph graph{"g", Device::cpu()};
  graph.output("y", graph.input("x", {"n"}));
  const auto count_slowly = [](const KernelGroup& group) {
    const int before = *group.tensor<int>(0);
    std::this_thread::sleep_for(std::chrono::microseconds{100});
    *group.tensor<int>(0) = before + 1;
  };
  graph.add_kernel(Kernel{"count", 1, count_slowly}, 1, 1, {writes(counter)});
  graph.build();
  const auto run_often = [&](int64_t size) {
    for (int i = 0; i < 50; ++i) graph.run({{"x", Tensor::full({size}, 0, DType::f32)}});
  };
  std::thread other{run_often, 1};
  run_often(2);
  other.join();
  EXPECT_THAT(values_of(counter), are({100}));
}

TEST(GraphRuns, TakeTheNextRouteWhenOneFailsToLaunch) {
  const FakeDevice fake{
      {{.name = "fake.broken", .predicted_seconds = 1e-7, .fails_to_launch = true}, {.name = "fake.sound"}}};
  const Warnings warnings;
  Graph graph{"g", fake.device, {.tuning = Tuning::off, .logger = warnings.logger()}};
  graph.output("y", graph.input("x", {2}) * 3);
  graph.build();
  EXPECT_THAT(values_of(graph.run({{"x", fake.ones({2})}}).at("y")), Each(3));
  EXPECT_THAT(warnings.text(), HasSubstr("dropped fake.broken"));
}

TEST(GraphRuns, KeepBranchesSideBySideWhereThatIsFaster) {
  if (Device::cpu().capabilities().limits.compute_units < 2) GTEST_SKIP() << "it needs two threads";
  std::atomic<int> running{0};
  std::atomic<int> meetings{0};
  const Kernel nap{"nap", 0, [&](const KernelGroup&) {
                     meetings += running++;
                     std::this_thread::sleep_for(std::chrono::milliseconds{10});
                     --running;
                   }};
  for (const int concurrency : {2, 1}) {
    Graph graph{"g", Device::cpu(), {.concurrency = concurrency}};
    for (int i = 0; i < 2; ++i) graph.add_kernel(nap, 1, 1, {});
    graph.build();
    for (int i = 0; i < 15; ++i) graph.run();
    meetings = 0;
    for (int i = 0; i < 5; ++i) graph.run();
    EXPECT_EQ(meetings > 0, concurrency == 2);
  }
}

TEST(GraphEdits, RemovingANodeBreaksItsCycleAndRemovingABarrierEndsIt) {
  Graph graph{"g", Device::cpu()};
  const auto fill = [&] { return graph.add_fill(Buffer{Device::cpu(), 1}, 0, 1); };
  const NodeIds ids{fill(), fill()};
  graph.add_dependency(ids[0], ids[1]);
  graph.add_dependency(ids[1], ids[0]);
  graph.remove_node(ids[1]);
  const std::string barrier = graph.add_barrier({ids[0]});
  const std::string behind = fill();
  graph.remove_node(barrier);
  const std::string free = fill();
  graph.add_dependency(ids[0], free);
  graph.build();
  EXPECT_THAT(graph.execution_order(), ElementsAre(free, ids[0], behind));
}

TEST(GraphBuilding, LetsItsCallbacksUseTheGraph) {
  std::optional<Graph> graph;
  int64_t nodes = 0;
  graph.emplace("g", Device::cpu(),
                GraphOptions{.logger = [&](LogLevel, std::string_view) { nodes = graph->node_count(); }});
  graph->output("y", relu(graph->input("x", {2})));
  graph->build();
  EXPECT_EQ(nodes, 2);
}

TEST(GraphBuilding, DoesNotFuseLongFunctionsIntoOneThatOverflowsTheStack) {
  const auto nested = [](int depth) {
    return [depth](Element x) {
      for (int i = 0; i < depth; ++i) x = sin(x);
      return x;
    };
  };
  Graph graph{"g", Device::cpu()};
  Tensor x = graph.input("x", {2});
  for (int i = 0; i < 32; ++i) x = map(nested(990), x);
  graph.output("y", x);
  EXPECT_EQ(graph.analyze().launches, 32);
  EXPECT_THAT(message_of<Unsupported>([&] { map(nested(300'000), x); }), HasSubstr("more than 1000 calls"));
}

TEST(GraphBuilding, JoinsManyWritersToManyReadersWithFewEdges) {
  constexpr int count = 1000;
  const Tensor shared = Tensor::full({count}, 0, DType::f32);
  const Kernel idle{"idle", 1, [](const KernelGroup&) {}};
  Graph graph{"g", Device::cpu()};
  for (int i = 0; i < 3 * count; ++i)
    graph.add_kernel(idle, 1, 1,
                     {i / count == 1 ? reads(shared) : writes(shared.slice(0, i % count, (i % count) + 1))});
  graph.build();
  std::size_t edges = 0;
  for (const StepExplanation& step : graph.explain().steps) edges += step.after.size();
  EXPECT_LT(edges, 100 * count);
}

TEST(GraphBuilding, PutsWeightsInFewAllocationsThatAreNearlyFullAndFreesThem) {
  constexpr int layers = 200;
  constexpr int64_t elements = 288 << 10;  // 1.125 MiB each, which a separate allocation would round to 2.
  const FakeDevice fake;
  {
    Graph graph{"g", fake.device, {.tuning = Tuning::off}};
    Tensor total = graph.input("x", {elements});
    for (int layer = 0; layer < layers; ++layer)
      total = tanh(total + graph.constant(Tensor::full({elements}, layer, DType::f32)));
    graph.output("y", total);
    graph.build();
    EXPECT_EQ(graph.explain({}).constant_bytes, layers * elements * 4);
    EXPECT_LT(fake.backend->allocations, layers / 2);
    EXPECT_THAT(fake.backend->live_bytes / (4.0 * layers * elements), testing::DoubleNear(1.125, 0.125));
  }
  EXPECT_LT(fake.backend->live_bytes, elements);
}

TEST(GraphRuns, OfASmallGraphTakeOneAllocationForWeightsAndOneForTheArena) {
  const FakeDevice fake;
  const Tensors inputs{{"x", fake.ones({1, 2})}};
  const RunOptions options{.out = {{"y", fake.ones({1, 1})}}};
  const int allocations = fake.backend->allocations;

  Graph graph{"g", fake.device, {.tuning = Tuning::off}};
  const Tensor wide = matmul(graph.input("x", {1, 2}), graph.constant(Tensor::full({2, 64}, 3, DType::f32)));
  graph.output("y", matmul(wide, graph.constant(Tensor::full({64, 1}, 1, DType::f32))));
  const int waits = fake.backend->synchronizations;
  graph.build();
  EXPECT_EQ(fake.backend->synchronizations - waits, 2) << "each upload is waited for";
  graph.run(inputs, options);
  EXPECT_EQ(fake.backend->allocations - allocations, 2);
  EXPECT_THAT(values_of(options.out.at("y")), Each(2 * 3 * 64));
}

TEST(GraphBuilding, GivesResNet50AnArenaWithinATenthOfItsLiveSet) {
  Graph graph{"resnet", Device::cpu(), {.tuning = Tuning::off}};
  const auto weights = [&](int, const std::function<Tensor()>& make) { return graph.constant(make()); };
  graph.output("y", cli::resnet50(graph.input("x", {1, 3, 224, 224}), weights));
  graph.build();
  const GraphExplanation plan = graph.explain();
  EXPECT_GT(plan.largest_live_bytes, 56 * 56 * 256 * 4);
  EXPECT_LE(plan.arena_bytes, plan.largest_live_bytes * 11 / 10);
}

}  // namespace
}  // namespace baton::test

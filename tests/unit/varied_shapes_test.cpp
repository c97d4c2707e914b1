// What a stream of varied shapes costs: memory, compiling and tuning. The scripted device counts them.
#include <future>
#include <thread>

#include "core/background.hpp"
#include "graph/engine/bucket.hpp"
#include "support/kernels.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr int64_t hidden_size = 64;
constexpr int64_t weight_bytes = 2 * hidden_size * 4;

/// Two products, between which each row takes 256 bytes of the arena. Ones give `hidden_size`.
Graph two_layers(const Device& device, GraphOptions options) {
  Graph graph{"g", device, std::move(options)};
  const Tensor hidden =
      matmul(graph.input("x", {"rows", 1}), graph.constant(Tensor::full({1, hidden_size}, 1, DType::f32)));
  graph.output("y", matmul(hidden, graph.constant(Tensor::full({hidden_size, 1}, 1, DType::f32))));
  graph.build();
  return graph;
}

Tensors rows_of_ones(int64_t rows) { return {{"x", Tensor::full({rows, 1}, 1, DType::f32)}}; }

TEST(Buckets, RoundUpByAtMostAHalfAndStayWithinTheGuards) {
  ShapeEnv env{ShapeEnv::Mode::compile};
  const SymInt batch = env.variable("batch", 1, 1);
  const SymInt length = env.variable("length", 5, 1);
  EXPECT_TRUE(length <= 100 && batch > 0);
  EXPECT_EQ(bucket_bound(env, {1, 5}), (std::vector<int64_t>{1, 6}));
  EXPECT_EQ(bucket_bound(env, {13, 65}), (std::vector<int64_t>{16, 96}));
  EXPECT_EQ(bucket_bound(env, {7, 97}), (std::vector<int64_t>{8, 97}));
}

TEST(VariedShapes, ShareOneArenaAndOneCopyOfTheWeights) {
  const FakeDevice fake{{{.name = "fake.packing", .packs_constants = true}}};
  const Graph graph = two_layers(fake.device, {.tuning = Tuning::off});
  for (int64_t rows = 41; rows <= 100; ++rows) EXPECT_THAT(values_of(graph.run(rows_of_ones(rows)).at("y")), Each(64));
  EXPECT_EQ(fake.backend->counts(0).packed, 2);
  EXPECT_EQ(graph.statistics().compilations, 1);

  const int64_t needed = (100 * hidden_size * 4) + weight_bytes + (2 * 100 * 4);
  EXPECT_GE(graph.estimated_memory_footprint(), needed);
  EXPECT_LE(graph.estimated_memory_footprint(), needed * 5 / 4);
  EXPECT_LE(fake.backend->live_bytes, needed * 3 / 2);
}

TEST(VariedShapes, NeverWaitForTheCompilerAfterTheFirstAnswer) {
  const FakeDevice fake{{{.name = "fake.tiles", .needs_compiling = true},
                         {.name = "fake.any", .predicted_seconds = 4e-6, .standby = true, .needs_compiling = true}}};
  const Graph graph = two_layers(fake.device, {.tuning = Tuning::automatic});
  graph.run(rows_of_ones(5));
  std::unique_lock compiler{fake.backend->compiler};
  auto stream = std::async(std::launch::async, [&] {
    for (const int64_t rows : {1, 40, 3, 17, 1, 90})
      EXPECT_THAT(values_of(graph.run(rows_of_ones(rows)).at("y")), Each(64));
  });
  EXPECT_EQ(stream.wait_for(std::chrono::seconds{60}), std::future_status::ready);
  compiler.unlock();
  wait_for_background();
}

TEST(VariedShapes, AreTunedByBucketThoughNoneRepeats) {
  const FakeDevice fake{{{.name = "fake.predicted", .predicted_seconds = 1e-2, .seconds = 4e-2},
                         {.name = "fake.faster", .predicted_seconds = 1.5e-2, .seconds = 1e-2}}};
  Graph graph{"g", fake.device, {.tuning = Tuning::automatic}};
  graph.output("y", matmul(graph.input("x", {"rows", 1}), graph.constant(Tensor::full({1, 1}, 2, DType::f32))));
  graph.build();
  graph.run(rows_of_ones(5));
  const auto route_at = [&](int64_t rows) { return graph.profile(rows_of_ones(rows)).steps.at(0).route; };
  EXPECT_EQ(route_at(4097), "fake.predicted");
  bool has_switched = false;
  for (int64_t rows = 4098; rows < 6144 && !has_switched; ++rows) {  // All these lie in one bucket.
    graph.run(rows_of_ones(rows));
    wait_for_background();
    if (rows % 64 == 0) has_switched = route_at(++rows) == "fake.faster";
  }
  EXPECT_TRUE(has_switched);
}

TEST(VariedShapes, GetAReplayInTheBackgroundOnceTheyRepeat) {
  const FakeDevice fake;
  const Graph graph = two_layers(fake.device, {.tuning = Tuning::off});
  for (int64_t rows = 30; rows > 10; --rows) graph.run(rows_of_ones(rows));
  wait_for_background();
  EXPECT_EQ(fake.backend->recordings, 0);
  for (int run = 0; run < 20; ++run) {
    EXPECT_THAT(values_of(graph.run(rows_of_ones(7)).at("y")), Each(64));
    wait_for_background();
  }
  EXPECT_EQ(fake.backend->recordings, 1);
}

TEST(MemoryLimit, CountsOutputsAndLeavesTheGraphUsable) {
  Graph graph{"g", Device::cpu(), {.memory_limit = 10'000}};
  const Tensor x = graph.input("x", {"n", 1});
  graph.output("y", x.broadcast_to({x.extent(0), 1000}));
  graph.build();
  EXPECT_THAT(message_of<OutOfMemory>([&] { graph.run(rows_of_ones(3)); }), HasSubstr("for its outputs"));
  EXPECT_THAT(values_of(graph.run(rows_of_ones(2)).at("y")), Each(1));
  const Tensor own = Tensor::full({3, 1000}, 0, DType::f32);
  graph.run(rows_of_ones(3), {.out = {{"y", own}}});
  EXPECT_THAT(values_of(own), Each(1));
}

TEST(MemoryLimit, MakesThreadsTakeTurnsWhenOnlyOneArenaFits) {
  std::atomic<int> running{0};
  std::atomic<int> meetings{0};
  const Kernel nap{"nap", 1, [&](const KernelGroup&) {
                     meetings += running++;
                     std::this_thread::sleep_for(std::chrono::milliseconds{5});
                     --running;
                   }};
  for (const int64_t limit : {6'000, 60'000}) {
    Graph graph{"g", Device::cpu(), {.memory_limit = limit}};
    graph.add_kernel(nap, 1, 1, {writes(graph.scratch({1000}))});
    graph.build();
    const auto serve = [&] {
      for (int run = 0; run < 20; ++run) graph.run();
    };
    std::thread other{serve};
    serve();
    other.join();
    EXPECT_EQ(meetings > 0, limit == 60'000);
    EXPECT_LE(graph.estimated_memory_footprint(), limit);
  }
}

TEST(VariedShapes, FreeIdleArenasWhenTheDeviceIsFull) {
  const FakeDevice fake;
  const Graph graph = two_layers(fake.device, {.tuning = Tuning::off});
  const Tensors small{{"x", fake.ones({1000, 1})}};
  const Tensors large{{"x", fake.ones({2500, 1})}};
  // Queued runs on two streams leave two arenas behind.
  const std::array streams{Stream{fake.device}, Stream{fake.device}};
  for (const Stream& stream : streams) graph.run_async(small, {.stream = stream}).wait();
  EXPECT_GT(fake.backend->live_bytes, 2 * 1000 * hidden_size * 4);
  fake.backend->capacity_bytes = 2800 * hidden_size * 4;
  EXPECT_THAT(values_of(graph.run(large, {.stream = streams[0]}).at("y")), Each(64));
}

}  // namespace
}  // namespace baton::test

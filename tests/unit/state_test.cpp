// What decoding with a State costs: copies, replays and compiling. The scripted device counts them.
#include <numeric>

#include "core/background.hpp"
#include "graph/engine/bucket.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

/// It appends `x` to its cache, and gives the cache's sum under a mask that is as long as both.
Graph masked_history(const Device& device, Tuning tuning = Tuning::off) {
  Graph graph{"history", device, {.tuning = tuning}};
  const Tensor cache = concat({graph.input("past", {2, "past"}), graph.input("x", {2, "length"})}, 1);
  graph.output("present", cache);
  graph.output("y", sum(cache * graph.input("mask", {"total"})));
  graph.build();
  return graph;
}

/// Appends `length` columns that hold their own position, and checks the sum.
void append_and_check(const Graph& graph, const State& state, int64_t length = 1) {
  const int64_t past = state.length();
  std::vector<float> positions(length);
  std::iota(positions.begin(), positions.end(), static_cast<float>(past));
  const int64_t total = past + length;
  const Tensors inputs{{"x", view(positions, {1, length}).broadcast_to({2, length}).contiguous()},
                       {"mask", Tensor::full({total}, 1, DType::f32)}};
  EXPECT_THAT(values_of(graph.run(inputs, {.state = state}).at("y")), testing::ElementsAre(total * (total - 1)));
}

TEST(Decoding, PatchesOneReplayForEveryLength) {
  const FakeDevice fake;
  const Graph graph = masked_history(fake.device);
  const State state = graph.state();
  append_and_check(graph, state, 40);
  for (int step = 0; step < 100; ++step) append_and_check(graph, state);
  EXPECT_EQ(fake.backend->recordings, 1);
  EXPECT_EQ(graph.statistics().compilations, 2);
}

TEST(Decoding, PatchesOneReplayWhereOnlyTheMaskGrows) {
  const FakeDevice fake;
  Graph graph{"preallocated", fake.device, {.tuning = Tuning::off}};
  const Tensor cache = graph.input("past", {4});
  graph.output("present", cache);
  graph.output("y", sum(cache) * sum(graph.input("mask", {"total"})));
  graph.build();
  State state = graph.state();
  state.set("past", Tensor::full({4}, 1, DType::f32));
  for (int64_t total = 20; total < 60; ++total) {
    const Tensors results = graph.run({{"mask", Tensor::full({total}, 1, DType::f32)}}, {.state = state});
    EXPECT_THAT(values_of(results.at("y")), testing::ElementsAre(4 * total));
  }
  EXPECT_EQ(fake.backend->recordings, 1);
}

TEST(Decoding, MovesOnlyTheNewPositionsUntilItsCapacityIsFull) {
  const FakeDevice fake;
  const Graph graph = masked_history(fake.device);
  const State state = graph.state();
  append_and_check(graph, state, 200);
  append_and_check(graph, state);
  const int64_t before = graph.statistics().bytes_moved;
  append_and_check(graph, state);
  // The sum reads the cache and the mask. A concatenation would also read and write the cache.
  constexpr int64_t cache_bytes = int64_t{2} * 202 * 4;
  EXPECT_LT(graph.statistics().bytes_moved - before, 2 * cache_bytes);
  for (int step = 0; step < 60; ++step) append_and_check(graph, state);
  append_and_check(graph, state, 600);
  EXPECT_EQ(state.length(), 862);
}

TEST(Decoding, StaysRightWhenThePredictedStepDoesNotCome) {
  const FakeDevice fake;
  const Graph graph = masked_history(fake.device);
  State one = graph.state();
  const State other = graph.state();
  append_and_check(graph, one, 9);
  append_and_check(graph, other, 30);
  for (int round = 0; round < 3; ++round) {
    for (int step = 0; step < 5; ++step) append_and_check(graph, one);
    append_and_check(graph, other);
    append_and_check(graph, one, 3);
    for (int step = 0; step < 4; ++step) {
      one.truncate(7);
      append_and_check(graph, one);
    }
  }
  EXPECT_GE(fake.backend->recordings, 1);
}

TEST(Decoding, NeverRunsAStepOnAStandby) {
  const FakeDevice fake{{{.name = "fake.tiles", .needs_compiling = true, .compiles_each_problem = false},
                         {.name = "fake.any", .predicted_seconds = 4e-6, .standby = true, .needs_compiling = true}}};
  const Graph graph = masked_history(fake.device, Tuning::automatic);
  State state = graph.state();
  state.set("past", Tensor::full({2, 1}, 0, DType::f32));
  const int on_standby = fake.backend->counts(1).launched;
  for (int step = 0; step < 20; ++step) append_and_check(graph, state);
  wait_for_background();
  // Only the copy of the cache into a buffer with capacity, which is an eager op, may have used one.
  EXPECT_LE(fake.backend->counts(1).launched - on_standby, 1);
  EXPECT_GE(fake.backend->counts(0).launched, 40);
}

TEST(Buckets, RoundASizeThatIsASumOfOthersWithThem) {
  ShapeEnv env{ShapeEnv::Mode::compile};
  const SymInt past = env.variable("past", 100, 1);
  const SymInt length = env.variable("length", 1, 1);
  EXPECT_TRUE(env.variable("total", 101, 1) == past + length);
  EXPECT_EQ(bucket_bound(env, {100, 1, 101}), bucket_bound(env, {120, 1, 121}));
}

}  // namespace
}  // namespace baton::test

// Building and running graphs.
#include <thread>

#include "core/background.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::HasSubstr;

class Graphs : public OnDevice {
 protected:
  /// y = relu(x @ ones * 2), for x of [rows, 8].
  Graph doubler(Extent rows = 4) const {
    Graph graph{"doubler", device()};
    graph.output("y", relu(matmul(graph.input("x", {std::move(rows), 8}), graph.constant(full({8, 8}, 1))) * 2));
    graph.build();
    return graph;
  }
};
BATON_ON_EACH_DEVICE(Graphs);

TEST_P(Graphs, ALaterRunLeavesEarlierResultsAlone) {
  const Graph graph = doubler();
  const Tensor first = graph.run({{"x", full({4, 8}, 1)}}).at("y");
  const Tensor second = graph.run({{"x", full({4, 8}, 2)}}).at("y");
  EXPECT_THAT(values_of(first), Each(16));
  EXPECT_THAT(values_of(second), Each(32));
}

TEST_P(Graphs, RunRightFromFourThreadsWithNewPointersEachTime) {
  Graph graph{"layers", device()};
  Tensor x = graph.input("x", {64, 64}, DType::f16);
  for (int i = 0; i < 3; ++i) x = matmul(x, graph.constant(full({64, 64}, 1.0 / 64, DType::f16))) + x;
  graph.output("y", x);
  graph.build();
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      const RunOptions options{.stream = t % 2 == 0 ? std::optional{Stream{device()}} : std::nullopt};
      std::vector<std::pair<Tensor, Tensor>> kept;
      for (int i = 0; i < 50; ++i) {
        const Tensor input = full({64, 64}, (t * 50) + i, DType::f16);
        kept.emplace_back(input, graph.run({{"x", input}}, options).at("y"));
      }
      for (int i = 0; i < 50; ++i) EXPECT_THAT(values_of(kept[i].second), Each(8 * ((t * 50) + i)));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_P(Graphs, TakeAnyStridesAndHostData) {
  const Graph graph = doubler();
  EXPECT_THAT(values_of(graph.run({{"x", make({4, 1}, {1, 2, -3, 4}).broadcast_to({4, 8})}}).at("y").slice(1, 0, 1)),
              are({16, 32, 0, 64}));
  const Tensor from_host =
      graph.run({{"x", Tensor::full({33}, 1, DType::f32).slice(0, 1, 33).reshape({8, 4}).transpose()}}).at("y");
  EXPECT_EQ(from_host.device(), Device::cpu());
  EXPECT_THAT(values_of(from_host), Each(16));
}

TEST_P(Graphs, WriteIntoAnOutThatIsStridedOrIsTheInput) {
  const Graph graph = doubler();
  const Tensor x = full({4, 8}, 1);
  const Tensor whole = full({4, 16}, -1);
  graph.run({{"x", x}}, {.out = {{"y", whole.slice(1, 0, 16, 2)}}});
  EXPECT_THAT(values_of(whole.slice(1, 0, 16, 2)), Each(16));
  EXPECT_THAT(values_of(whole.slice(1, 1, 16, 2)), Each(-1));
  graph.run({{"x", x}}, {.out = {{"y", x}}});
  EXPECT_THAT(values_of(x), Each(16));
}

TEST_P(Graphs, NamedAxesTakeANewSizeAtEachRunEvenOnTheSamePointers) {
  Graph graph{"dot", device()};
  const Tensor a = graph.input("a", {2, "k"});
  EXPECT_EQ(a.shape(), (Dims{2, -1}));
  graph.output("y", matmul(a, graph.input("b", {"k", 2})) * graph.input("alpha", {}));
  graph.build();
  const Tensor ones = full({64}, 1);
  const auto run = [&](int64_t k, int64_t rows, double alpha) {
    return values_of(graph
                         .run({{"a", ones.slice(0, 0, 2 * k).reshape({2, k})},
                               {"b", ones.slice(0, 0, 2 * rows).reshape({rows, 2})},
                               {"alpha", full({}, alpha)}})
                         .at("y"));
  };
  EXPECT_THAT(run(8, 8, 1), Each(8));
  EXPECT_THAT(run(16, 16, 1), Each(16));
  EXPECT_THAT(run(16, 16, 2), Each(32));
  EXPECT_THAT(run(0, 0, 2), Each(0));
  EXPECT_THAT(message_of([&] { run(8, 9, 1); }), HasSubstr("axis \"k\" is 8 in input \"a\", but 9 in input \"b\""));
  EXPECT_EQ(doubler("n").run({{"x", full({0, 8}, 1)}}).at("y").shape(), (Dims{0, 8}));
}

TEST_P(Graphs, AConstantIsASnapshotAndAnyOtherTensorIsReadAtEachRun) {
  const Tensor data = full({2}, 1);
  Graph graph{"g", device()};
  graph.output("y", (graph.constant(data) * 10) + data);
  graph.build();
  copy(full({2}, 2), data);
  EXPECT_THAT(values_of(graph.run().at("y")), Each(12));
}

TEST_P(Graphs, WritesToRealTensorsKeepTheirOrderWithReads) {
  const Tensor state = make({4}, {1, 2, 3, 4});
  Graph graph{"g", device()};
  const Tensor x = graph.input("x", {3});
  const Tensor before = x * state.slice(0, 0, 3);
  add(x, state.slice(0, 1, 4), {.out = state.slice(0, 0, 3)});
  graph.output("y", before + state.slice(0, 0, 3));
  graph.build();
  EXPECT_THAT(values_of(graph.run({{"x", full({3}, 10)}}).at("y")), are({22, 33, 44}));
  EXPECT_THAT(values_of(state), are({12, 13, 14, 4}));
  EXPECT_THAT(message_of([&] { graph.run({{"x", state.slice(0, 0, 3)}}); }), HasSubstr("the graph writes"));
}

TEST_P(Graphs, AnOutputMayBeAnInputAConstantOrAnotherOutput) {
  Graph graph{"g", device()};
  const Tensor x = graph.input("x", {2, 2});
  const Tensor y = x + 1;
  graph.output("same", x.transpose());
  graph.output("fixed", graph.constant(full({1}, 7)));
  graph.output("y", y);
  graph.output("y again", y);
  graph.build();
  const Tensors results = graph.run({{"x", make({2, 2}, counting(4))}});
  EXPECT_THAT(values_of(results.at("same")), are({0, 2, 1, 3}));
  EXPECT_THAT(values_of(results.at("fixed")), are({7}));
  EXPECT_THAT(values_of(results.at("y")), are({1, 2, 3, 4}));
  EXPECT_THAT(values_of(results.at("y again")), are({1, 2, 3, 4}));
}

TEST_P(Graphs, OutliveTheThreadThatBuiltThemAndOtherGraphs) {
  std::optional<Graph> graph;
  std::thread{[&] { graph = doubler(); }}.join();
  doubler(4096).run({{"x", full({4096, 8}, 5)}});
  device().release_cached_memory();
  EXPECT_THAT(values_of(graph->run({{"x", full({4, 8}, 1)}}).at("y")), Each(16));
}

TEST_P(Graphs, SayWhatTheyExpect) {
  Graph graph = doubler();
  const Tensor x = full({4, 8}, 1);
  EXPECT_EQ(message_of([&] { graph.run({{"z", x}}); }), "graph \"doubler\" has no input \"z\". It takes x: f32 [4, 8]");
  EXPECT_THAT(message_of([&] { graph.run(); }), HasSubstr("input \"x\" is missing"));
  EXPECT_THAT(message_of([&] { graph.run({{"x", x.transpose()}}); }), HasSubstr("takes x: f32 [4, 8], but got [8, 4]"));
  EXPECT_THAT(message_of<InvalidType>([&] { graph.run({{"x", x.to(DType::f16)}}); }), HasSubstr("but got f16"));
  EXPECT_THAT(message_of([&] { graph.run({{"x", x}}, {.out = {{"y", full({4}, 0)}}}); }),
              HasSubstr("the result is [4, 8]"));
  EXPECT_THAT(message_of([&] { graph.input("x", {1}); }), HasSubstr("already has an input"));
  const Tensor extra = graph.input("extra", {1});
  EXPECT_THAT(message_of([&] { graph.run({{"x", x}}); }), HasSubstr("is not built"));
  Graph other{"other", device()};
  EXPECT_THAT(message_of([&] { other.input("x", {1}) + extra; }), HasSubstr("another graph"));
  EXPECT_THAT(message_of([&] { const Graph blank(" ", device()); }), HasSubstr("blank"));
}

TEST(Plans, PackWeightsOnceForAllSizesAndFreeThemWithTheGraph) {
  const FakeDevice fake{{{.name = "fake.packing", .packs_constants = true}}};
  {
    Graph graph{"g", fake.device};
    graph.output("y", matmul(graph.input("x", {"n", 64}), graph.constant(Tensor::full({64, 64}, 1, DType::f32)) * 2));
    graph.build();
    for (const int n : {2, 3, 5}) EXPECT_THAT(values_of(graph.run({{"x", fake.ones({n, 64})}}).at("y")), Each(128));
    EXPECT_EQ(fake.backend->counts(0).packed, 1);
  }
  wait_for_background();  // A job that is running keeps its graph alive.
  fake.device.release_cached_memory();
  EXPECT_EQ(fake.backend->live_bytes, 0);
}

TEST(Plans, AWarmRunAllocatesNothingOnTheDevice) {
  const FakeDevice fake;
  Graph graph{"g", fake.device};
  const Tensor x = graph.input("x", {4, 4});
  graph.output("y", softmax(matmul(matmul(x, x), x)));
  graph.build();
  const Tensors inputs{{"x", fake.ones({4, 4})}};
  graph.run(inputs);
  const int allocations = fake.backend->allocations;
  graph.run(inputs);
  EXPECT_EQ(fake.backend->allocations, allocations);
}

}  // namespace
}  // namespace baton::test

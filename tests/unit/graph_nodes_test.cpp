// Explicit nodes, edits, options and reports.
#include <sstream>

#include <cfenv>
#include <thread>

#include "core/json.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

class Nodes : public OnDevice {
 protected:
  Tensor bytes(int count) const { return make({count}, counting(count), DType::u8); }
  static int launches(Graph& graph) {
    const GraphAnalysis analysis = graph.analyze();
    graph.build();
    graph.run();
    EXPECT_EQ(graph.statistics().launches, analysis.launches);
    EXPECT_EQ(graph.statistics().passes, analysis.passes);
    return analysis.launches;
  }
};
BATON_ON_EACH_DEVICE(Nodes);

TEST_P(Nodes, AdjacentCopiesBecomeOneInAnyOrder) {
  const Tensor from = bytes(200);
  const Tensor to = full({200}, 0, DType::u8);
  Graph graph{"g", device()};
  for (int i = 0; i < 100; ++i) graph.add_copy({from.buffer(), i * 37 % 100 * 2}, {to.buffer(), i * 37 % 100 * 2}, 2);
  EXPECT_THAT(graph.analyze().coalescings.at(0).nodes, SizeIs(100));
  EXPECT_EQ(launches(graph), 1);
  EXPECT_THAT(values_of(to), are(counting(200)));
  EXPECT_EQ(graph.statistics().bytes_moved, 400);
}

TEST_P(Nodes, AChainOfAdjacentFillsBecomesOneUnlessTheBytesDiffer) {
  const Tensor to = bytes(8);
  Graph graph{"g", device()};
  NodeIds last;
  for (int i = 0; i < 4; ++i) last = {graph.add_fill(to.slice(0, 2 * i, 8), i < 3 ? 7 : 9, 2, last)};
  EXPECT_EQ(graph.analyze().near_misses.at(0).blocker, "they fill with different bytes");
  EXPECT_EQ(launches(graph), 2);
  EXPECT_THAT(values_of(to), are({7, 7, 7, 7, 7, 7, 9, 9}));
}

TEST_P(Nodes, CopiesThatFeedEachOtherStayApartAndOverlapActsAsMemmove) {
  const Tensor chained = bytes(6);
  const Tensor shifted = bytes(6);
  Graph graph{"g", device()};
  graph.add_copy(chained, chained.slice(0, 2, 4), 2);
  graph.add_copy(chained.slice(0, 2, 4), chained.slice(0, 4, 6), 2);
  graph.add_copy(shifted, shifted.slice(0, 1, 6), 5);
  EXPECT_EQ(launches(graph), 4);
  EXPECT_THAT(values_of(chained), are({0, 1, 0, 1, 0, 1}));
  EXPECT_THAT(values_of(shifted), are({0, 0, 1, 2, 3, 4}));
}

TEST_P(Nodes, AWriteGoesOnlyIfItIsWhollyOverwrittenUnread) {
  const std::array to{bytes(4), bytes(4), bytes(4), bytes(4)};
  Graph graph{"g", device()};
  graph.add_fill(to[0], 2, 4, {graph.add_fill(to[0], 1, 4)});
  graph.add_fill(to[1], 1, 4);
  graph.add_fill(to[1], 2, 3);
  graph.add_fill(to[2], 1, 4);
  graph.add_copy(to[2], to[3], 1);
  graph.add_fill(to[2], 2, 4);
  EXPECT_EQ(launches(graph), 6);
  EXPECT_THAT(values_of(to[1]), are({2, 2, 2, 1}));
  EXPECT_THAT(values_of(to[3]), are({1, 1, 2, 3}));
}

TEST_P(Nodes, DependenciesAndBarriersReachTheReplay) {
  Graph graph{"g", device()};
  const std::string first = graph.add_fill(bytes(1), 0, 1);
  const std::string second = graph.add_fill(bytes(1), 0, 1);
  const std::string barrier = graph.add_barrier({first});
  const std::string third = graph.add_fill(bytes(1), 0, 1);
  graph.add_dependency(first, second);
  graph.build();
  EXPECT_THAT(graph.execution_order(), ElementsAre(second, first, barrier, third));
  const GraphExplanation plan = graph.explain();
  for (int i = 1; i < 4; ++i) EXPECT_THAT(plan.steps.at(i).after, ElementsAre(i - 1));
  EXPECT_THAT(to_dot(plan), HasSubstr("n2 -> n3"));
  EXPECT_EQ(launches(graph), 3);
}

TEST_P(Nodes, IndependentStepsHaveNoEdgesUnlessConcurrencyIsLimited) {
  for (const std::optional<int> concurrency : {std::optional<int>{}, std::optional{2}}) {
    Graph graph{"g", device(), {.concurrency = concurrency}};
    for (int i = 0; i < 3; ++i) graph.add_fill(bytes(1), 0, 1);
    EXPECT_EQ(graph.analyze().width, 3);
    graph.build();
    EXPECT_THAT(graph.explain().steps.at(2).after, SizeIs(concurrency ? 1 : 0));
  }
}

TEST_P(Nodes, BatchesOfAnySizeGiveTheSameResult) {
  Graph graph{"g", device(), {.passes = Passes::none(), .steps_per_batch = 2}};
  graph.output("y", (((graph.input("x", {4}) + 1) * 2) + 3) * 4);
  EXPECT_THAT(graph.analyze().batches, SizeIs(3));
  graph.build();
  EXPECT_FALSE(graph.is_optimized());
  const std::array inputs{full({4}, 1), full({4}, 2)};
  EXPECT_THAT(values_of(graph.run({{"x", inputs[0]}}).at("y")), Each(28));
  EXPECT_THAT(values_of(graph.run({{"x", inputs[1]}}).at("y")), Each(36));
}

TEST_P(Nodes, RunAsyncGivesOutputsAndACancelCountsExactly) {
  const Tensor count = full({1 << 22}, 0);
  Graph graph{"g", device()};
  graph.output("first", add(count, graph.constant(full({}, 1)), {.out = count}).slice(0, 0, 1));
  graph.build();
  const CancelToken token;
  std::vector<Task> tasks;
  tasks.reserve(100);
  std::atomic<bool> are_all_queued{false};
  for (int i = 0; i < 100; ++i) {
    tasks.push_back(graph.run_async({}, {}, token));
    if (i != 10) continue;
    tasks.back().on_done([&, caller = std::this_thread::get_id()](const Task&) {
      while (!are_all_queued && std::this_thread::get_id() != caller) std::this_thread::yield();
      token.cancel();
    });
  }
  are_all_queued = true;
  const auto done = std::ranges::count_if(tasks, [](const Task& task) { return !task.wait().cancelled; });
  EXPECT_LT(done, 100);
  EXPECT_THAT(values_of(count.slice(0, 0, 4)), Each(done));
  EXPECT_THAT(values_of(tasks[4].wait().outputs.at("first")), are({5}));
  const GraphStatistics statistics = graph.statistics();
  EXPECT_EQ(statistics.runs, done);
  EXPECT_GT(statistics.least_microseconds, 0);
  EXPECT_LE(statistics.least_microseconds, statistics.mean_microseconds);
  EXPECT_LE(statistics.mean_microseconds, statistics.most_microseconds);
}

TEST(Tasks, EachRoundsAsItsCallerDidWhenSubmittingIt) {
  Graph graph{"g", Device::cpu(), {.tuning = Tuning::off}};
  const Tensor x = graph.input("x", {1});
  graph.output("y", x * x);
  graph.build();
  // Its square is 1 + 2^-22 + 2^-46, which f32 must round.
  const Tensors inputs{{"x", Tensor::full({1}, 1 + 0x1p-23, DType::f32, Device::cpu())}};
  const auto square_in = [&](int rounding) {
    std::fesetround(rounding);
    Task task = graph.run_async(inputs);
    std::fesetround(FE_TONEAREST);
    return task;
  };
  const std::array tasks{square_in(FE_TONEAREST), square_in(FE_UPWARD), square_in(FE_TONEAREST)};
  const auto result = [&](int task) { return values_of(tasks[task].wait().outputs.at("y")).front(); };
  EXPECT_EQ(result(0), 1 + 0x2p-23);
  EXPECT_EQ(result(1), 1 + 0x3p-23);
  EXPECT_EQ(result(2), 1 + 0x2p-23);
}

TEST_P(Nodes, OneGraphRecordsIntoAnother) {
  Graph part{"part", Device::cpu()};
  part.output("y", relu(part.input("x", {"n"}) - part.constant(Tensor::full({}, 1, DType::f32))));
  Graph whole{"whole", device()};
  const Tensor once = whole.add_graph(part, {{"x", whole.input("x", {"n"}) * 2}}).at("y");
  whole.output("y", whole.add_graph(part, {{"x", once}}).at("y"));
  whole.build();
  const Tensors inputs{{"x", make({3}, {0, 1, 2})}};
  EXPECT_THAT(values_of(whole.run(inputs).at("y")), are({0, 0, 2}));
  EXPECT_THAT(whole.explain(inputs).steps, SizeIs(1));
}

TEST_P(Nodes, AProfileTimesEachStep) {
  Graph graph{"g", device()};
  const Tensor x = graph.input("x", {256, 256});
  graph.output("y", matmul(matmul(x, x), x));
  graph.build();
  const GraphProfile profile = graph.profile({{"x", seeded({256, 256})}});
  const Json events = Json::parse(to_chrome_trace(profile)).at("traceEvents");
  ASSERT_THAT(events, SizeIs(2));
  EXPECT_GT(events[0]["dur"], 0);
  EXPECT_EQ(events[1]["ts"], events[0]["dur"]);
  EXPECT_THAT(to_string(profile), HasSubstr(profile.steps[0].route.substr(0, 20)));
}

TEST(Profile, ListsTheCostliestStepsFirstInShortLinesAndThenTotalsByOp) {
  GraphProfile profile;
  for (int number = 1; number <= 40; ++number) {
    std::vector<std::string> ops(20, "add");
    ops.emplace_back(number % 2 == 0 ? "conv2d" : "relu");
    profile.steps.push_back(
        {std::string(200, '/') + std::to_string(number), ops, std::string(90, 'r'), 1.0 * number, 1});
  }
  std::vector<std::string> lines;
  std::istringstream text{to_string(profile)};
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  ASSERT_THAT(lines, SizeIs(37));
  const auto columns = [](const std::string& line) {
    return line.size() - std::ranges::count(line, '\xc2');
  };  // In "µ".
  EXPECT_THAT(lines, testing::Each(testing::ResultOf(columns, testing::Le(80))));
  EXPECT_THAT(lines[1], testing::EndsWith("/40"));
  EXPECT_THAT(lines[2], HasSubstr("r...  add+add"));
  EXPECT_THAT(lines[31], testing::EndsWith("25 more"));
  EXPECT_THAT(lines[34], testing::ContainsRegex("420 .* 20 +conv2d$"));
  EXPECT_THAT(lines[36], testing::ContainsRegex("820 .* 40 +all$"));
}

Tensor host_bytes(int count) { return Tensor::full({count}, 0, DType::u8); }

TEST(Editing, AGraphKnowsItselfAndAnyEditUnbuildsIt) {
  const auto before = std::chrono::system_clock::now();
  Graph graph{"g", Device::cpu()};
  EXPECT_TRUE(graph.created_at() >= before);  // Printing a time needs macOS 13.4.
  EXPECT_NE(graph.id(), Graph("g", Device::cpu()).id());
  EXPECT_THAT(message_of([&] { graph.execution_order(); }), HasSubstr("not built"));
  const std::string a = graph.add_barrier();
  const std::string b = graph.add_barrier();
  const std::vector<std::function<void()>> edits{[&] { graph.add_dependency(b, a); }, [&] { graph.remove_node(a); },
                                                 [&] { graph.add_barrier(); }, [&] { graph.clear(); }};
  for (const auto& edit : edits) {
    graph.build();
    EXPECT_TRUE(graph.is_built() && graph.is_optimized());
    edit();
    EXPECT_FALSE(graph.is_built() || graph.is_optimized());
  }
  EXPECT_TRUE(graph.is_empty());
}

TEST(Editing, BadIdsAndRangesAreErrorsWhenTheyAreGiven) {
  Graph graph{"g", Device::cpu()};
  Graph other{"other", Device::cpu()};
  const std::string own = graph.add_barrier();
  const std::string foreign = other.add_barrier();
  EXPECT_EQ(graph.find_node(own)->kind, NodeKind::barrier);
  EXPECT_FALSE(graph.find_node(foreign) || graph.remove_node(foreign));
  EXPECT_THAT(message_of([&] { graph.find_node(" "); }), HasSubstr("blank"));
  EXPECT_THAT(message_of([&] { graph.add_barrier({foreign}); }), HasSubstr("has no node"));
  EXPECT_TRUE(graph.remove_node(own));
  EXPECT_THAT(message_of([&] { graph.add_barrier({own}); }), HasSubstr("has no node"));
  EXPECT_THAT(message_of([&] { graph.add_fill(host_bytes(4), 0, 5); }), HasSubstr("has 4 bytes, but the range has 5"));
  EXPECT_THAT(message_of([&] { graph.add_copy({host_bytes(4).buffer(), 5}, host_bytes(4), 0); }),
              HasSubstr("offset 5"));
  EXPECT_THAT(message_of([&] { graph.add_fill(host_bytes(4).slice(0, 0, 4, 2), 0, 2); }), HasSubstr("has gaps"));
  EXPECT_THAT(graph.nodes(), IsEmpty());
}

TEST(Editing, ACycleIsNamedEvenWhereMemoryClosesIt) {
  Graph graph{"encoder", Device::cpu()};
  const Tensor shared = host_bytes(1);
  const std::string write = graph.add_fill(shared, 1, 1);
  const std::string read = graph.add_copy(shared, host_bytes(1), 1);
  graph.add_barrier({read});
  graph.add_dependency(write, read);
  EXPECT_THAT(message_of([&] { graph.build(); }),
              testing::AnyOf("graph \"encoder\": cycle: " + write + " -> " + read + " -> " + write,
                             "graph \"encoder\": cycle: " + read + " -> " + write + " -> " + read));
}

TEST(Editing, RemovingKeepsTheOrderAroundANodeAndSparesAValueInUse) {
  Graph graph{"g", Device::cpu()};
  const Tensor shared = host_bytes(1);
  const std::string last = graph.add_fill(host_bytes(1), 0, 1);
  const std::string first = graph.add_fill(shared, 1, 1);
  const std::string middle = graph.add_copy(shared, host_bytes(1), 1);
  graph.add_dependency(last, middle);
  graph.remove_node(middle);
  EXPECT_THAT(graph.find_node(last)->dependencies, ElementsAre(first));
  graph.build();
  EXPECT_THAT(graph.execution_order(), ElementsAre(first, last));

  const Tensor x = graph.input("x", {1});
  const Tensor y = x + 1;
  EXPECT_THAT(message_of([&] { graph.remove_node(graph.id_of(x)); }), HasSubstr("in use"));
  EXPECT_TRUE(graph.remove_node(graph.id_of(y)) && graph.remove_node(graph.id_of(x)));
  EXPECT_THAT(graph.inputs(), IsEmpty());
  EXPECT_THAT(message_of([&] { relu(y); }), HasSubstr("was removed"));
}

TEST(Editing, ManyThreadsMayAddAndList) {
  Graph graph{"g", Device::cpu()};
  const Tensor x = graph.input("x", {1});
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&] {
      for (int i = 0; i < 50; ++i) {
        graph.add_barrier({graph.id_of(x + i)});
        EXPECT_GT(graph.nodes().size(), 2 * i);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(graph.node_count(), 401);
}

TEST(Analysis, FindsThePathTheFusionsAndWhatBlocksANearMiss) {
  Graph graph{"g", Device::cpu()};
  const Tensor x = graph.input("x", {64, 64});
  const Tensor product = matmul(x, x);
  const Tensor side = exp(x);
  const Tensor sum = product + side;
  const Tensor second = matmul(sum, x);
  const Tensor last = second + second.transpose();
  graph.output("y", last);
  const GraphAnalysis analysis = graph.analyze();
  EXPECT_THAT(analysis.critical_path,
              ElementsAre(graph.id_of(product), graph.id_of(sum), graph.id_of(second), graph.id_of(last)));
  EXPECT_EQ(analysis.width, 2);
  EXPECT_THAT(analysis.fusions.at(0).nodes, testing::IsSupersetOf({graph.id_of(product), graph.id_of(sum)}));
  EXPECT_THAT(analysis.near_misses.back().nodes, ElementsAre(graph.id_of(second), graph.id_of(last)));
  EXPECT_THAT(to_string(analysis), HasSubstr("strides can't say"));
  EXPECT_THAT(graph.to_dot(), HasSubstr(graph.id_of(side)));
  EXPECT_GE(graph.estimated_memory_footprint(), 4 * 64 * 64 * 4);
  EXPECT_FALSE(graph.is_built());
}

TEST(Options, TheMemoryLimitAndTheTimeOutAreObeyed) {
  Graph large{"g", Device::cpu(), {.memory_limit = 100'000}};
  const Tensor x = large.input("x", {256, 256});
  large.output("y", matmul(matmul(x, x), x));
  EXPECT_THAT(message_of<OutOfMemory>([&] { large.build(); }), HasSubstr("memory limit"));

  int calls = 0;
  const Kernel slow{"slow", 0, [&](const KernelGroup&) {
                      ++calls;
                      std::this_thread::sleep_for(20ms);
                    }};
  Graph graph{"g", Device::cpu(), {.timeout = 10ms}};
  for (int i = 0; i < 5; ++i) graph.add_kernel(slow, 1, 1, {});
  graph.build();
  EXPECT_THAT(message_of<TimedOut>([&] { graph.run(); }), HasSubstr("10 ms"));
  EXPECT_EQ(calls, 1);
  EXPECT_THAT(message_of([] { const Graph bad("g", Device::cpu(), {.steps_per_batch = 0}); }),
              HasSubstr("steps_per_batch is 0"));
}

TEST(LargeGraphs, BuildAndRunWithoutDeepRecursion) {
  Graph graph{"g", Device::cpu()};
  Tensor chain = graph.input("x", {4});
  Tensor folded = graph.constant(Tensor::full({4}, 0, DType::f32));
  for (int i = 0; i < 50'000; ++i) {
    chain = chain + 1;
    folded = folded + 1;
  }
  graph.output("y", chain + folded);
  graph.build();
  EXPECT_THAT(values_of(graph.run({{"x", Tensor::full({4}, 0, DType::f32)}}).at("y")), Each(100'000));
}

}  // namespace
}  // namespace baton::test

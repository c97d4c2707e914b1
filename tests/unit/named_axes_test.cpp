// Graphs over named axes: sizes as values, what recording can and can't know, and compiling once.
#include <random>

#include "core/environment.hpp"
#include "graph/engine/plan.hpp"
#include "graph/recording/graph_editor.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using NamedAxes = OnDevice;
BATON_ON_EACH_DEVICE(NamedAxes);

Tensor transformer_block(Graph& graph, const Tensor& x) {
  constexpr int64_t width = 16;
  constexpr int64_t heads = 2;
  std::uint64_t seed = 0;
  const auto weights = [&](const Dims& shape) { return graph.constant(seeded_tensor(shape, DType::f32, ++seed)); };
  const Size batch = x.extent(0);
  const Size length = x.extent(1);
  const Tensor placed = x + weights({64, width}).slice(0, 0, length);
  const auto project = [&] {
    return linear(placed, weights({width, width})).reshape({batch, length, heads, width / heads}).transpose(1, 2);
  };
  const std::array qkv{project(), project(), project()};
  const Tensor attended = matmul(softmax(matmul(qkv[0], qkv[1].transpose()) * 0.125), qkv[2]);
  const Tensor merged = attended.transpose(1, 2).reshape({batch, length, width});
  return layer_norm(placed + linear(merged, weights({width, width})), {width});
}

TEST_P(NamedAxes, ATransformerBlockCompilesOnceAndFusesAsAtFixedSizes) {
  Graph graph{"block", device(), {.tuning = Tuning::off}};
  const Tensor y = transformer_block(graph, graph.input("x", {"batch", "length", 16}));
  EXPECT_EQ(y.shape(), (Dims{-1, -1, 16}));
  graph.output("y", y);
  graph.build();
  // The graph is traced at extents of 1, which most easily specialise it by mistake. And some lengths equal the width
  // or the number of heads by chance.
  for (const auto& [batch, length] : {std::pair{1, 1}, {3, 16}, {2, 2}, {1, 8}, {5, 1}, {2, 37}}) {
    const Tensors inputs{{"x", seeded({batch, length, 16})}};
    EXPECT_LT(relative_error(graph.run(inputs).at("y"), reference_outputs(graph, inputs).at("y")), 1e-5);
  }
  EXPECT_EQ(graph.statistics().compilations, 1);
  EXPECT_EQ(graph.statistics().passes.at("fuse_attention"), 1);
  EXPECT_EQ(graph.statistics().passes.at("fuse_horizontally"), 2);
  EXPECT_THAT(message_of([&] { graph.run({{"x", seeded({1, 65, 16})}}); }), HasSubstr("don't broadcast"));
}

TEST_P(NamedAxes, ASliceShowsNoSizeThatARunCouldContradict) {
  Graph graph{"g", device()};
  const Tensor x = graph.input("x", {"n"});
  const Tensor head = x.slice(0, std::nullopt, 2);
  const Tensor tail = x.slice(0, 200, std::nullopt);
  EXPECT_EQ(head.shape(), Dims{-1});
  EXPECT_EQ(tail.shape(), Dims{-1});
  graph.output("head", sum(head) / head.extent(0));
  graph.output("count", to_tensor(tail.extent(0)));
  graph.build();
  for (const auto& [size, count] : {std::pair{1, 0}, {300, 100}, {200, 0}, {201, 1}}) {
    const Tensors results = graph.run({{"x", full({size}, 4)}});
    EXPECT_THAT(values_of(results.at("head")), ElementsAre(4));
    EXPECT_THAT(values_of(results.at("count")), ElementsAre(count));
  }
}

TEST_P(NamedAxes, ACheckThatNamesCanNotDecideWaitsForTheRun) {
  Graph graph{"g", device()};
  const Tensor x = graph.input("x", {"n"});
  const Tensor frames = x.reshape({-1, 64});
  EXPECT_EQ(frames.shape(), (Dims{-1, 64}));
  graph.output("frames", sum(frames, {.axis = 1}));
  graph.output("picked", x.select(0, 200));
  graph.output("windows", conv1d(x.reshape({1, 1, -1}), graph.constant(full({1, 1, 400}, 1)), {}, {.stride = 160}));
  EXPECT_GT(graph.analyze().launches, 0);
  graph.build();
  const Tensors results = graph.run({{"x", full({640}, 1)}});
  EXPECT_EQ(values_of(results.at("frames")), Values(10, 64));
  EXPECT_THAT(values_of(results.at("windows")), ElementsAre(400, 400));
  EXPECT_THAT(message_of([&] { graph.run({{"x", full({641}, 1)}}); }), HasSubstr("[641] has 641 elements"));
  EXPECT_THAT(message_of([&] { graph.run({{"x", full({128}, 1)}}); }), HasSubstr("index 200 is out of range"));
}

TEST(NamedAxisChecks, ThatNoSizeCanPassFailWhileRecording) {
  Graph graph{"g", Device::cpu()};
  const Tensor x = graph.input("x", {"n", 3});
  EXPECT_THAT(message_of([&] { matmul(x, graph.input("w", {4, "m"})); }), HasSubstr("a is [n, 3] and b is [4, m]"));
  EXPECT_THAT(message_of([&] { x.reshape({(x.extent(0) * 3) + 1}); }), HasSubstr("don't fit [3*n + 1]"));
  Graph other{"other", Device::cpu()};
  EXPECT_THAT(message_of([&] { other.input("y", {"n"}).reshape({x.extent(0)}); }), HasSubstr("another graph"));
}

TEST_P(NamedAxes, SizesKeepTheirMeaningInAGraphWithinAGraph) {
  Graph part{"part", device()};
  const Tensor x = part.input("x", {"n"});
  part.output("half", x.slice(0, x.extent(0) / 2, std::nullopt) * x.extent(0));
  Graph whole{"whole", device()};
  const Tensor once = whole.add_graph(part, {{"x", whole.input("x", {"m"})}}).at("half");
  whole.output("y", whole.add_graph(part, {{"x", once}}).at("half"));
  whole.build();
  EXPECT_THAT(values_of(whole.run({{"x", make({7}, counting(7))}}).at("y")), ElementsAre(5 * 7 * 4, 6 * 7 * 4));
}

TEST_P(NamedAxes, InputsWithGapsShareOneCompilation) {
  Graph graph{"g", device()};
  graph.output("y", sum(graph.input("x", {"rows", "columns"}), {.axis = 1}));
  graph.build();
  for (const int columns : {2, 3, 5}) {
    const Tensor wide = full({columns + 1, columns + 4}, 1);
    EXPECT_EQ(values_of(graph.run({{"x", wide.slice(1, 0, columns)}}).at("y")), Values(columns + 1, columns));
  }
  EXPECT_EQ(graph.statistics().compilations, 1);
}

/// Records the same random ops for each seed, over inputs x [a, b, 8] and y [c, 8].
Graph random_graph(const Device& device, unsigned seed) {
  std::mt19937 random{seed};
  Graph graph{"random", device, {.tuning = Tuning::off}};
  std::vector<Tensor> values{graph.input("y", {"c", 8}), graph.input("x", {"a", "b", 8})};
  const Tensor weights = graph.constant(seeded_tensor({8, 8}, DType::f32, seed));
  const Tensor table = graph.constant(seeded_tensor({6, 8}, DType::f32, seed + 1));
  for (unsigned count = 0; count < 3 + (seed % 9); ++count) {
    const Tensor x = values[values.size() - 1 - (random() % 2)];
    const Tensor y = values[random() % values.size()];
    const int64_t axis = x.rank() == 0 ? 0 : static_cast<int64_t>(random() % x.rank());
    const std::array<std::function<Tensor()>, 18> ops{
        [&] { return tanh(x + y); },
        [&] { return sin(matmul(x, weights)); },
        [&] { return sin(matmul(x, y.transpose())); },
        [&] { return matmul(softmax(matmul(x, x.transpose())), x); },
        [&] { return softmax(x, axis); },
        [&] { return layer_norm(x, {8}); },
        [&] { return x - mean(x, {.axis = axis, .keepdims = true}); },
        [&] { return sum(x, {.axis = axis}) / (x.extent(axis) + 1); },
        [&] { return x.transpose(axis, -1); },
        [&] { return relu(x.reshape({-1, 4})); },
        [&] { return x.reshape({x.extent(0), -1}) + 1; },
        [&] { return abs(x.slice(axis, 1, std::nullopt)); },
        [&] { return x.slice(axis, std::nullopt, 3) * 0.5; },
        [&] { return x.slice(axis, x.extent(axis) / 2, std::nullopt, 2); },
        [&] { return x.slice(axis, std::nullopt, std::nullopt, -1) + x; },
        [&] { return x.select(axis, -1); },
        [&] { return x * table.slice(0, 0, x.extent(-2)); },
        [&] { return resize(max_pool2d(x, 2, {.padding = 1}), {.scale_factor = {{1.5, 2}}}); }};
    message_of([&] { values.push_back(ops[random() % ops.size()]()); });  // Ops whose shapes can't fit are left out.
  }
  graph.output("last", values.back());
  graph.output("other", values[random() % values.size()]);
  graph.build();
  return graph;
}

/// The tolerance is far above the rounding error of these small graphs.
bool agrees(const Tensor& actual, const Tensor& expected) {
  return actual.shape() == expected.shape() && are(values_of(expected), 2e-3).Matches(values_of(actual));
}

TEST_P(NamedAxes, RandomGraphsAgreeWithTheReferenceAndGiveTheSameBitsInAnyOrder) {
  const int usual_count = device() == Device::cpu() ? 300 : 6;
  const int count = environment("BATON_TEST_GRAPHS") ? std::stoi(*environment("BATON_TEST_GRAPHS")) : usual_count;
  int64_t runs = 0;
  int64_t compilations = 0;
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    std::mt19937 random{static_cast<unsigned>(seed)};
    const auto size = [&] { return std::array{0, 1, 1, 2, 2, 3, 4, 5, 6, 8, 8, 9, 13}[random() % 13]; };
    const Graph forward = random_graph(device(), seed);
    std::vector<std::pair<Tensors, Tensors>> answers;
    for (int shape = 0; shape < 12; ++shape) {
      const Dims x{size(), size(), 8};
      const Tensors inputs{{"x", seeded(x)}, {"y", seeded({random() % 2 == 0 ? x[1] : size(), 8})}};
      SCOPED_TRACE(testing::Message{} << "seed " << seed << ", x " << to_string(x) << ", y "
                                      << to_string(inputs.at("y").shape()));
      Tensors expected;
      Tensors results;
      const std::string refusal = message_of([&] { expected = reference_outputs(forward, inputs); });
      ASSERT_EQ(message_of([&] { results = forward.run(inputs); }), refusal);
      for (const auto& [name, result] : results) EXPECT_TRUE(agrees(result, expected.at(name))) << name;
      if (!results.empty()) answers.emplace_back(inputs, results);
    }
    runs += std::ssize(answers);
    compilations += forward.statistics().compilations;

    const Graph shuffled = random_graph(device(), seed);
    std::ranges::shuffle(answers, random);
    for (const auto& [inputs, results] : answers) {
      for (const auto& [name, again] : shuffled.run(inputs))
        EXPECT_THAT(values_of(again), are(values_of(results.at(name)))) << "seed " << seed;
    }
  }
  EXPECT_GT(runs, count * 4) << "most shapes must be valid";
  EXPECT_LT(compilations, runs * 2 / 3) << "many shapes must share a compilation";
}

// Checks that the random test above can fail: a variant that is run outside its guards must give a result that `agrees`
// rejects.
TEST(NamedAxisGuards, ThatWereMissingWouldBeCaught) {
  Graph graph{"g", Device::cpu(), {.tuning = Tuning::off}};
  graph.output("y", sum(graph.input("x", {"n"}).slice(0, std::nullopt, 4)));
  graph.build();
  const auto recorded = Internal::editor(graph).snapshot();
  const InputLayouts two_elements{{Operand{row_major({2})}}};
  const auto variant =
      std::make_shared<GraphVariant>(*recorded, recorded->execution_order(),
                                     InputSignature{recorded->inputs, two_elements}, graph.options(), graph.device());

  const auto run_unguarded = [&](const Tensor& x) {
    const SizeValues sizes = variant->env.values_at(std::array{x.size()}).value();
    Router router{graph.device(), {}, nullptr, false};
    WeightStore weights{graph.device()};
    const Problem problem = variant->problem_at(0, sizes);
    const Plan plan{variant, sizes, {router.autotuner_for(problem, {.tuning = Tuning::off})->current()}, {weights}};
    const Buffer arena{graph.device(), plan.arena_bytes()};
    Tensor y = Tensor::empty({}, DType::f32);
    plan.launch_steps({Internal::address(arena), std::array{Internal::address(x), Internal::address(y)}, {}},
                      Internal::state(graph.device().stream()).queue(), [](int /*step*/) {});
    return y;
  };
  for (const int64_t size : {3, 6}) {
    const Tensor x = Tensor::full({size}, 1, DType::f32);
    const Tensor expected = reference_outputs(graph, {{"x", x}}).at("y");
    const bool guards_hold = variant->env.evaluate(std::array{size}).has_value();
    EXPECT_EQ(guards_hold, size == 3);
    EXPECT_EQ(agrees(run_unguarded(x), expected), guards_hold);
    EXPECT_TRUE(agrees(graph.run({{"x", x}}).at("y"), expected));
  }
}

}  // namespace
}  // namespace baton::test

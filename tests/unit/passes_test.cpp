// For each pass, a graph that it changes and a near miss that it must leave alone. Each is checked against the
// reference.
#include "core/text.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::ElementsAre;

/// These tests also run on the scripted device, where autocast lowers precision as it does on a GPU.
class Pass : public OnDevice {
 protected:
  Device device() const override { return GetParam() == "scripted" ? scripted.device : OnDevice::device(); }
  Graph& graph() {
    if (!graph_) graph_.emplace("g", device(), options);
    return *graph_;
  }
  Tensor input(const Tensor& data) {
    const std::string name = "x" + std::to_string(inputs_.size());
    inputs_.emplace(name, data);
    return graph().input(name, {data.shape().begin(), data.shape().end()}, data.dtype());
  }
  Tensor input(const Dims& shape) { return input(seeded(shape)); }
  Tensor constant(const Dims& shape) { return graph().constant(seeded(shape)); }
  Tensor normed(const Tensor& x) {
    const Dims channels{x.shape()[1]};
    return batch_norm(x, constant(channels), constant(channels) + 2,
                      {.weight = constant(channels), .bias = constant(channels)});
  }

  /// Builds and runs the graph, checks its results against the reference, and returns each step's ops, as "matmul+add".
  std::vector<std::string> steps(const std::vector<Tensor>& outputs, double tolerance = 1e-5) {
    for (std::size_t i = 0; i < outputs.size(); ++i) graph().output("y" + std::to_string(i), outputs[i]);
    graph().build();
    results = graph().run(inputs_);
    for (const auto& [name, expected] : reference_outputs(graph(), inputs_)) {
      EXPECT_LE(relative_error(results.at(name), expected), tolerance) << name;
    }
    plan = graph().explain(inputs_);
    std::vector<std::string> names;
    names.reserve(plan.steps.size());
    for (const StepExplanation& step : plan.steps) names.push_back(joined(step.ops, "+"));
    return names;
  }

  /// Expects that autocast changed `count` products, and that they read `dtype` if the device multiplies that faster
  /// than f32.
  void expect_narrowed(int count, DType dtype) const {
    EXPECT_EQ(plan.passes.at("autocast"), count);
    const auto is_narrow = [&](const StepExplanation& step) {
      const std::string& problem = step.route.problem;
      return problem.starts_with(formatted("matmul {} ", dtype)) ||
             problem.starts_with(formatted("attention {} ", dtype));
    };
    if (GetParam() == "scripted" || GetParam() == "cuda") {
      EXPECT_EQ(std::ranges::count_if(plan.steps, is_narrow), count);
    }
  }

  FakeDevice scripted;
  GraphOptions options;
  GraphExplanation plan;
  Tensors results;

 private:
  std::optional<Graph> graph_;
  Tensors inputs_;
};
BATON_ON_EACH_DEVICE(Pass);
INSTANTIATE_TEST_SUITE_P(Without, Pass, testing::Values("scripted"), [](const auto& /*info*/) { return "hardware"; });

TEST_P(Pass, RemovesWhatNoOutputNeeds) {
  const Tensor x = input({4, 4});
  exp(matmul(x, x));
  EXPECT_THAT(steps({relu(x)}), ElementsAre("relu"));
  EXPECT_EQ(plan.passes.at("remove_dead_nodes"), 2);
}

TEST_P(Pass, FoldsConstantsButNotRealTensors) {
  const Tensor real = seeded({4, 4});
  EXPECT_THAT(steps({input({4, 4}) + matmul(constant({4, 4}), exp(constant({4, 4}))), matmul(constant({4, 4}), real)}),
              ElementsAre("add", "matmul"));
}

TEST_P(Pass, MergesEqualStepsButNotThoseWhoseScalarsDiffer) {
  const Tensor x = input({4, 4});
  steps(
      {matmul(x, x) + matmul(x, x), matmul(x, x, {.alpha = 2}) + matmul(x, x, {.alpha = 3}), matmul(x, x.transpose())});
  EXPECT_EQ(plan.passes.at("merge_duplicates"), 1);
}

TEST_P(Pass, FusesChainsAndDiamondsIntoOneStep) {
  const Tensor p = input({33, 17});
  const Tensor q = input({17});
  const Tensor shared = relu((p * 1.5) + q);
  EXPECT_THAT(steps({(sigmoid(shared - 0.5) * p) + tanh(shared), shared}), testing::SizeIs(1));
}

TEST_P(Pass, FusesThroughPermutesSlicesAndReshapes) {
  const Tensor scaled = input({4, 6}) * input({6});
  EXPECT_THAT(steps({exp(scaled.reshape({4, 3, 2}).slice(0, 3, 0, -2).permute({2, 0, 1}))}),
              ElementsAre("multiply+exp"));
}

TEST_P(Pass, SplitsAFlattenedAxisToFuse) {
  EXPECT_THAT(steps({exp((input({4, 6}) * input({6})).reshape({24}))}), ElementsAre("multiply+exp"));
}

TEST_P(Pass, DoesNotFuseWhereStridesCannotFollow) {
  EXPECT_THAT(steps({exp((input({4, 6}) * input({6})).reshape({6, 4}))}), ElementsAre("multiply", "exp"));
}

TEST_P(Pass, DoesNotRepeatCostlyWorkThroughABroadcast) {
  EXPECT_THAT(steps({gelu(input({8})) * input({64, 8})}), ElementsAre("gelu", "multiply"));
}

TEST_P(Pass, FusionKeepsCastsAndIntegerWrapping) {
  const Tensor bytes = input(make({2}, {200, 100}, DType::u8));
  steps({cast(bytes + bytes, DType::i32) + 1, cast(cast(input(make({1}, {2049})), DType::f16), DType::f32) + 1});
  EXPECT_THAT(values_of(results.at("y0")), are({145, 201}));
  EXPECT_THAT(values_of(results.at("y1")), are({2049}));
}

TEST_P(Pass, ACastAfterACoreStillRoundsWhenMoreIsFusedBehindIt) {
  const auto rounded = [](const Tensor& x) { return cast(cast(x, DType::f16), DType::f32); };
  const Tensor x = input(make({2, 1}, {2049, 4099}));
  const Tensor product = rounded(matmul(x, input(make({1, 1}, {1}))));
  EXPECT_EQ(steps({product, rounded(sum(x, {1})), rounded(max_pool2d(x.reshape({1, 2, 1}), 1))}).size(), 3);
  for (const auto& [name, result] : results) EXPECT_THAT(values_of(result), are({2048, 4100})) << name;
}

TEST_P(Pass, LeavesALastCastToTheStoreUnlessItChangesTheKindOfNumber) {
  const Tensor x = input({4, 4});
  steps({cast(matmul(x, x), DType::f16), cast(matmul(x, x.transpose()), DType::i32)}, 1e-3);
  EXPECT_EQ(plan.passes.at("drop_last_casts"), 1);
}

TEST_P(Pass, ObeysTheFusionDepth) {
  options.fusion_depth = 3;
  Tensor x = input({8});
  for (int i = 0; i < 8; ++i) x = sin(x);
  EXPECT_THAT(steps({x}), testing::SizeIs(3));
}

TEST_P(Pass, StopsFusingAtTheMostOperandsThatAKernelTakes) {
  Tensor total = input({8});
  for (int i = 0; i < 24; ++i) total = total + input({8});
  EXPECT_THAT(steps({total}), testing::SizeIs(2));
}

TEST_P(Pass, FusesBiasResidualAndActivationIntoAProduct) {
  const Tensor x = input({2, 9, 16});
  const Tensor y = matmul(x, constant({16, 16})) + constant({16});
  EXPECT_THAT(steps({(y * sigmoid(y)) + x}), ElementsAre("matmul+add+sigmoid+multiply+add"));
}

TEST_P(Pass, NanGoesThroughAFusedRelu) {
  Values column(17, -1);
  column[16] = nan;
  steps({relu(matmul(input(make({17, 1}, column)), graph().constant(full({1, 17}, 1))))});
  EXPECT_THAT(values_of(results.at("y0").slice(0, 15, 17).slice(1, 16, 17)), are({0, nan}));
}

TEST_P(Pass, GivesNoEpilogueToAProductThatIsReadInTwoWays) {
  const Tensor y = matmul(input({8, 8}), constant({8, 8}));
  EXPECT_THAT(steps({y + y.transpose()}), ElementsAre("matmul", "add"));
}

TEST_P(Pass, FusesAroundAReduction) {
  const Tensor x = input({5, 40});
  EXPECT_THAT(steps({sqrt(mean(x * x, {.axis = -1}) + 1)}), ElementsAre("multiply+mean+add+sqrt"));
}

TEST_P(Pass, ANormTakesBothOfItsNeighboursAndAPoolWhatFollowsIt) {
  const Dims image{1, 4, 6, 6};
  EXPECT_THAT(steps({relu(layer_norm(input({4, 6}) + input({4, 6}), {6})),
                     sigmoid(max_pool2d(input(image) + input(image), 2))}),
              testing::UnorderedElementsAre("add+layer_norm+relu", "add", "max_pool2d+sigmoid"));
}

TEST_P(Pass, ANormAndAPoolJoinTheirProductsWhereARouteFusesThem) {
  if (GetParam() == "scripted") {
    scripted = FakeDevice{{{.name = "fake.single"}, {.name = "fake.fused", .takes_chains = true}}};
  } else if (device().capabilities().family != "Hopper") {
    GTEST_SKIP() << "only Hopper has routes for both chains";
  }
  options.precision = Precision::f16;
  const Tensor sum = linear(sigmoid(input({20, 512})), constant({64, 512}) * 0.1) + input({20, 64});
  const Tensor pooled = max_pool2d(relu(conv2d(input({1, 3, 20, 20}), constant({16, 3, 3, 3}))), 2);
  steps({layer_norm(sum, {64}), sum, pooled}, 5e-3);
  EXPECT_EQ(plan.passes.at("chain_followers"), 2);
}

TEST_P(Pass, ATensorThatAFusedStepBothGathersFromAndReadsKeepsItsAxesForTheGather) {
  const Tensor x = input(make({2, 2}, {1, 2, 3, 4}));
  steps({x + sum(gather(x, input(make({2}, {1, 1}, DType::i64)), 0), {.keepdims = true})});
  EXPECT_THAT(values_of(results.at("y0")), are({15, 16, 17, 18}));
}

TEST_P(Pass, FoldsEachBranchsBatchNormIntoItsOwnWeights) {
  const Tensor x = input({1, 8, 6, 6});
  const Tensor branch =
      normed(conv2d(relu(conv2d(x, constant({8, 8, 1, 1}))), constant({16, 8, 3, 3}), {}, {.padding = 1}));
  const Tensor sum = relu(branch + normed(conv2d(x, constant({16, 8, 1, 1}), constant({16}))));
  EXPECT_THAT(steps({sum}), ElementsAre("conv2d+relu", "conv2d+batch_norm", "conv2d+batch_norm+add+relu"));
  EXPECT_EQ(plan.passes.at("fold_batch_norm"), 2);
}

TEST_P(Pass, FoldsNoBatchNormThatFollowsAnActivationOrRunsAlongRows) {
  const Tensor after_relu = normed(relu(conv2d(input({1, 4, 3, 3}), constant({4, 4, 1, 1}))));
  steps({after_relu, normed(matmul(input({2, 4, 4}), constant({4, 4})))});
  EXPECT_EQ(plan.passes.at("fold_batch_norm"), 0);
}

TEST_P(Pass, AnInfiniteScaleStaysOutOfTheWeightsAndTheShift) {
  const Tensor product = matmul(input(make({1, 2}, {3, 2})), graph().constant(make({2, 2}, {1, 0, 0, 1})));
  steps({(product + graph().constant(make({2}, {-1, -1}))) / graph().constant(make({2}, {0, 1}))});
  EXPECT_THAT(values_of(results.at("y0")), are({std::numeric_limits<double>::infinity(), 1}));
}

TEST_P(Pass, ComputesALoneBatchNormsFactorsAheadOfTime) {
  EXPECT_THAT(steps({normed(input({2, 4, 5}))}), ElementsAre("batch_norm"));
  EXPECT_EQ(plan.passes.at("hoist_constants"), 1);
}

TEST_P(Pass, NoneRunsWhenAllAreOff) {
  options.passes = Passes::none();
  EXPECT_THAT(steps({relu(input({4}) + exp(constant({4})))}), ElementsAre("exp", "add", "relu", "output"));
}

TEST_P(Pass, SixteenBitsKeepAHugeMaskAndSumsFinite) {
  options.precision = Precision::f16;
  const Tensor x = input({16, 16});
  const Tensor mask = (1 - cast(input(full({16}, 0, DType::i64)), DType::f32)) * -3.4e38;
  const Tensor scores = matmul(x, constant({16, 16})) + mask;
  steps({matmul(softmax(scores), constant({16, 16})),
         sum(matmul(input(full({64, 16}, 30)), graph().constant(full({16, 16}, 1))))},
        5e-3);
  EXPECT_EQ(results.at("y0").dtype(), DType::f32);
  expect_narrowed(2, DType::f16);
}

TEST_P(Pass, AProductThatAsksForF32GetsItInANarrowGraph) {
  options.precision = Precision::f16;
  const Tensor x = input(full({8, 8}, 1024.5));
  steps({matmul(matmul(x, graph().constant(full({8, 8}, 0.125)), {.precision = Precision::f32}),
                graph().constant(full({8, 8}, 1)), {.precision = Precision::f32})},
        0);
  expect_narrowed(0, DType::f16);
}

TEST_P(Pass, ANormThatIsDecomposedBecomesOneStep) {
  const Tensor x = input({2, 5, 24});
  const Tensor centred = x - mean(x, {.axis = -1, .keepdims = true});
  const Tensor deviation = sqrt(mean(centred * centred, {.axis = -1, .keepdims = true}) + (abs(constant({})) + 0.1));
  EXPECT_EQ(steps({(centred / deviation * constant({24})) + constant({24})}).size(), 1);
}

TEST_P(Pass, AMeanOfColumnsStaysApartFromTheMapOverRows) {
  const Tensor x = input({6, 6});
  EXPECT_EQ(steps({x - mean(x, {.axis = -1})}).size(), 2);
}

TEST_P(Pass, AttentionThatIsDecomposedBecomesOneStep) {
  const Tensor scores = matmul(input({6, 5, 8}), input({6, 7, 8}).transpose()).reshape({2, 3, 5, 7});
  const Tensor weights = softmax((scores * 0.3) + input({2, 1, 1, 7}));
  EXPECT_EQ(steps({relu(matmul(weights.reshape({6, 5, 7}), input({6, 7, 4})))}).size(), 1);
}

TEST_P(Pass, AttentionWithItsSoftmaxInF32BecomesOneStep) {
  const auto half = [&](const Dims& shape) { return input(seeded(shape, DType::f16)); };
  const Tensor weights = softmax(cast(matmul(half({2, 5, 8}), half({2, 7, 8}).transpose()), DType::f32));
  EXPECT_EQ(steps({matmul(cast(weights, DType::f16), half({2, 7, 8}))}, 5e-3).size(), 1);
}

TEST_P(Pass, AttentionReadsHeadsThatWereCopiedToFoldTheBatch) {
  const Tensor heads =
      matmul(input({10, 4}), input({4, 24})).reshape({2, 5, 3, 8}).slice(2, 0, 2).permute({0, 2, 1, 3});
  const Tensor keys = heads.reshape({4, 5, 8}).transpose().reshape({2, 2, 8, 5});
  steps({matmul(softmax(matmul(input({2, 2, 4, 8}), keys)), input({2, 2, 5, 8}))});
  EXPECT_EQ(plan.passes.at("read_through_copies"), 1);
  EXPECT_EQ(plan.steps.size(), 2);
}

TEST_P(Pass, ACopyThatMakesHeadsContiguousStays) {
  const Tensor keys = input({2, 8, 5}).transpose().contiguous().transpose();
  EXPECT_EQ(steps({matmul(softmax(matmul(input({2, 4, 8}), keys)), input({2, 5, 8}))}).size(), 2);
  EXPECT_EQ(plan.passes.at("fuse_attention"), 1);
  EXPECT_EQ(plan.passes.at("read_through_copies"), 0);
}

TEST_P(Pass, AConstantMaskThatIsABandBecomesAComparisonOfPositions) {
  if (GetParam() == "cpu") GTEST_SKIP() << "the CPU keeps its masks as tensors";
  constexpr int64_t queries = 200, keys = 330;
  const auto attend = [&](const std::function<bool(int64_t query, int64_t key)>& is_visible) {
    Values bias(queries * keys);
    for (int64_t at = 0; at < queries * keys; ++at) bias[at] = is_visible(at / keys, at % keys) ? 0 : -3e38;
    const Tensor mask = graph().constant(make({queries, keys}, bias));
    return matmul(softmax(matmul(input({2, queries, 8}), input({2, 8, keys})) + mask), input({2, keys, 8}));
  };
  steps({attend([](int64_t query, int64_t key) { return key <= query + 130; }),
         attend([](int64_t query, int64_t key) { return key <= query + 130 && key > query + 50; }),
         attend([](int64_t query, int64_t key) { return key <= query || (query == 199 && key == 329); }),
         attend([](int64_t query, int64_t key) { return (key + query) % 2 == 0; })});
  EXPECT_EQ(plan.passes.at("fuse_attention"), 4);
  EXPECT_EQ(plan.passes.at("recognise_band_masks"), 2);
  EXPECT_LT(plan.constant_bytes, 3 * queries * keys * sizeof(float));
}

TEST_P(Pass, AMaskThatIsAlikeForAllQueriesIsComputedOnce) {
  const Tensor keys = input({4, 1, 32});
  const Tensor alike = tanh(keys * graph().constant(full({64, 1}, 2)));
  const Tensor varying = tanh(keys * constant({64, 1}));
  const auto masked = [&](const Tensor& mask) { return matmul(input({4, 64, 8}), input({4, 8, 32})) + mask; };
  steps({masked(alike), masked(alike), masked(varying), masked(varying)});
  EXPECT_EQ(plan.passes.at("shrink_broadcasts"), 1);
}

TEST_P(Pass, GroupedKeysAreComputedOnceForAllTheirHeads) {
  const auto attend = [&](const Tensor& keys) {
    const auto repeated = [](const Tensor& x) { return x.broadcast_to({2, 3, 7, 8}).reshape({6, 7, 8}); };
    return matmul(softmax(matmul(input({6, 5, 8}), repeated(keys).transpose())), repeated(input({2, 1, 7, 8})));
  };
  // The second has one key, repeated along an axis that an Attention can't broadcast.
  steps({attend(input({2, 1, 7, 8}) + input({7, 8})), attend(input({2, 3, 1, 8}) + input({8}))});
  EXPECT_EQ(plan.passes.at("fuse_attention"), 2);
  EXPECT_EQ(plan.passes.at("shrink_broadcasts"), 1);
}

TEST_P(Pass, AnOperandsScaleMovesToTheResult) {
  const Tensor both = tanh(input({9, 2, 8}));
  const Tensor queries = both.slice(1, 0, 1).reshape({9, 8}) * 0.25;
  const Tensor keys = both.slice(1, 1, 2).reshape({9, 8}).transpose() / (constant({}) + 3);
  EXPECT_THAT(steps({matmul(queries, keys, {.alpha = 3})}), ElementsAre("tanh", "divide+multiply+matmul"));
}

TEST_P(Pass, AScaleThatKeepsTheSumsInRangeStays) {
  const Tensor x = abs(input(full({4, 4}, 6e19)));
  steps({matmul(x * 1e-25, x), matmul(x / 32, x.transpose() / 64)});
  EXPECT_EQ(plan.passes.at("lift_scales"), 1);
}

TEST_P(Pass, AScaleThatBringsAnInputIntoSixteenBitsStays) {
  options.precision = Precision::f16;
  steps({matmul(input(full({8, 8}, 1e5)) / 32, input({8, 8}))}, 5e-3);
  EXPECT_EQ(plan.passes.at("lift_scales"), 0);
  expect_narrowed(1, DType::f16);
}

TEST_P(Pass, SixteenBitsKeepAStreamOfResidualsInF32) {
  options.precision = Precision::bf16;
  Tensor stream = tanh(input({16, 32})) + 300;
  for (int layer = 0; layer < 2; ++layer) stream = stream + linear(layer_norm(stream, {32}), constant({32, 32}) * 0.1);
  steps({layer_norm(stream, {32})}, 1e-2);
  expect_narrowed(2, DType::bf16);
}

TEST_P(Pass, AutocastLeavesAnglesAndNarrowsWhatTheyRotate) {
  options.precision = Precision::bf16;
  const Tensor positions = cast(input(make({3, 1}, {3000, 3001, 3002}, DType::i64)), DType::f32);
  const Tensor cosines = cos(matmul(positions, graph().constant(full({1, 16}, 1))));
  steps({cosines, linear(linear(input({3, 16}), constant({16, 16})) * cosines, constant({16, 16}))}, 2e-2);
  EXPECT_THAT(values_of(results.at("y0").slice(1, 0, 1)), are({-0.97568, -0.71160, 0.20672}, 1e-4));
  expect_narrowed(2, DType::bf16);
}

TEST_P(Pass, AutocastStoresAnOperandInF32IfAFloorReadsItToo) {
  options.precision = Precision::f16;
  const Tensor counts = abs(input(full({16, 16}, 2049)));
  steps({floor(sum(counts, {.axis = 0})), matmul(counts, constant({16, 16}))}, 5e-3);
  EXPECT_THAT(values_of(results.at("y0")), testing::Each(16 * 2049));
  expect_narrowed(1, DType::f16);
}

TEST_P(Pass, AutocastKeepsTheSquaresOfANormInRange) {
  options.precision = Precision::f16;
  const Tensor product = matmul(input(full({16, 16}, 150)), graph().constant(full({16, 16}, 0.125)));
  const Tensor other = matmul(input(full({16, 16}, 150)), graph().constant(full({16, 16}, 0.25)));
  steps({product / sqrt(mean(product * product, {.axis = 0, .keepdims = true})), mean(other * other, {.axis = 0})});
  EXPECT_THAT(values_of(results.at("y0")), testing::Each(1));
  EXPECT_THAT(values_of(results.at("y1")), testing::Each(360000));
  expect_narrowed(2, DType::f16);
}

TEST_P(Pass, ProjectionsOfOneTensorBecomeOneProduct) {
  const Tensor x = input({2, 5, 12});
  const auto heads = [&](int64_t size) {
    return linear(x, constant({2 * size, 12}), constant({2 * size})).reshape({2, 5, 2, size}).transpose(1, 2);
  };
  const Tensor queries = heads(8) * 0.5;
  const Tensor keys = heads(8) * 0.5;
  EXPECT_EQ(steps({matmul(softmax(matmul(queries, keys.transpose())), heads(4))}).size(), 2);
  EXPECT_EQ(plan.passes.at("fuse_horizontally"), 2);
}

TEST_P(Pass, HorizontalFusionRepeatsOnFusedProducts) {
  const auto pair_of = [&](const Tensor& x) {
    return std::pair{matmul(x, constant({8, 8})), matmul(x, constant({8, 8}))};
  };
  const auto [a, b] = pair_of(input({8, 8}));
  const auto [c, d] = pair_of(b);
  EXPECT_EQ(steps({matmul(a, c), matmul(d, b)}).size(), 4);
}

TEST_P(Pass, ProductsWithOtherEpiloguesOrReadersStayApart) {
  const Tensor x = input({8, 8});
  const auto product = [&] { return matmul(x, constant({8, 8})); };
  steps({matmul(relu(product()), tanh(product())),
         matmul(product(), product().reshape({4, 16}).slice(1, 4, 12).transpose()),
         matmul(matmul(x, input({8, 8})), x)});
  EXPECT_EQ(plan.passes.at("fuse_horizontally"), 0);
}

TEST_P(Pass, ATransposedConvolutionBecomesOneForEachSetOfPhasesOnAGpu) {
  const Tensor x = input({2, 16, 4, 5});
  const Tensor even = conv_transpose2d(x, constant({16, 3, 4, 4}), constant({3}), {.stride = 2, .padding = 1});
  const Tensor uneven = conv_transpose2d(x, constant({16, 3, 3, 7}), constant({6}),
                                         {.stride = {2, 3}, .padding = 1, .output_padding = {1, 2}, .groups = 2});
  const std::vector<std::string> names = steps({relu(even), uneven});
  const bool is_split = device() != Device::cpu();
  EXPECT_EQ(std::ranges::count_if(names, [](const auto& name) { return name.starts_with("conv_transpose2d"); }),
            is_split ? 1 + 4 : 2);
  EXPECT_EQ(std::ranges::count(names, "depth_to_space+relu"), is_split ? 1 : 0);
}

TEST_P(Pass, ATransposedConvolutionWhoseWeightsMayNotBeFiniteStaysOneStep) {
  const Tensor y = conv_transpose2d(input({1, 16, 4, 5}), input({16, 3, 4, 4}), std::nullopt, {.stride = 2});
  EXPECT_THAT(steps({y}), ElementsAre("conv_transpose2d"));
}

TEST_P(Pass, ASoftmaxOverTheQueriesIsNoAttention) {
  const Tensor weights = softmax(matmul(input({5, 8}), input({8, 5})), 0);
  EXPECT_EQ(steps({matmul(weights, input({5, 4}))}).size(), 3);
}

}  // namespace
}  // namespace baton::test

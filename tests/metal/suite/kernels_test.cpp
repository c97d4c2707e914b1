// The paths of each kernel that the shared harness may not reach.
#include <limits>
#include <set>

#include "check/attention_cases.hpp"
#include "check/graph_reference.hpp"
#include "metal/suite/mac.hpp"
#include "problem/block_quantised.hpp"
#include "problem/lower/attention.hpp"
#include "problem/lower/block_quantised.hpp"
#include "problem/simplify.hpp"
#include "routing/routes.hpp"

namespace baton::metal {
namespace {

using cases::dense;
using enum DType;

class MetalKernels : public OnMac {
 protected:
  /// Checks the case by one route, with guard pages after its operands, and returns what one launch did.
  imitation::Counts launch_of(std::string_view route, Case test_case) {
    test_case.guard = Guard::page;
    route_named(route, test_case).prepare();
    imitation::take_counts();
    EXPECT_EQ(expect_right(test_case, named(route)).size(), 1) << route << " is not offered for " << test_case.name;
    // The harness launches twice.
    const imitation::Counts counts = imitation::take_counts();
    return {.dispatches = counts.dispatches / 2, .matrix_multiplies = counts.matrix_multiplies / 2};
  }

  static Case attention(DType dtype, const Dims& queries, const Dims& keys, bool is_causal = false) {
    return cases::of("attention", lower::DotProductAttention{.is_causal = is_causal},
                     {dense(dtype, queries), dense(dtype, keys), dense(dtype, keys)});
  }
};

TEST_F(MetalKernels, FewTilesWithALongKAreSplit) {
  start();
  const auto batches = [](int64_t k) {
    return cases::of("batches", lower::Product{}, {dense(f32, {2, 33, k}), dense(f32, {2, k, 34})});
  };
  for (const char* route : {"metal.simdgroup/64x64", "metal.plain/32x64"}) {
    EXPECT_EQ(launch_of(route, batches(500)).dispatches, 1);
    EXPECT_EQ(launch_of(route, batches(1030)).dispatches, 2);
  }
  // The second split starts in the middle of a tap, and vectors span taps.
  const Case convolution = cases::of("grouped", lower::Conv2d{.padding = 1, .groups = 2},
                                     {cases::channels_last(f32, {1, 126, 4, 5}), dense(f32, {32, 63, 3, 3})});
  EXPECT_EQ(launch_of("metal.simdgroup/32x32", convolution).dispatches, 2);
}

TEST_F(MetalKernels, AGemvTakesItsMatrixOnEitherSideInEitherOrientation) {
  start();
  for (const auto& [k, passes] : {std::pair{131, 1}, {1029, 2}}) {
    for (const bool transposes : {false, true}) {
      const Operand right = dense(f16, transposes ? Dims{2, 39, k} : Dims{2, k, 39});
      const Operand left = dense(f16, transposes ? Dims{2, k, 39} : Dims{2, 39, k});
      const Case by_rows = cases::of("rows", lower::Product{.transpose_b = transposes}, {dense(f16, {2, 2, k}), right});
      const Case by_columns =
          cases::of("columns", lower::Product{.transpose_a = transposes}, {left, dense(f16, {2, k, 2})});
      EXPECT_EQ(launch_of("metal.gemv/rows", by_rows).dispatches, passes);
      EXPECT_EQ(launch_of("metal.gemv/columns", by_columns).dispatches, passes);
    }
  }
}

TEST_F(MetalKernels, BlockQuantisedWeightsHaveAGemvOfTheirOwn) {
  start();
  std::set<int> passes;
  for (const Case& one : standard_cases()) {
    const Problem problem = simplify(one.problem);
    if (!block_quantised_b(problem) || problem.may_quantise_a || problem.shape[0] > 8) continue;
    passes.insert(launch_of("metal.block_quantised", one).dispatches);
  }
  EXPECT_THAT(passes, testing::ElementsAre(1, 2));

  const auto chosen_for = [&](int64_t rows) {
    const Case layer = cases::of("", lower::BlockQuantisedProduct{{4, 32, 8, 1024, 1024}},
                                 {dense(f16, {rows, 1024}), dense(u8, {64, 128, 16, 4}), dense(f16, {64, 32, 16})});
    return routes_for(*backend, layer.problem, {.is_general_only = true}).routes.at(0).name;
  };
  EXPECT_EQ(chosen_for(1), "metal.block_quantised");
  EXPECT_EQ(chosen_for(1024), "metal.simdgroup/64x64+stage");
}

TEST_F(MetalKernels, ATransposedConvolutionMultipliesNoInsertedZero) {
  start();
  const Case transposed = cases::of("transposed", lower::ConvTranspose2d{.stride = 2},
                                    {cases::channels_last(f32, {1, 32, 8, 8}), dense(f32, {32, 32, 2, 2})});
  imitation::Counts counts;
  for (int run = 0; run < 2; ++run) {
    EXPECT_EQ(expect_right(transposed, named("metal.simdgroup/32x32")).size(), 1);
    counts = imitation::take_counts();
  }
  // Each of 64 pixels by 4 taps of 32 filters, over 32 channels, in fragments of 8x8x8. The harness launches twice.
  EXPECT_EQ(counts.matrix_multiplies, 2 * (64 / 8) * (4 * 32 / 8) * (32 / 8));
}

TEST_F(MetalKernels, AModelsTransposedConvolutionRunsByPhases) {
  const Device device = start_device();
  Graph graph{"decoder", device, {.tuning = Tuning::off}};
  const Tensor filters = graph.constant(seeded_tensor({32, 32, 4, 4}, f32, 1));
  graph.output("y", conv_transpose2d(graph.input("x", {1, 32, 7, 7}), filters, {}, {.stride = 2, .padding = 1}));
  graph.build();
  const Tensors inputs{{"x", seeded_tensor({1, 32, 7, 7}, f32, 2).to(device)}};
  graph.run(inputs);
  imitation::take_counts();
  const Tensor y = graph.run(inputs).at("y").to(Device::cpu());
  // 8x8 pixels by 4 phases of 32 filters, over each phase's 2x2 taps of 32 channels.
  EXPECT_EQ(imitation::take_counts().matrix_multiplies, (64 / 8) * (4 * 32 / 8) * (4 * 32 / 8));
  EXPECT_LT(relative_error(y, reference_outputs(graph, inputs).at("y")), 1e-5);
  EXPECT_EQ(graph.explain(inputs).passes.at("split_transposed_convs"), 1);
}

TEST_F(MetalKernels, FewLongRowsTakeAPassForEachReduction) {
  const lower::AxisList rows = lower::AxisList::of("", {1});
  const auto softmax = [&](const Dims& shape) {
    return cases::of("softmax", lower::Softmax{rows}, {dense(f32, shape)});
  };
  const Case argmax = cases::of("argmax", lower::ReduceAxes{lower::Statistic::argmax, rows}, {dense(i64, {2, 17000})});
  // Only Apple's GPUs shuffle.
  for (const imitation::Profile& gpu : {imitation::m1(), imitation::intel(), imitation::radeon()}) {
    start(gpu);
    EXPECT_EQ(launch_of("metal.reduce", softmax({3, 3000})).dispatches, 1);
    EXPECT_EQ(launch_of("metal.reduce", softmax({2, 17000})).dispatches, 3);
    EXPECT_EQ(launch_of("metal.reduce", argmax).dispatches, 2);
  }
}

TEST_F(MetalKernels, ADepthwiseConvolutionTakesIntegersAndUnevenWindows) {
  start();
  const lower::Conv2d window{.stride = {1, 2}, .padding = {2, 0, 1, 3}, .dilation = {2, 1}, .groups = 6};
  launch_of("metal.depthwise", cases::of("depthwise", window, {dense(u8, {2, 6, 7, 11}), dense(i8, {6, 1, 2, 3})}));
}

TEST_F(MetalKernels, FlashAttentionSkipsTheTilesThatAMaskHides) {
  start();
  const Case full = attention(f32, {128, 16}, {128, 16});
  // Four tiles of queries by four of keys.
  const int64_t per_tile = launch_of("metal.flash", full).matrix_multiplies / 16;
  ASSERT_GT(per_tile, 0);
  const auto tiles_of = [&](const Case& masked) {
    return launch_of("metal.flash", masked).matrix_multiplies / per_tile;
  };
  EXPECT_EQ(tiles_of(attention(f32, {128, 16}, {128, 16}, true)), 1 + 2 + 3 + 4);
  constexpr double lowest = std::numeric_limits<float>::lowest();
  EXPECT_EQ(tiles_of(cases::with_window(full, 32, 0, lowest)), 1 + 2 + 2 + 2);
  // The first row sees no key, and so averages all the values.
  EXPECT_EQ(tiles_of(cases::with_window(full, 128, -1, lowest)), 4 + 2 + 3 + 4);
}

TEST_F(MetalKernels, FlashAttentionPacksGroupedHeadsIntoTheRowsOfATile) {
  start();
  const int64_t apart = launch_of("metal.flash", attention(f16, {2, 4, 2, 16}, {2, 4, 50, 16})).matrix_multiplies;
  const int64_t grouped = launch_of("metal.flash", attention(f16, {2, 4, 2, 16}, {2, 1, 50, 16})).matrix_multiplies;
  EXPECT_GT(grouped, 0);
  EXPECT_EQ(apart, 4 * grouped);
}

TEST_F(MetalKernels, FlashAttentionTakesItsLargestHeadInF32) {
  start();
  launch_of("metal.flash", attention(f32, {9, 128}, {35, 128}));
}

TEST_F(MetalKernels, FlashDecodingReadsACacheOfAnyLengthWithOneShader) {
  start();
  // Six heads of one query share two of a cache, which has room for more positions than it holds.
  const auto step = [](int64_t length) {
    constexpr int64_t capacity = 400;
    const Operand cache = cases::strided(f16, {2, 1, length, 64}, {capacity * 64, 0, 64, 1});
    return cases::of("step", lower::DotProductAttention{}, {dense(f16, {2, 3, 1, 64}), cache, cache});
  };
  EXPECT_EQ(launch_of("metal.flash_decode", step(2)).dispatches, 1);
  for (const auto& [length, passes] : {std::pair{1, 1}, {35, 1}, {129, 2}, {399, 2}}) {
    route_named("metal.flash_decode", step(length)).prepare();
    EXPECT_EQ(imitation::take_counts().compilations, 0) << length;
    EXPECT_EQ(launch_of("metal.flash_decode", step(length)).dispatches, passes) << length;
  }
  EXPECT_EQ(routes_for(*backend, step(399).problem, {.is_general_only = true}).routes.at(0).name, "metal.flash_decode");
}

TEST_F(MetalKernels, FlashDecodingTakesOddAndLargeHeadsAndSplitsThatAreAllMasked) {
  start();
  const Case odd = cases::of("odd", lower::DotProductAttention{.is_causal = true},
                             {dense(f32, {3, 250}), dense(f32, {200, 250}), dense(f32, {200, 7})});
  EXPECT_EQ(launch_of("metal.flash_decode", odd).dispatches, 2);
}

TEST_F(MetalKernels, FlashAttentionTreatsRowsWithoutASoftmaxAsTheProblemSays) {
  start();
  constexpr int64_t keys = 140;
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Case biased = cases::of("biased", lower::DotProductAttention{},
                          {dense(f32, {5, 8}), dense(f32, {keys, 8}), dense(f32, {keys, 8}), dense(f32, {5, keys})});
  // Row 0 is masked, and row 1 in its first tile. Rows 2 and 3 meet a NaN and an infinity in their second.
  biased.data = [=](int input, int64_t position) -> std::optional<double> {
    if (input != 3) return std::nullopt;
    if (position < keys + 32) return -infinity;
    if (position == 2 * keys + 40) return std::numeric_limits<double>::quiet_NaN();
    return position == 3 * keys + 40 ? infinity : 0;
  };
  auto& core = std::get<Attention>(biased.problem.kind);
  for (const auto& [masked, nan] : {std::pair{false, false}, {true, false}, {true, true}}) {
    core.zeroes_masked_rows = masked;
    core.zeroes_nan_rows = nan;
    launch_of("metal.flash", biased);
    EXPECT_EQ(launch_of("metal.flash_decode", biased).dispatches, 2);
  }
}

}  // namespace
}  // namespace baton::metal

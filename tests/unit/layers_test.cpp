// Attention, gather, resize, and the convolutions beside conv2d.
#include <numeric>

#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::HasSubstr;

using Layers = OnDevice;
BATON_ON_EACH_DEVICE(Layers);

TEST_P(Layers, AttentionAveragesTheValuesThatItMayAttendTo) {
  const Tensor zeros = full({3, 2}, 0);
  const Tensor values = make({3, 1}, {3, 6, 12});
  EXPECT_THAT(values_of(attention(zeros, zeros, values)), are({7, 7, 7}, 1e-5));
  EXPECT_THAT(values_of(attention(zeros, zeros, values, {.is_causal = true})), are({3, 4.5, 7}, 1e-5));
  const Tensor mask = make({3, 3}, {0, 1, 1, 0, 0, 0, 1, 0, 0}, DType::boolean);
  EXPECT_THAT(values_of(attention(zeros, zeros, values, {.attn_mask = mask})), are({9, 0, 3}, 1e-5));
  EXPECT_THAT(message_of([&] { attention(zeros, zeros, values, {.attn_mask = mask.to(DType::i32)}); }),
              HasSubstr("must be bool"));
}

TEST_P(Layers, AttentionIsItsThreeOps) {
  const Tensor query = seeded({2, 5, 3, 8}).permute({0, 2, 1, 3});
  const Tensor key = seeded({2, 1, 7, 8});
  const Tensor value = seeded({2, 1, 7, 4});
  const Tensor mask = seeded({2, 1, 1, 7});
  const Tensor expected = matmul(softmax((matmul(query, key.transpose()) * 0.7) + mask), value);
  EXPECT_THAT(values_of(attention(query, key, value, {.attn_mask = mask, .scale = 0.7})),
              are(values_of(expected), 1e-5));
}

TEST_P(Layers, GatherCountsFromTheEndAndRefusesWhatIsOutOfRange) {
  const Tensor table = make({3, 2}, counting(6));
  EXPECT_THAT(values_of(gather(table, make({2}, {-1, 0}, DType::i64))), are({4, 5, 0, 1}));
  EXPECT_THAT(values_of(gather(table, make({}, {1}, DType::i32), 1)), are({1, 3, 5}));
  const Tensor out = full({2, 2}, 7);
  EXPECT_THAT(message_of([&] { gather(table, make({2}, {0, 3}, DType::i64), 0, {.out = out}); }),
              HasSubstr("index 3 is out of range for an axis of size 3"));
  EXPECT_THAT(values_of(out), Each(7));
}

TEST_P(Layers, AGraphReportsABadIndexAndRunsOnAfterIt) {
  Graph graph{"g", device()};
  graph.output("y", gather(graph.constant(make({3}, {5, 6, 7})), graph.input("ids", {2}, DType::i64)));
  graph.build();
  const Tensors bad{{"ids", make({2}, {1, -4}, DType::i64)}};
  EXPECT_THAT(message_of([&] { graph.run(bad); }), HasSubstr("index -4 is out of range"));
  EXPECT_THAT(message_of([&] { graph.run_async(bad).wait(); }), HasSubstr("index -4 is out of range"));
  EXPECT_THAT(values_of(graph.run({{"ids", make({2}, {1, -3}, DType::i64)}}).at("y")), are({6, 5}));
  EXPECT_EQ(graph.statistics().failures, 2);
}

TEST_P(Layers, ResizeSamplesAsPyTorchDoes) {
  const Tensor row = make({1, 1, 1, 3}, {0, 4, 8});
  EXPECT_THAT(values_of(resize(row, {.size = Pair{1, 5}})), are({0, 0, 4, 4, 8}));
  EXPECT_THAT(values_of(resize(row, {.scale_factor = {{1, 2}}, .mode = ResizeMode::bilinear})),
              are({0, 1, 3, 5, 7, 8}));
  EXPECT_THAT(values_of(resize(row, {.size = Pair{1, 5}, .mode = ResizeMode::bilinear, .align_corners = true})),
              are({0, 2, 4, 6, 8}));
}

TEST_P(Layers, AScaleThatNoFloatHoldsPicksThePixelsThatItMeans) {
  Values counting(30);
  std::iota(counting.begin(), counting.end(), 0);
  const auto picked = [&](double scale) {
    return values_of(resize(make({1, 1, 1, 30}, counting), {.scale_factor = {{1, scale}}}));
  };
  EXPECT_THAT(picked(0.1), are({0, 10, 20}));
  EXPECT_THAT(picked(1.0 / 6), are({0, 6, 12, 18, 24}));
  EXPECT_THAT(picked(0.4), are({0, 2, 5, 7, 10, 12, 15, 17, 20, 22, 25, 27}));
}

TEST_P(Layers, AScaleGivesPyTorchsExtentAndIsIgnoredWherePyTorchIgnoresIt) {
  const auto resized = [&](int width, double scale, ResizeMode mode = ResizeMode::nearest) {
    return values_of(resize(make({1, 1, 1, width}, counting(width)), {.scale_factor = {{1, scale}}, .mode = mode}));
  };
  EXPECT_EQ(resized(90, 1.3).size(), 117);
  EXPECT_EQ(resized(90, 0.7).size(), 62);
  EXPECT_THAT(resized(6, 1.1), are(counting(6)));
  EXPECT_THAT(resized(6, 1.1, ResizeMode::bilinear), are(counting(6)));
  EXPECT_THAT(resized(3, 2.1), are({0, 0, 1, 1, 2, 2}));
}

TEST(HostLayers, ResizeCountsPastWhatAFloatHolds) {
  constexpr int64_t width = (1 << 24) + 1;
  Graph graph{"g", Device::cpu()};
  EXPECT_EQ(resize(graph.input("x", {1, 1, 1, width}), {.scale_factor = {{2, 1}}}).shape(), (Dims{1, 1, 2, width}));
}

TEST(HostLayers, ErrorsNameTheOpAndTheShapesThatTheCallerGave) {
  const auto ones = [](const Dims& shape) { return Tensor::full(shape, 1, DType::f32); };
  EXPECT_THAT(message_of([&] { conv1d(ones({1, 3, 8}), ones({4, 2, 3})); }),
              testing::StartsWith("conv1d: input [1, 3, 8] has 3 channels, but weight [4, 2, 3]"));
  EXPECT_THAT(message_of([&] { linear(ones({2, 3}), ones({4, 3}), ones({5})); }),
              testing::StartsWith("linear: bias is [5]"));
}

TEST_P(Layers, RmsNormsDefaultEpsilonLeavesSmallDataItsScale) {
  EXPECT_THAT(values_of(rms_norm(make({2}, {3e-3, -3e-3}), {2})), are({0.99344, -0.99344}, 1e-4));
}

TEST_P(Layers, Conv1dSlidesAlongOneAxis) {
  const Tensor result = conv1d(make({1, 4}, {1, 2, 3, 4}), make({2, 1, 2}, {1, 10, 1, 0}), make({2}, {0, 100}),
                               {.stride = 2, .padding = 1});
  EXPECT_EQ(result.shape(), (Dims{2, 3}));
  EXPECT_THAT(values_of(result), are({10, 32, 4, 100, 102, 104}));
}

TEST_P(Layers, ATransposedConvolutionSpreadsEachPixel) {
  const Tensor image = make({1, 1, 1, 3}, {1, 2, 3});
  const Tensor filter = make({1, 1, 1, 2}, {1, 10});
  EXPECT_THAT(values_of(conv_transpose2d(image, filter)), are({1, 12, 23, 30}));
  EXPECT_THAT(values_of(conv_transpose2d(image, filter, {}, {.stride = {1, 3}, .output_padding = {0, 1}})),
              are({1, 10, 0, 2, 20, 0, 3, 30, 0}));
  EXPECT_THAT(values_of(conv_transpose2d(image, filter, {}, {.stride = {1, 3}, .padding = {0, 2}})),
              are({0, 2, 20, 0}));
}

}  // namespace
}  // namespace baton::test

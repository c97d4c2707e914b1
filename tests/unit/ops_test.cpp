// Elementwise ops, pools, norms, reductions, views and copies through the public surface.
#include <cmath>

#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::HasSubstr;

using Ops = OnDevice;
BATON_ON_EACH_DEVICE(Ops);

TEST_P(Ops, BroadcastAndPromoteAsPyTorchDoes) {
  const Tensor column = make({2, 1}, {1, 2}, DType::i32);
  const Tensor row = make({3}, {0.5, 1, 2}, DType::f16);
  EXPECT_EQ((column * row).dtype(), DType::f16);
  EXPECT_THAT(values_of(column * row), are({0.5, 1, 2, 1, 2, 4}));
  EXPECT_EQ((row + 1.5).dtype(), DType::f16);
  EXPECT_EQ((column / 2).dtype(), DType::f32);
  EXPECT_EQ((row + row.to(DType::bf16)).dtype(), DType::f32);
  EXPECT_THAT(values_of(where(less(row, 1), -1, row)), are({-1, 1, 2}));
  EXPECT_THAT(values_of(remainder(make({2}, {-7, 7}, DType::i64), 3)), are({2, 1}));
}

TEST_P(Ops, CastsRoundToNearestAndTruncateToIntegers) {
  EXPECT_THAT(values_of(cast(make({3}, {2049, 2051, 70000}), DType::f16)), are({2048, 2052, INFINITY}));
  EXPECT_THAT(values_of(cast(make({3}, {-1.9, 1.9, nan}), DType::i32)), are({-1, 1, 0}));
  EXPECT_EQ(Tensor::full({1}, (int64_t{1} << 60) + 1, DType::i64, device()).to_vector<int64_t>()[0],
            (int64_t{1} << 60) + 1);
}

TEST_P(Ops, BatchNormUsesEachChannelsStatistics) {
  const NormOptions options{.weight = make({2}, {2, 3}), .bias = make({2}, {10, 20}), .eps = 0};
  EXPECT_THAT(values_of(batch_norm(make({1, 2, 2}, {1, 3, 5, 9}), make({2}, {1, 1}), make({2}, {4, 16}), options)),
              are({10, 12, 23, 26}, 1e-5));
}

TEST_P(Ops, SoftmaxDoesNotOverflow) {
  EXPECT_THAT(values_of(softmax(make({2, 2}, {1000, -1000, 1000, 0}), 0)), are({0.5, 0, 0.5, 1}, 1e-6));
}

TEST_P(Ops, ReduceOverAnyAxes) {
  const Tensor x = make({2, 3, 2}, counting(12));
  EXPECT_THAT(values_of(sum(x, {.axis = {0, -1}})), are({14, 22, 30}));
  EXPECT_EQ(mean(x, {.axis = 1, .keepdims = true}).shape(), (Dims{2, 1, 2}));
  EXPECT_THAT(values_of(mean(x, {.axis = 1})), are({2, 3, 8, 9}, 1e-6));
  EXPECT_THAT(values_of(max(make({3}, {1, nan, 2}))), are({nan}));
  EXPECT_THAT(values_of(argmax(make({4}, {1, 7, 7, 2}))), are({1}));
  EXPECT_THAT(values_of(sum(full({4096}, 1, DType::bf16))), are({4096}));
  EXPECT_THAT(message_of([&] { sum(x, {.axis = 3}); }), HasSubstr("axis 3 is out of range for shape [2, 3, 2]"));
}

TEST_P(Ops, ViewsShareTheirBuffer) {
  const Tensor x = make({2, 3}, counting(6));
  const Tensor reversed = x.slice(1, std::nullopt, std::nullopt, -1);
  EXPECT_THAT(values_of(reversed.transpose()), are({2, 5, 1, 4, 0, 3}));
  EXPECT_THAT(values_of(x.transpose().reshape({-1})), are({0, 3, 1, 4, 2, 5}));
  add(reversed, make({3}, {10, 0, 0}), {.out = reversed});
  EXPECT_THAT(values_of(x), are({0, 1, 12, 3, 4, 15}));
}

TEST_P(Ops, OverlappingCopiesActAsMemmove) {
  const Tensor x = make({5000}, counting(5000));
  copy(x.slice(0, 0, -1), x.slice(0, 1, std::nullopt));
  EXPECT_THAT(values_of(x.slice(0, 1, std::nullopt)), are(counting(4999)));
  const Tensor square = make({2, 2}, counting(4));
  copy(square.transpose(), square);
  EXPECT_THAT(values_of(square), are({0, 2, 1, 3}));
}

TEST_P(Ops, CopyBetweenTheHostAndAViewLeavesItsGaps) {
  const Tensor whole = full({2, 3}, 9);
  const std::vector<int> host{1, 2};
  copy(view(host, {2}), whole.slice(1, 0, 3, 2));
  EXPECT_THAT(values_of(whole), are({1, 9, 2, 1, 9, 2}));
  std::vector<float> back(6, -1);
  copy(whole.slice(1, 0, 1), view(back, {2, 3}).slice(1, 1, 2));
  EXPECT_THAT(back, testing::ElementsAre(-1, 1, -1, -1, 1, -1));
}

TEST_P(Ops, WorkOnTwoStreamsIsOrderedByItsBuffers) {
  const std::array streams{Stream{device()}, Stream{device()}};
  const Tensor x = full({1 << 20}, 0);
  for (int i = 0; i < 20; ++i) add(x, 1, {.out = x, .stream = streams[i % 2]});
  EXPECT_THAT(values_of(x), Each(20));
}

TEST_P(Ops, HostDataRunsOnANamedDeviceAndComesBack) {
  const std::vector<float> values{-1, 2};
  const Tensor result = relu(view(values, {2}), {.device = GetParam()});
  EXPECT_EQ(result.device(), Device::cpu());
  EXPECT_THAT(values_of(result), are({0, 2}));
}

TEST(HostOps, RefuseASpanThatIsTooShort) {
  std::vector<float> five(5);
  EXPECT_THAT(message_of([&] { view(five, {2, 3}); }), HasSubstr("5 elements"));
}

TEST(HostOps, RefuseTensorsOnDifferentDevices) {
  const FakeDevice fake;
  EXPECT_THAT(message_of([&] { fake.ones({2}) + Tensor::full({2}, 1, DType::f32); }),
              HasSubstr("Move them to one device"));
}

TEST_P(Ops, ANumberThatWouldWrapIsAnError) {
  const Tensor x = make({3}, {-5, 3, 100}, DType::i32);
  EXPECT_THAT(message_of([&] { clamp(x, 0, 3'000'000'000); }),
              HasSubstr("clamp: the number 3000000000 does not fit i32"));
  EXPECT_THAT(message_of([&] { maximum(x.to(DType::u8), 300); }), HasSubstr("300 does not fit u8"));
  Graph graph{"g", device()};
  EXPECT_THAT(message_of([&] { graph.input("x", {1}, DType::i8) + 128; }), HasSubstr("128 does not fit i8"));
  EXPECT_THAT(values_of(less(x, 3'000'000'000)), are({1, 1, 1}));
  EXPECT_THAT(values_of(logical_and(x, 256)), are({1, 1, 1}));
}

TEST_P(Ops, ALargeWindowIsAveragedAccurately) {
  EXPECT_THAT(values_of(avg_pool2d(full({1, 1024, 1024}, 0.1), 1024)), are({0.1}, 1e-5));
}

}  // namespace
}  // namespace baton::test

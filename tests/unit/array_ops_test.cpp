// The C++ forms of array_ops.hpp and layers.hpp. The Python tests hold the same functions against NumPy.
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using ArrayOps = OnDevice;
BATON_ON_EACH_DEVICE(ArrayOps);

TEST_P(ArrayOps, MakeJoinAndSplit) {
  const Tensor x = arange(6, DType::f32, device()).reshape({2, 3});
  EXPECT_THAT(values_of(arange(1, 2.0, 0.5, std::nullopt, device())), are({1, 1.5}));
  EXPECT_EQ(arange(0, 10, 3).dtype(), DType::i64);
  EXPECT_THAT(values_of(stack({x, ones(x.shape(), DType::i32, device())}, -1).select(0, 1)), are({3, 1, 4, 1, 5, 1}));
  EXPECT_THAT(values_of(split(x, {1, 2}, 1)[1]), are({1, 2, 4, 5}));
  EXPECT_THAT(values_of(split(x, 2, 1)[1]), are({2, 5}));
  EXPECT_THAT(values_of(pad(x, {1, -1}, {.value = 9})), are({9, 0, 1, 9, 3, 4}));
  EXPECT_THAT(values_of(einsum("ij,kj->ik", {x, tril(x, 1)})), are({1, 14, 4, 50}));
}

TEST_P(ArrayOps, OrderAndIndex) {
  const Tensor x = make({4}, {3, -7, 8, 3}, DType::i32);
  const auto [values, indices] = topk(x, 3);
  EXPECT_THAT(values_of(values), are({8, 3, 3}));
  EXPECT_THAT(values_of(index_put(x, {indices}, 0)), are({0, -7, 0, 0}));
  EXPECT_THAT(values_of(index(x, {argmin(x)})), are({-7}));
  EXPECT_THAT(values_of(scatter(x, 0, indices, values, ScatterReduce::sum)), are({6, -7, 16, 6}));
  EXPECT_THAT(values_of(floor_divide(x, 2)), are({1, -4, 4, 1}));
  EXPECT_THAT(values_of((~x & 6) | 1), are({5, 7, 7, 5}));
}

TEST_P(ArrayOps, TakeTheSizesOfNamedAxes) {
  Graph graph{"sizes", device()};
  const Tensor x = graph.input("x", {"n"});
  const Size n = x.extent(0);
  graph.output("y", slice_scatter(cumsum(x, 0) + arange(n) + zeros({n}), -1, 0, n - 1, std::nullopt));
  graph.build();
  EXPECT_THAT(values_of(graph.run({{"x", make({3}, {1, 2, 3})}}).at("y")), are({1, 4, -1}));
  EXPECT_THAT(values_of(graph.run({{"x", make({2}, {5, 5})}}).at("y")), are({5, -1}));
}

TEST_P(ArrayOps, WindowsOverOneAndThreeAxes) {
  const Tensor volume = make({1, 2, 1, 2}, {1, 2, 3, 4});
  const Tensor filter = make({1, 1, 2, 1, 1}, {1, 10});
  EXPECT_THAT(values_of(conv3d(volume, filter, std::nullopt, {.pad_same = true})), are({31, 42, 3, 4}));
  EXPECT_THAT(values_of(max_pool3d(volume, {2, 1, 1})), are({3, 4}));
  EXPECT_THAT(values_of(avg_pool1d(make({1, 3}, {2, 4, 8}), 2, {.stride = 1})), are({3, 6}));
  EXPECT_THAT(values_of(adaptive_avg_pool(make({1, 3}, {2, 4, 8}), {2})), are({3, 6}));
  EXPECT_THAT(values_of(group_norm(volume, 2, {.eps = 0})), are({-1, 1, -1, 1}, 1e-6));
  EXPECT_THAT(values_of(var(volume, {.correction = 0})), are({1.25}, 1e-6));
}

TEST(Load, TakesAModelsBytes) {
  // A ModelProto whose graph has the f32 scalar "x" as its input and its output, with the metadata k = v.
  using namespace std::string_view_literals;
  constexpr std::string_view model =
      "\x08\x0a\x3a\x1a"
      "\x5a\x0b\x0a\x01x\x12\x06\x0a\x04\x08\x01\x12\x00"
      "\x62\x0b\x0a\x01x\x12\x06\x0a\x04\x08\x01\x12\x00"
      "\x42\x02\x10\x14\x72\x06\x0a\x01k\x12\x01v"sv;
  const Graph graph = load(std::as_bytes(std::span{model}), Device::cpu(), {.threads = 1});
  EXPECT_EQ(graph.metadata().at("k"), "v");
  const Tensors outputs = graph.run({{"x", full({}, 3)}}, {.outputs = {{"x"}}});
  EXPECT_THAT(values_of(outputs.at("x")), are({3}));
}

}  // namespace
}  // namespace baton::test

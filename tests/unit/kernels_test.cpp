// Users' kernels, alone and in graphs.
#include "support/kernels.hpp"

#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

using Kernels = OnDevice;
BATON_ON_EACH_DEVICE(Kernels);

TEST_P(Kernels, LaunchOutsideAGraph) {
  const Tensor y = full({1000}, 1);
  blend_kernel(device()).launch(blend_groups(1000), blend_threads,
                                {reads(full({1000}, 2)), writes(y), 999, 3.0F, 1.0F});
  EXPECT_THAT(values_of(y.slice(0, 997, 1000)), are({7, 7, 1}));
}

TEST_P(Kernels, AreCheckedWhenTheyAreAdded) {
  const Kernel blend = blend_kernel(device());
  const Tensor x = full({4}, 1);
  Graph graph{"g", device()};
  EXPECT_THAT(message_of([&] { graph.add_kernel(blend, 1, 4, {reads(x), writes(x), 4}); }),
              HasSubstr("kernel \"blend\""));
  EXPECT_THAT(message_of([&] { graph.add_kernel(blend, 1, 0, {reads(x), writes(x), 4, 1.0F, 0.0F}); }),
              HasSubstr("of 0x1x1 threads"));
  EXPECT_THAT(message_of([&] { graph.add_kernel(blend, 1, 4, {reads(x), writes(x.read_only()), 4, 1.0F, 0.0F}); }),
              HasSubstr("read-only"));
  EXPECT_TRUE(graph.is_empty());
  EXPECT_THAT(
      message_of([&] { graph.add_kernel(blend, 1, 4, {reads(x), writes(graph.input("x", {4})), 4, 1.0F, 0.0F}); }),
      HasSubstr("can't write"));
  const int too_many = device().capabilities().limits.max_threads_per_group + 1;
  EXPECT_THAT(message_of([&] { graph.add_kernel(blend, 1, too_many, {reads(x), writes(x), 4, 1.0F, 0.0F}); }),
              HasSubstr(std::to_string(too_many)));
}

TEST_P(Kernels, MixWithOpsAndTakeNewParametersAtEachRun) {
  Graph graph{"g", device()};
  const Tensor doubled = (graph.input("x", {2, 2}) * 2).transpose();
  const Tensor scratch = graph.scratch({2, 2});
  graph.add_kernel(blend_kernel(device()), 1, blend_threads,
                   {reads(doubled), writes(scratch), 4, parameter("factor", 1.0F), 0.0F});
  graph.output("y", scratch + 1);
  graph.build();
  const Tensors inputs{{"x", make({2, 2}, counting(4))}};
  EXPECT_THAT(values_of(graph.run(inputs, {.parameters = {{"factor", 10}}}).at("y")), are({1, 41, 21, 61}));
  EXPECT_THAT(values_of(graph.run(inputs).at("y")), are({1, 5, 3, 7}));
  EXPECT_THAT(message_of([&] { graph.run(inputs, {.parameters = {{"fator", 1}}}); }), HasSubstr("\"fator\""));
}

TEST_P(Kernels, OfOneNameAreToldApartByTheirSource) {
  if (GetParam() != "cuda") GTEST_SKIP() << "this source is CUDA C++";
  for (const auto& [formula, expected] : {std::pair{"*x * 3", 6}, {"*x - 1", 1}}) {
    const Tensor x = full({1}, 2);
    Kernel{device(), "k", std::string{"extern \"C\" __global__ void k(float* x) { *x = "} + formula + "; }"}.launch(
        1, 1, {writes(x)});
    EXPECT_THAT(values_of(x), Each(expected));
  }
  EXPECT_THAT(message_of([&] { const Kernel bad(device(), "k", "__global__ void k() { undeclared(); }"); }),
              HasSubstr("undeclared"));
}

TEST_P(Kernels, AMapRunsAnywhereAndPromotesAsOpsDo) {
  const auto formula = [](const auto& p, const auto& q) {
    return where(less(p, 0), -p, sigmoid(relu(p * 1.5 + q) - 0.5) * p + tanh(q));
  };
  const Tensor p = seeded({33, 7});
  const Tensor q = seeded({7});
  EXPECT_LT(relative_error(map(formula, p, q), formula(p, q)), 1e-6);
  const Tensor bytes = make({2}, {200, 100}, DType::u8);
  EXPECT_THAT(values_of(map([](auto x) { return (x + x) / 2; }, bytes)), are({72, 100}));
  for (const double factor : {2, 3})
    EXPECT_THAT(values_of(map([&](auto x) { return x * factor; }, full({2}, 1))), Each(factor));
}

TEST_P(Kernels, AMapFusesWithItsNeighbours) {
  Graph graph{"g", device()};
  const Tensor x = graph.input("x", {8, 8});
  graph.output("y", relu(map([](auto a, auto /*unused*/, auto b) { return a * a - b; }, matmul(x, x), x, x)));
  graph.build();
  EXPECT_THAT(graph.explain().steps.at(0).ops, ElementsAre("matmul", "map", "relu"));
  EXPECT_THAT(values_of(graph.run({{"x", full({8, 8}, 1)}}).at("y")), Each(63));
}

TEST(HostKernels, SeeEachGroupOnceAndPassOnWhatTheyThrow) {
  const Tensor seen = Tensor::full({2, 3, 4}, 0, DType::i32);
  const Kernel count{"count", 1, [](const KernelGroup& group) {
                       ++group.tensor<int>(0)[(((group.index.z * 3) + group.index.y) * 4) + group.index.x];
                     }};
  count.launch({4, 3, 2}, 1, {writes(seen)});
  count.launch(0, 1, {writes(seen)});
  EXPECT_THAT(values_of(seen), Each(1));

  Graph graph{"g", Device::cpu()};
  graph.add_kernel({"bad", 0, [](const KernelGroup&) { throw std::range_error{"out of range"}; }}, 100, 1, {});
  graph.build();
  EXPECT_EQ(message_of<std::range_error>([&] { graph.run(); }), "out of range");
  EXPECT_EQ(graph.statistics().failures, 1);
}

}  // namespace
}  // namespace baton::test

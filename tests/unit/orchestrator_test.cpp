// The orchestrator, capabilities and the memory advisor.
#include <unordered_set>

#include "core/background.hpp"
#include "core/json.hpp"
#include "runtime/transfer_times.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

using Orchestrators = OnDevice;
BATON_ON_EACH_DEVICE(Orchestrators);

TEST_P(Orchestrators, WorkOnPlainHostSpans) {
  const Orchestrator orchestrator{device()};
  const std::vector<float> a{1, 2, 3, 4, 5, 6};
  std::vector<float> c{1, 1, 1, -100};
  orchestrator.matmul(view(a, {2, 3}), view(a, {2, 3}), view(c, {2, 2}), {.transpose_b = true, .alpha = 2, .beta = 3});
  orchestrator.relu(view(c, {4}), view(c, {4}));
  EXPECT_THAT(c, ElementsAre(31, 67, 67, 0));
  EXPECT_THAT(message_of([&] { orchestrator.relu(view(a, {6}), view(c, {4})); }),
              HasSubstr("out is [4], but the result is [6]"));
}

TEST_P(Orchestrators, ConvolveOneImageInEitherLayout) {
  const Orchestrator orchestrator{device()};
  const std::vector<float> image{1, 2, 3, 4, 5, 6};
  const std::vector<float> filter{1, 10};
  std::vector<float> output(2);
  orchestrator.conv2d(view(image, {2, 1, 3}), view(filter, {1, 2, 1, 1}), view(output, {1, 1, 2}), {.stride = {1, 2}});
  EXPECT_THAT(output, ElementsAre(41, 63));
  orchestrator.conv2d(view(image, {1, 3, 2}), view(filter, {1, 1, 1, 2}), view(output, {1, 2, 1}),
                      {.stride = {1, 2}, .layout = ImageLayout::channels_last});
  EXPECT_THAT(output, ElementsAre(21, 65));
}

TEST_P(Orchestrators, KeepTinyWorkOnTheCpuAndMoveLargeWork) {
  if (GetParam() != "cuda") GTEST_SKIP() << "it needs a device that is much faster than the CPU";
  const Orchestrator orchestrator{device()};
  for (const int64_t size : {4, 4096}) {
    const Tensor a = Tensor::full({size, size}, 1, DType::f32);
    const Tensor c = Tensor::full({size, size}, 1, DType::f32);
    orchestrator.explain([&](const CallOptions& call) {
      matmul(a, a, {.beta = 1}, {.out = c, .orchestrator = call.orchestrator, .explanation = call.explanation});
    });
    orchestrator.matmul(a, a, c, {.beta = 1});
    EXPECT_THAT(values_of(c.slice(0, -1, std::nullopt)), Each(size + 1));
    EXPECT_EQ(explain([&](const CallOptions& call) { matmul(a, a, {}, call); }, {.device = "auto"}).device,
              size == 4 ? "cpu" : device().id());
  }
  EXPECT_EQ(orchestrator.metrics().cpu.calls, 1);
  EXPECT_EQ(orchestrator.metrics().own.calls + orchestrator.metrics().vendor.calls, 1);
}

TEST(Placement, APolicyThatOnlyTheDeviceMeetsMovesEvenTinyWork) {
  const FakeDevice fake;
  const Tensor x = Tensor::full({4}, -1, DType::f32);
  const Orchestrator free{fake.device};
  EXPECT_THAT(free.explain([&](const CallOptions& call) { relu(x, call); }).refused.back().reason,
              HasSubstr("moving the data can't beat"));
  EXPECT_EQ(fake.backend->allocations, 0);
  const Orchestrator bound{fake.device, {.tuning = Tuning::off, .route = "fake.reference"}};
  bound.relu(x, x);
  EXPECT_THAT(values_of(x), Each(0));
  EXPECT_EQ(bound.metrics().own.calls, 1);
  EXPECT_EQ(MemoryAdvisor{fake.device}.statistics().copied_bytes, 32);
}

/// On the fake, a product is predicted to take no time.
class LargeHostWork : public testing::Test {
 protected:
  /// The group of routes that has run it.
  std::string multiply(const Orchestrator& orchestrator) const {
    const int64_t before = orchestrator.metrics().cpu.calls;
    orchestrator.matmul(a_, a_, c_);
    EXPECT_THAT(values_of(c_.slice(0, 0, 1)), Each(size));
    return orchestrator.metrics().cpu.calls > before ? "cpu" : "device";
  }

  void SetUp() override {
    const FakeDevice fake;
    const Explanation why =
        Orchestrator{fake.device}.explain([&](const CallOptions& call) { matmul(a_, a_, {}, call); });
    if (why.device == "cpu") GTEST_SKIP() << "this CPU is faster than the transfers";
  }

 private:
  static constexpr int64_t size = 512;
  Tensor a_ = Tensor::full({size, size}, 1, DType::f64);
  Tensor c_ = Tensor::full({size, size}, 0, DType::f64);
};

TEST_F(LargeHostWork, StaysOnTheCpuUntilTheDeviceHasCompiled) {
  const FakeDevice fake{{{.name = "fake.own", .needs_compiling = true}}};
  const Orchestrator orchestrator{fake.device, {.tuning = Tuning::automatic}};
  wait_for_background();
  EXPECT_EQ(multiply(orchestrator), "cpu");
  wait_for_background();
  EXPECT_EQ(fake.backend->allocations, 0);
  EXPECT_EQ(multiply(orchestrator), "device");
}

TEST_F(LargeHostWork, FallsBackToTheCpuWhenTheDeviceIsFullOrBroken) {
  const FakeDevice full;
  full.backend->capacity_bytes = 0;
  for (const FakeDevice& fake : {full, FakeDevice{{{.name = "fake.broken", .fails_to_launch = true}}}}) {
    const Warnings warnings;
    EXPECT_EQ(multiply(Orchestrator{fake.device, {.tuning = Tuning::off, .logger = warnings.logger()}}), "cpu");
    EXPECT_THAT(warnings.text(), HasSubstr("falls back to the CPU"));
  }
}

TEST(Metrics, CountEachCallByOpRouteAndGroupWithoutWaiting) {
  const FakeDevice fake{
      {{.name = "fake.own", .seconds = 2e-6}, {.name = "fake.library", .seconds = 5e-6, .vendor = true}}};
  Orchestrator orchestrator{fake.device, {.tuning = Tuning::off}};
  const Tensor x = fake.ones({2, 2});
  matmul(x, x, {}, {.route = "vendor", .orchestrator = &orchestrator});
  const int waits = fake.backend->synchronizations;
  fake.backend->is_busy = true;
  for (int i = 1; i < 100; ++i) matmul(x, x, {}, {.route = "vendor", .orchestrator = &orchestrator});
  relu(x, {.route = "own", .orchestrator = &orchestrator});
  relu(Tensor::full({1}, 1, DType::f32), {.orchestrator = &orchestrator});
  EXPECT_EQ(orchestrator.metrics().vendor.calls, 100);
  EXPECT_EQ(fake.backend->synchronizations, waits);
  fake.backend->is_busy = false;
  const Metrics metrics = orchestrator.metrics();
  EXPECT_EQ(metrics.by_op.at("relu").calls, 2);
  EXPECT_NEAR(metrics.by_route.at("fake.library").total_microseconds, 500, 0.1);
  EXPECT_NEAR(metrics.own.mean_microseconds(), 2, 0.01);
  EXPECT_EQ(metrics.cpu.calls, 1);
  EXPECT_EQ(Json::parse(to_json(metrics))["vendor"]["calls"], 100);
  orchestrator.reset_metrics();
  EXPECT_TRUE(orchestrator.metrics().by_op.empty());
}

TEST(CapabilityValues, CompareHashAndPrintByEveryField) {
  const Capabilities base = Device::cpu().capabilities();
  std::vector<Capabilities> variants(9, base);
  variants[1].family += "x";
  variants[2].family_version += 1;
  variants[3].has_blas = !base.has_blas;
  variants[4].has_cnn = !base.has_cnn;
  variants[5].has_neural_network = !base.has_neural_network;
  variants[6].unified_memory = !base.unified_memory;
  variants[7].limits.compute_units += 1;
  variants[8].tensor_cores.generation += 1;
  std::unordered_set<std::size_t> hashes;
  for (const Capabilities& variant : variants) {
    EXPECT_EQ(variant != base, &variant != variants.data());
    hashes.insert(std::hash<Capabilities>{}(variant));
  }
  EXPECT_EQ(hashes.size(), variants.size());
  EXPECT_THAT(to_string(base), HasSubstr(base.family));
}

using Advisors = OnDevice;
BATON_ON_EACH_DEVICE(Advisors);

TEST_P(Advisors, AdviseByPatternAndByFlags) {
  const MemoryAdvisor advisor{device()};
  const bool is_unified = advisor.is_unified_memory();
  EXPECT_EQ(is_unified, advisor.device_info().capabilities.unified_memory);
  if (GetParam() != "cpu") {
    EXPECT_EQ(advisor.is_apple_silicon(), device().capabilities().family.starts_with("Apple"));
  }
  EXPECT_EQ(advisor.best_mode(UsagePattern::temporary), StorageMode::device_private);
  EXPECT_EQ(advisor.best_mode(UsagePattern::streaming), StorageMode::shared);
  EXPECT_EQ(advisor.best_mode(UsagePattern::read_only), is_unified ? StorageMode::shared : StorageMode::device_private);
  EXPECT_EQ(advisor.best_mode(MemoryOptions{.pinned = true}), StorageMode::shared);
  EXPECT_EQ(advisor.best_mode(MemoryOptions{.unified = true}), is_unified ? StorageMode::shared : StorageMode::managed);
  EXPECT_EQ(advisor.best_mode(MemoryOptions{.device_local = true}), StorageMode::device_private);
}

TEST_P(Advisors, AllocateMemoryThatBothSidesUse) {
  const MemoryAdvisor advisor{device()};
  for (const MemoryOptions& options :
       {MemoryOptions{.mapped = true, .zeroed = true}, MemoryOptions{.unified = true, .zeroed = true}}) {
    const Tensor x{advisor.allocate(16, options), DType::f32, {4}};
    EXPECT_EQ(x.buffer().storage_mode(), advisor.best_mode(options));
    x.data<float>()[1] = 5;
    add(x, 1, {.out = x});
    EXPECT_THAT(std::vector(x.data<float>(), x.data<float>() + 4), ElementsAre(1, 6, 1, 1));
  }
}

TEST_P(Advisors, CountWhatIsUsedWithoutACopy) {
  const MemoryAdvisor advisor{device()};
  const MemoryStatistics before = advisor.statistics();
  std::vector<float> own(1001, 2);
  {
    const Tensor x{advisor.register_host(&own[1], 4000), DType::f32, {1000}};
    multiply(x, 3, {.out = x});
  }
  EXPECT_THAT(std::vector(own.begin(), own.begin() + 2), ElementsAre(2, 6));
  advisor.track_zero_copy(1 << 20);
  const MemoryStatistics after = advisor.statistics();
  EXPECT_EQ(after.zero_copy_operations - before.zero_copy_operations, 3);
  EXPECT_EQ(after.zero_copy_bytes - before.zero_copy_bytes, 8000 + (1 << 20));
  EXPECT_EQ(after.copied_bytes, before.copied_bytes);
  EXPECT_DOUBLE_EQ(after.mean_zero_copy_bytes,
                   static_cast<double>(after.zero_copy_bytes) / static_cast<double>(after.zero_copy_operations));
}

TEST_P(Advisors, CountEachSharedTensorOfAGraphsRun) {
  const MemoryAdvisor advisor{device()};
  const auto shared = [&] {
    const Tensor tensor{Buffer{device(), 256, StorageMode::shared}, DType::f32, {64}};
    std::fill_n(tensor.data<float>(), 64, 1);
    return tensor;
  };
  Graph graph{"g", device(), {.tuning = Tuning::off}};
  graph.output("y", graph.input("x", {64}) + graph.tensor(shared()));
  graph.build();
  const int64_t before = advisor.statistics().zero_copy_operations;
  graph.run({{"x", shared()}}, {.out = {{"y", shared()}}});
  EXPECT_EQ(advisor.statistics().zero_copy_operations - before, 3);
}

TEST_P(Advisors, EstimateAGainOnlyWhereACopyIsSaved) {
  const MemoryAdvisor advisor{device()};
  EXPECT_EQ(advisor.estimate_gain(4 << 20, UsagePattern::device_only), 1);
  // On a busy machine the calibration may find any ratio, so only its use is checked. `surface_bench` checks its truth.
  const TransferTimes& times = TransferTimes::calibrated(device());
  EXPECT_DOUBLE_EQ(
      advisor.estimate_gain(64 << 20, UsagePattern::streaming) * times.seconds(Transfer::read_in_place, 64 << 20),
      times.seconds(Transfer::copy_and_read, 64 << 20));
  EXPECT_THAT(message_of([&] { advisor.estimate_gain(-1, UsagePattern::streaming); }), HasSubstr("-1"));
}

}  // namespace
}  // namespace baton::test

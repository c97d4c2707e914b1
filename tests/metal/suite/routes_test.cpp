// Routing on each kind of Mac, what happens when a route fails, graphs, and users' kernels.
#include <numeric>
#include <set>

#include "baton/kernel.hpp"
#include "metal/suite/mac.hpp"
#include "problem/lower/attention.hpp"
#include "routing/routes.hpp"
#include "runtime/device_state.hpp"

namespace baton::metal {
namespace {

using imitation::take_counts;
using test::message_of;
using test::values_of;
using testing::Each;
using testing::HasSubstr;
using testing::UnorderedElementsAre;
using MetalRoutes = OnMac;
using enum DType;

Case product(int64_t m, int64_t n, int64_t k) {
  return cases::of("plain", lower::Product{}, {cases::dense(f32, {m, k}), cases::dense(f32, {k, n})});
}

std::set<std::string> families(const std::vector<std::string>& routes) {
  std::set<std::string> names;
  for (const std::string& route : routes) names.emplace(family_of(route));
  return names;
}

Tensor ones(const Dims& shape, const Device& device) { return Tensor::full(shape, 1, f32).to(device); }

TEST_F(MetalRoutes, EachKindOfMacGetsTheRoutesThatItCanRun) {
  const auto families_on = [&](const imitation::Profile& gpu, int macos) {
    start(gpu, macos);
    return families(expect_right(product(37, 35, 50), is_general));
  };
  EXPECT_THAT(families_on(imitation::m1(), 13), UnorderedElementsAre("metal.simdgroup", "metal.plain", "metal.dot"));
  EXPECT_THAT(families_on(imitation::m3_max(), 15),
              UnorderedElementsAre("metal.simdgroup", "metal.plain", "metal.dot", "metal.mps"));
  EXPECT_THAT(families_on(imitation::radeon(), 14), UnorderedElementsAre("metal.plain", "metal.dot", "metal.mps"));
  EXPECT_THAT(families_on(imitation::intel(), 13), UnorderedElementsAre("metal.plain", "metal.dot", "metal.mps"));
  EXPECT_THAT(families_on(imitation::virtual_gpu(), 15), UnorderedElementsAre("metal.plain", "metal.dot"));
}

TEST_F(MetalRoutes, PredictionsFollowTheShape) {
  const auto best = [&](int64_t m, int64_t n, int64_t k) {
    return std::string{family_of(routes_for(*backend, product(m, n, k).problem).routes.front().name)};
  };
  start(imitation::m3_max());
  EXPECT_EQ(best(4096, 4096, 4096), "metal.mps");
  start();
  EXPECT_EQ(best(256, 256, 256), "metal.simdgroup");
  EXPECT_EQ(best(1, 1000, 512), "metal.gemv");
  EXPECT_EQ(best(1, 1000, 8), "metal.dot");
}

TEST_F(MetalRoutes, AWantedRouteIsReadyAtEverySizeOnceItHasRunAtOne) {
  start();
  const auto softmax = [](int64_t length) {
    return cases::of("softmax", lower::Softmax{lower::AxisList::of("softmax", {1})}, {cases::dense(f32, {6, length})});
  };
  const auto convolution = [](int64_t groups) {
    return [groups](int64_t width) {
      return cases::of("conv", lower::Conv2d{.padding = 1, .groups = groups},
                       {cases::channels_last(f32, {1, 8, 5, width}), cases::channels_last(f32, {8, 8 / groups, 3, 3})});
    };
  };
  const auto attention = [](int64_t length) {
    const Operand heads = cases::dense(f32, {2, length, 16});
    return cases::of("causal", lower::DotProductAttention{.is_causal = true}, {heads, heads, heads});
  };
  const std::vector<std::pair<std::string, std::function<Case(int64_t)>>> streams{
      {"metal.simdgroup/64x64", [](int64_t k) { return product(37, 35, k); }},
      {"metal.simdgroup/32x32", convolution(1)},
      {"metal.depthwise", convolution(8)},
      {"metal.gemv/rows", [](int64_t k) { return product(1, 35, k); }},
      {"metal.flash", attention},
      {"metal.simdgroup/64x64", [](int64_t m) { return product(m, 35, 50); }},
      {"metal.dot", [](int64_t k) { return product(37, 35, k); }},
      {"metal.reduce", softmax}};
  for (const auto& [name, case_of] : streams) {
    // The last size splits k, or the rows, into passes.
    for (const int64_t size : {70, 1, 2, 300, 20000}) {
      const Route route = route_named(name, case_of(size));
      EXPECT_TRUE(size == 70 || is_ready(route)) << name << " at " << size;
      route.prepare();
    }
  }
}

TEST_F(MetalRoutes, MpsGraphTakesConvolutionPoolingBatchNormAndActivations) {
  start();
  const Operand image = cases::channels_last(f32, {2, 8, 9, 7});
  const Operand channels = cases::dense(f32, {8});
  const Case convolution = cases::of("conv", lower::Conv2d{.padding = 1}, {image, cases::dense(f32, {8, 8, 3, 3})});
  for (const Case& one :
       {cases::with_epilogue(convolution, "gelu", true),
        cases::of("pool", lower::Pool2d{.size = 3, .stride = 2}, {image}),
        cases::of("norm", lower::BatchNorm{true, true}, {image, channels, channels, channels, channels}, {1.5}),
        cases::of("relu", lower::Elementwise{&function_named("relu")}, {image})}) {
    const auto is_direct_mps = [](const Route& route) { return route.name == "metal.mps_graph"; };
    EXPECT_EQ(expect_right(one, is_direct_mps).size(), 1) << one.name;
    take_counts();
    EXPECT_EQ(expect_right(one, is_direct_mps).size(), 1);
    EXPECT_EQ(take_counts().graphs, 0) << "the graph of " << one.name << " was not cached";
  }
}

TEST_F(MetalRoutes, MpsGraphWorksInAnArenaWithoutCopiesFromMacos15On) {
  constexpr int64_t count = 30;
  const Case relu = cases::of("relu", lower::Elementwise{&function_named("relu")}, {cases::dense(f32, {count})});
  // In floats. The output lies beside the input, on it, or at an offset that MPS is not given.
  for (const auto& [macos, input, output, copies] :
       {std::tuple{15, 64, 128, 0}, {15, 64, 64, 1}, {15, 64, 129, 1}, {14, 64, 128, 2}}) {
    const auto arena = start(imitation::m1(), macos).allocate(1024, StorageMode::shared);
    const Prepared prepared = route_named("metal.mps_graph", relu).prepare();
    auto* floats = reinterpret_cast<float*>(arena->host());
    std::iota(floats + input, floats + input + count, -10.0F);
    const auto at = [&](int64_t element) { return Address{arena->address().base, element * size_of(f32)}; };
    const auto queue = backend->make_queue();
    take_counts();
    prepared.launcher->launch({std::array{at(input), at(output)}}, *queue);
    queue->synchronize();
    EXPECT_EQ(take_counts().blits, copies) << "macOS " << macos << ", output at " << output;
    for (int i = 0; i < count; ++i) EXPECT_EQ(floats[output + i], std::max(i - 10, 0));
  }
}

TEST_F(MetalRoutes, RowsMayLieFurtherApartThan32BitsReach) {
  constexpr int64_t stride = (int64_t{1} << 31) + 8;
  const auto input = start().allocate(stride + 16, StorageMode::shared);
  const auto output = backend->allocate(16, StorageMode::shared);
  std::fill_n(input->host(), 16, std::byte{1});
  std::fill_n(input->host() + stride, 16, std::byte{2});
  const Operand rows = cases::strided(i8, {2, 16}, {stride, 1});
  const Case squared =
      cases::of("", lower::Product{.transpose_b = true, .has_out_dtype = true, .out_dtype = i32}, {rows, rows});
  const auto queue = backend->make_queue();
  Offers offers;
  backend->offer(squared.problem, offers);
  offers.routes.at(0).prepare().launcher->launch({std::array{input->address(), input->address(), output->address()}},
                                                 *queue);
  queue->synchronize();
  const auto* sums = reinterpret_cast<const std::int32_t*>(output->host());
  EXPECT_EQ(std::vector(sums, sums + 4), (std::vector{16, 32, 32, 64}));
}

TEST_F(MetalRoutes, EachShaderIsRightWith64BitIndices) {
  start();
  imitation::set_faults({.original = "using Index = int", .replacement = "using Index = long"});
  const Operand image = cases::channels_last(f32, {2, 8, 9, 7});
  const Operand heads = cases::dense(f32, {40, 16});
  const auto is_own = [](const Route& route) {
    return is_general(route) && !route.vendor && route.name.starts_with("metal.") &&
           route.name.find('+') == std::string::npos;
  };
  for (const Case& one :
       {cases::of("conv", lower::Conv2d{.padding = 1}, {image, cases::dense(f32, {16, 8, 3, 3})}),
        cases::of("depthwise", lower::Conv2d{.groups = 8}, {image, cases::dense(f32, {8, 1, 3, 3})}),
        product(1, 35, 600),
        cases::of("attention", lower::DotProductAttention{.is_causal = true}, {heads, heads, heads}),
        cases::of("pool", lower::Pool2d{.size = 3}, {image}),
        cases::of("argmax", lower::ReduceAxes{lower::Statistic::argmax, lower::AxisList::of("", {1})}, {image}),
        cases::of("relu", lower::Elementwise{&function_named("relu")}, {image})}) {
    EXPECT_FALSE(expect_right(one, is_own).empty());
  }
}

TEST_F(MetalRoutes, F64IsRefusedByNameAndStaysOnTheCpuOtherwise) {
  const Device device = start_device();
  const Tensor a = Tensor::full({8, 8}, 1, f64);
  EXPECT_THAT(message_of<Unsupported>([&] { matmul(a.to(device), a.to(device)); }), HasSubstr("Metal has no f64"));
  const Orchestrator orchestrator{device, {.tuning = Tuning::off}};
  const Tensor large = Tensor::full({1024, 1024}, 1, f64);
  EXPECT_EQ(orchestrator.explain([&](const CallOptions& call) { matmul(large, large, {}, call); }).device, "cpu");
}

TEST_F(MetalRoutes, AWrongMpsIsDroppedAtFirstUseAndLogged) {
  const Device device = start_device(imitation::m3_max());
  imitation::set_faults({.mps_is_wrong = true});
  const test::Warnings warnings;
  const Orchestrator orchestrator{device, {.tuning = Tuning::off, .logger = warnings.logger()}};
  const Tensor a{Tensor::full({2048, 2048}, 1, f32).to(device)};
  EXPECT_THAT(orchestrator.explain([&](const CallOptions& call) { matmul(a, a, {}, call); }).chosen,
              HasSubstr("metal.simdgroup"));
  EXPECT_THAT(warnings.text(), HasSubstr("dropped metal.mps: on Apple M3 Max it computes"));
}

TEST_F(MetalRoutes, AShaderThatIsRejectedOrWrongGivesWayToAnother) {
  const std::vector<std::array<std::string, 3>> faults{
      {"metal::simdgroup_multiply_accumulate", "metal::simdgroup_multiply_add", "rejected the shader"},
      // As on a GPU whose lanes hold other elements of a matrix.
      {"(lane >> 1 & 3) | (lane >> 2 & 4)", "lane >> 2", "wrongly"},
      {"smaller(number, Operand::line_count(at) - 1)", "number", "address fault"}};
  for (const auto& [original, replacement, symptom] : faults) {
    const Device device = start_device();
    imitation::set_faults({.original = original, .replacement = replacement});
    const test::Warnings warnings;
    const Orchestrator orchestrator{device, {.tuning = Tuning::off, .route = "own", .logger = warnings.logger()}};
    const Tensor result = matmul(ones({96, 64}, device), ones({64, 96}, device), {}, {.orchestrator = &orchestrator});
    EXPECT_THAT(values_of(result), Each(64));
    EXPECT_THAT(warnings.text(), HasSubstr(symptom));
  }
}

Tensor small_resnet(Graph& graph, const Tensor& image) {
  std::uint64_t seed = 0;
  const auto weight = [&](const Dims& shape, double low, double high) {
    return graph.constant(seeded_tensor(shape, f32, ++seed, low, high));
  };
  const auto layer = [&](const Tensor& x, int64_t channels, int64_t filters, int64_t size, int64_t stride) {
    const Tensor filter = weight({filters, channels, size, size}, -0.2, 0.2);
    const Tensor y = conv2d(x, filter, std::nullopt, {.stride = stride, .padding = size / 2});
    const Tensor mean = weight({filters}, -0.1, 0.1);
    return batch_norm(y, mean, weight({filters}, 0.5, 1.5));
  };
  Tensor x = max_pool2d(relu(layer(image, 3, 16, 7, 2)), 3, {.stride = 2, .padding = 1});
  x = relu(layer(relu(layer(x, 16, 16, 3, 1)), 16, 16, 3, 1) + x);
  const Tensor shortcut = layer(x, 16, 32, 1, 2);
  x = relu(layer(relu(layer(x, 16, 32, 3, 2)), 32, 32, 3, 1) + shortcut);
  return linear(mean(x, {.axis = Dims{2, 3}}), weight({10, 32}, -1, 1));
}

TEST_F(MetalRoutes, ASmallResNetRunsFromOneCommandBuffer) {
  const Device device = start_device();
  for (const auto& [precision, tolerance] : {std::pair{Precision::f32, 1e-5}, {Precision::f16, 1e-2}}) {
    Graph graph{"resnet", device, {.tuning = Tuning::off, .precision = precision}};
    graph.output("logits", small_resnet(graph, graph.input("image", {2, 3, 48, 48})));
    graph.build();
    const Tensors inputs{{"image", seeded_tensor({2, 3, 48, 48}, f32, 99).to(device)}};
    graph.run(inputs);
    take_counts();
    const Tensor logits = graph.run(inputs).at("logits");
    const imitation::Counts counts = take_counts();
    EXPECT_LT(relative_error(logits.to(Device::cpu()), reference_outputs(graph, inputs).at("logits")), tolerance);
    EXPECT_EQ(counts.command_buffers, 1);
    EXPECT_EQ(counts.waits, 1);
    EXPECT_EQ(counts.compilations, 0);
  }
}

constexpr const char* reversal = R"(#include <metal_stdlib>
using namespace metal;
kernel void reverse(device float* data [[buffer(0)]], constant float& factor [[buffer(1)]],
                    uint3 position [[thread_position_in_grid]], uint member [[thread_index_in_threadgroup]]) {
  threadgroup float shared[4];
  shared[member] = data[position.x];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  data[position.x] = shared[3 - member] * factor;
})";

TEST_F(MetalRoutes, AUsersKernelRunsInThreadgroups) {
  const auto kernel = start().compile(reversal, "reverse");
  std::vector<float> data{0, 1, 2, 3, 4, 5, 6, 7};
  const auto memory = backend->register_host(data.data(), 32);
  const auto queue = backend->make_queue();
  kernel->launcher({2, 4, {std::nullopt, f32}})
      ->launch({std::array{memory->address()}, std::array{Scalar{10}}}, *queue);
  queue->synchronize();
  EXPECT_EQ(data, (std::vector<float>{30, 20, 10, 0, 70, 60, 50, 40}));

  const auto refusal = [&](const KernelShape& shape) { return message_of([&] { kernel->launcher(shape); }); };
  EXPECT_THAT(refusal({1, {64, 32}, {std::nullopt, f32}}), HasSubstr("too large: the most is 1024"));
  EXPECT_THAT(refusal({int64_t{1} << 40, 4, {std::nullopt, f32}}), HasSubstr("too many"));
  EXPECT_THAT(refusal({1, 4, {std::nullopt}}), HasSubstr("takes 2 arguments, but got 1"));
  EXPECT_THAT(refusal({1, 4, {std::nullopt, i64}}), HasSubstr("argument 1 has 4 bytes"));
  EXPECT_THAT(refusal({1, 4, {f32, f32}}), HasSubstr("argument 0 is writable, but got a number"));
  EXPECT_THAT(message_of([&] { backend->compile(reversal, "other"); }), HasSubstr("no kernel"));
}

TEST_F(MetalRoutes, TheShaderChecksCatchWhatMetalWouldReject) {
  if (std::string_view{METAL_DOUBLE_CLANG}.empty()) GTEST_SKIP() << "address spaces are unchecked without clang-19";
  start();
  const auto verdict = [&](const std::string& body) {
    const std::string head = "kernel void k(device float* x [[buffer(0)]], constant float* y [[buffer(1)]]) { ";
    return message_of([&] { backend->compile("#include <metal_stdlib>\n" + head + body + " }", "k"); });
  };
  EXPECT_EQ(verdict("x[0] = y[0];"), "nothing was thrown");
  EXPECT_THAT(verdict("thread float* p = x;"), HasSubstr("cannot initialize"));
  EXPECT_THAT(verdict("float* p = x;"), HasSubstr("needs an address space"));
  EXPECT_THAT(verdict("float fragment = 0;"), HasSubstr("keyword"));
  EXPECT_THAT(verdict("y[0] = 1;"), HasSubstr("read-only"));
  EXPECT_THAT(verdict("x[0] = y[0] * 0.1;"), HasSubstr("double precision"));
  EXPECT_THAT(verdict("x[0] = metal::erf(y[0]);"), HasSubstr("no member named"));
  EXPECT_THAT(verdict("x[0] = [&] { return y[0]; }();"), HasSubstr("no lambdas"));
}

TEST_F(MetalRoutes, AFailedCommandBufferFailsItsTaskEvenIfThatIsOnlyPolled) {
  const Device device = start_device();
  Graph graph{"g", device};
  graph.add_fill(Buffer{device, 4}, 1, 4);
  graph.build();
  imitation::set_faults({.failing_command_buffers = 1});
  const Task task = graph.run_async();
  ASSERT_TRUE(task.wait_for(std::chrono::seconds{60}));
  EXPECT_THROW(task.wait(), DeviceError);
  EXPECT_EQ(graph.statistics().failures, 1);
  EXPECT_EQ(graph.statistics().timed_runs, 0);
  EXPECT_THROW(device.stream().synchronize(), DeviceError);
}

TEST_F(MetalRoutes, AGraphReadsHostDataWhereItLies) {
  const Device device = start_device();
  Graph graph{"g", device};
  graph.output("y", sum(graph.input("x", {1000})));
  graph.build();
  EXPECT_THAT(values_of(graph.run({{"x", Tensor::full({1000}, 1, f32)}}).at("y")), Each(1000));
  const Traffic& traffic = Internal::state(device).traffic();
  EXPECT_EQ(traffic.zero_copy_bytes, 4000 + 4);  // The device writes a tiny output straight into shared memory.
  EXPECT_EQ(traffic.copied_bytes, 0);
}

}  // namespace
}  // namespace baton::metal

// Memory, queues and replays, on the GPU.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

#include "check/cases.hpp"
#include "cuda/gpu.hpp"
#include "cuda/runtime/queue.hpp"
#include "routing/routes.hpp"

namespace baton::cuda {
namespace {

using namespace cases;
using enum DType;
using testing::Each;

class Runtime : public GpuTest {
 protected:
  static Queue& queue() {
    static const std::unique_ptr<Queue> only = backend().make_queue();
    return *only;
  }

  /// An array on the GPU, which lasts as long as the test.
  Address array_of(DType dtype, int64_t count, const std::function<double(int64_t)>& element) {
    std::vector<std::byte> bytes(count * size_of(dtype));
    for (int64_t i = 0; i < count; ++i) store_real(dtype, &bytes[i * size_of(dtype)], element(i));
    const Address address =
        memory_.emplace_back(backend().allocate(std::ssize(bytes), StorageMode::device_private))->address();
    queue().upload(address, bytes.data(), std::ssize(bytes));
    queue().synchronize();
    return address;
  }

  Address filled(DType dtype, int64_t count, double value) {
    return array_of(dtype, count, [value](int64_t) { return value; });
  }

  static std::vector<double> values_at(Address address, DType dtype, int64_t count) {
    std::vector<std::byte> bytes(count * size_of(dtype));
    queue().download(bytes.data(), address, std::ssize(bytes));
    queue().synchronize();
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = load_real(dtype, &bytes[i * size_of(dtype)]);
    return values;
  }

  /// Adds scalar 0 to `count` elements.
  static std::shared_ptr<const Launcher> adder(DType dtype, int64_t count) {
    const lower::Elementwise add{&function_named("add"), {lower::ArgumentKind::tensor, lower::ArgumentKind::real}};
    return routes_for(backend(), of("", add, {dense(dtype, {count})}).problem).routes.front().prepare().launcher;
  }

 private:
  std::vector<std::unique_ptr<Memory>> memory_;
};

TEST_F(Runtime, KernelsWriteMemoryOfEveryMode) {
  for (const StorageMode mode : {StorageMode::shared, StorageMode::managed, StorageMode::device_private}) {
    const std::unique_ptr<Memory> memory = backend().allocate(400, mode);
    adder(f32, 100)->launch({std::array{filled(f32, 100, 2), memory->address()}, std::array{Scalar{0.5}}}, queue());
    EXPECT_THAT(values_at(memory->address(), f32, 100), Each(2.5));
    ASSERT_EQ(memory->host() == nullptr, mode == StorageMode::device_private);
    if (memory->host() != nullptr) {
      EXPECT_EQ(load_real(f32, memory->host() + 396), 2.5);
    }
  }
}

TEST_F(Runtime, RegisteredMemoryOutlivesAnotherRegistrationOfIt) {
  std::vector<float> host(1000, 1);
  std::unique_ptr<Memory> whole = backend().register_host(host.data(), 4000);
  const std::unique_ptr<Memory> part = backend().register_host(host.data() + 100, 400);
  whole.reset();
  adder(f32, 100)->launch({std::array{filled(f32, 100, 6), part->address()}, std::array{Scalar{1.0}}}, queue());
  queue().synchronize();
  EXPECT_EQ(std::accumulate(host.begin(), host.end(), 0.0), 900 + 100 * 7);
}

TEST_F(Runtime, TooMuchMemoryIsAnErrorThatLeavesTheDeviceUsable) {
  EXPECT_THROW(backend().allocate(int64_t{1} << 46, StorageMode::device_private), OutOfMemory);
  EXPECT_THAT(values_at(filled(f32, 4, 3), f32, 4), Each(3));
}

TEST_F(Runtime, AllocatesCompilesUnloadsAndReplaysInsideACallersCapture) {
  const Address input = filled(bf16, 333, 1);
  auto& own = CudaQueue::of(queue());
  const Context::Scope scope{own.context()};
  CUgraph graph = nullptr;
  driver().cuGraphCreate(&graph, 0);
  driver().cuStreamBeginCaptureToGraph(own.stream(), graph, nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_GLOBAL);
  CUstreamCaptureMode strict = CU_STREAM_CAPTURE_MODE_GLOBAL;
  driver().cuThreadExchangeStreamCaptureMode(&strict);

  EXPECT_TRUE(queue().is_capturing());
  const std::unique_ptr<Memory> memory = backend().allocate(4096, StorageMode::device_private);
  const Address middle = memory->address();
  const Address output = middle + 2048;
  adder(i64, 333)->discard();
  adder(bf16, 333)->launch({std::array{input, middle}, std::array{Scalar{2.0}}}, queue());
  backend().record({{adder(bf16, 333), {middle, output}, {4.0}}})->launch(queue());

  driver().cuStreamEndCapture(own.stream(), &graph);
  CUgraphExec executable = nullptr;
  driver().cuGraphInstantiateWithFlags(&executable, graph, 0);
  driver().cuGraphLaunch(executable, own.stream());
  EXPECT_THAT(values_at(output, bf16, 333), Each(7));
  driver().cuGraphExecDestroy(executable);
  driver().cuGraphDestroy(graph);
}

TEST_F(Runtime, DiscardedCodeLeavesOnlyWithItsLastUserAndComesBack) {
  const Address x = filled(f64, 555, 1);
  const auto add = [&](const Launcher& launcher) {
    launcher.launch({std::array{x, x}, std::array{Scalar{2.0}}}, queue());
    queue().synchronize();
  };
  adder(f64, 555)->discard();
  const std::shared_ptr<const Launcher> kept = adder(f64, 555);
  add(*kept);
  adder(f64, 555)->discard();
  add(*kept);
  EXPECT_THAT(values_at(x, f64, 555), Each(5));
}

TEST_F(Runtime, ALaunchInFlightKeepsItsArgumentsWhenTheReplayIsRebound) {
  constexpr int64_t count = 1 << 16;
  const Address input = filled(f32, count, 100);
  std::vector<Address> outputs;
  while (outputs.size() < 20) outputs.push_back(filled(f32, count, -1));
  const auto replay =
      backend().record({{.launcher = adder(f32, count), .operands = {input, outputs[0]}, .scalars = {0.0}}});
  for (int run = 0; run < outputs.size(); ++run) {
    replay->rebind(0, {std::array{input, outputs[run]}, std::array{Scalar{1.0 * run}}});
    replay->launch(queue());
  }
  for (int run = 0; run < outputs.size(); ++run) EXPECT_THAT(values_at(outputs[run], f32, count), Each(100 + run));
}

// Each product moves the columns along by one, and each Map adds 1. Two arrays are written in turn, so a kernel that
// reads or writes before the one ahead of it has ended leaves a wrong count.
TEST_F(Runtime, OverlappedKernelsSeeEachOthersResults) {
  constexpr int64_t m = 200;
  constexpr int64_t n = 1024;
  constexpr int links = 100;
  const Address shift = array_of(f16, n * n, [](int64_t i) { return (i / n + 1) % n == i % n ? 1 : 0; });
  const Address start = array_of(f16, m * n, [](int64_t i) { return (i % n + i / n) % 512; });
  const std::array arrays{filled(f16, m * n, 0), filled(f16, m * n, 0)};
  const Address workspace = filled(u8, 16 << 20, 0);
  const Case product = of("", lower::Product{.transpose_b = true}, {dense(f16, {m, n}), constant(dense(f16, {n, n}))});
  const std::shared_ptr<const Launcher> add = adder(f16, m * n);
  std::vector<double> expected(m * n);
  for (int64_t i = 0; i < m * n; ++i) expected[i] = static_cast<double>(((i + 3 * links) % n + i / n) % 512 + links);

  for (const Route& route : routes_for(backend(), product.problem).routes) {
    if (route.vendor && !route.name.ends_with("/0")) continue;
    const Prepared prepared = route.prepare();
    std::vector<BoundStep> steps;
    for (int step = 0; step < 4 * links; ++step) {
      const Address from = step == 0 ? start : arrays[step % 2];
      const Address to = arrays[1 - step % 2];
      steps.push_back(step % 4 == 3 ? BoundStep{add, {from, to}, {1.0}}
                                    : BoundStep{prepared.launcher, {from, shift, to}, {}, workspace});
    }
    serialize_steps(steps);
    const std::unique_ptr<Replay> replay = backend().record(steps);
    for (int run = 0; run < 5; ++run) {
      replay->launch(queue());
      ASSERT_TRUE(values_at(arrays[0], f16, m * n) == expected) << route.name;
    }
  }
}

TEST_F(Runtime, BlocksOfAClusterOutliveTheSignalsThatAreSentToThem) {
  // With little or nothing to write, a block ends just after it has released its last stage to the others.
  for (const auto [m, n, k] : {std::array<int64_t, 3>{65715, 1, 8}, {304, 1296, 1176}, {511, 64, 24}}) {
    const Case product =
        of("", lower::Product{.transpose_b = true}, {dense(f16, {m, k}), constant(dense(f16, {n, k}))});
    const Address a = filled(f16, m * k, 1);
    const Address b = filled(f16, n * k, 1);
    const Address workspace = filled(u8, 16 << 20, 0);
    for (const Route& route : routes_for(backend(), product.problem).routes) {
      const Prepared prepared = route.vendor ? Prepared{} : route.prepare();
      if (!prepared.launcher || !prepared.packings.empty()) continue;
      const Address c = filled(f16, m * n, 0);
      std::vector steps(200, BoundStep{prepared.launcher, {a, b, c}, {}, workspace});
      serialize_steps(steps);
      const std::unique_ptr<Replay> replay = backend().record(steps);
      for (int run = 0; run < 25; ++run) replay->launch(queue());
      ASSERT_TRUE(values_at(c, f16, m * n) == std::vector(m * n, static_cast<double>(k))) << route.name;
    }
  }
}

constexpr const char* user_source = "__global__ void k(bool on, float* x, double y) { x[threadIdx.y] += on * y; }";

KernelShape user_shape() { return {1, {1, 4}, {boolean, std::nullopt, f64}}; }

TEST_F(Runtime, AUsersKernelRefusesLaunchesThatDoNotFitIt) {
  const auto kernel = backend().compile(user_source, "k");
  EXPECT_THROW(kernel->launcher({1, 1, {boolean, std::nullopt}}), InvalidArgument);
  EXPECT_THROW(kernel->launcher({1, 1, {boolean, std::nullopt, f32}}), InvalidArgument);
  EXPECT_THROW(kernel->launcher({1, {64, 32}, user_shape().parameters}), InvalidArgument);
  EXPECT_THROW(kernel->launcher({1, {1, 1, 65}, user_shape().parameters}), InvalidArgument);
  EXPECT_THROW(kernel->launcher({{1, 65536}, 1, user_shape().parameters}), InvalidArgument);
  const Address x = filled(f32, 4, 1);
  kernel->launcher(user_shape())->launch({std::array{x}, std::array<Scalar, 2>{true, 0.5}}, queue());
  EXPECT_THAT(values_at(x, f32, 4), Each(1.5));
}

/// Copies operand 0 to operand 1, and clears operand 0's last element.
struct Mover final : Launcher {
  void launch(const Arguments& arguments, Queue& queue) const override {
    queue.copy(arguments.operands[1], arguments.operands[0], 16);
    queue.fill(arguments.operands[0] + 12, 0, 4);
  }
};

TEST_F(Runtime, AReplayOrdersAndRebindsUsersKernelsCopiesAndFills) {
  constexpr int count = 1000;
  const Address x = filled(f32, 4, 0);
  const std::unique_ptr<Memory> pinned = backend().allocate(16, StorageMode::shared);
  const std::array targets{filled(f32, 4, 0), filled(f32, 4, 0), pinned->address()};
  std::vector<BoundStep> steps(count, {backend().compile(user_source, "k")->launcher(user_shape()), {x}, {true, 1.0}});
  steps.push_back({std::make_shared<Mover>(), {x, targets[0]}});
  serialize_steps(steps);
  const std::unique_ptr<Replay> replay = backend().record(steps);
  for (int run = 1; run <= targets.size(); ++run) {
    replay->rebind(count, {std::array{x, targets[run - 1]}});
    replay->launch(queue());
    EXPECT_THAT(values_at(targets[run - 1], f32, 4),
                testing::ElementsAre(run * count, run * count, run * count, count));
  }
}

TEST(Failures, SayWhenTheDeviceIsLost) {
  const auto says_lost = testing::HasSubstr("The device is lost");
  for (const CUresult status : {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_ECC_UNCORRECTABLE})
    EXPECT_THAT(failure_message(status, "cuStreamSynchronize", "a fault"), says_lost);
  for (const CUresult status : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES})
    EXPECT_THAT(failure_message(status, "cuLaunchKernelEx", "too much"), testing::Not(says_lost));
}

TEST_F(Runtime, AForkedChildGetsAClearError) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      backend().allocate(256, StorageMode::device_private);
    } catch (const DeviceError& error) {
      _exit(std::string_view{error.what()}.find("forked") == std::string_view::npos ? 2 : 0);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(values_at(filled(f32, 4, 5), f32, 4), Each(5));
}

}  // namespace
}  // namespace baton::cuda

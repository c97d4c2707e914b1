// Public calls inside a CUDA graph of the caller's.
#include <gmock/gmock.h>

#include "baton/baton.hpp"
#include "cuda/gpu.hpp"
#include "cuda/runtime/driver.hpp"

namespace baton::cuda {
namespace {

using Capture = GpuTest;

TEST_F(Capture, TakesWarmCallsOnEachRouteAndAGraphsRun) {
  const Device device{"cuda"};
  const Stream stream{device};
  constexpr int64_t size = 256;
  const Tensor ones = Tensor::full({size, size}, 1, DType::f16, device);
  const Tensor sums = Tensor::full({size, size}, 0, DType::f32, device);
  const std::array cores{TensorCores{device, {.route = "own"}}, TensorCores{device, {.route = "vendor"}}};
  Graph graph{"negate", device};
  graph.output("y", -graph.input("x", {size, size}));
  graph.build();
  const RunOptions into{.out = {{"y", Tensor::empty({size, size}, DType::f32, device)}}, .stream = stream};
  const auto work = [&](bool is_captured) {
    for (const TensorCores& each : cores) {
      const Task task = each.matmul_async(ones.buffer().native(), ones.buffer().native(), sums.buffer().native(),
                                          {.m = size, .n = size, .k = size, .beta = 1}, {.stream = stream});
      EXPECT_EQ(task.wait().captured, is_captured);
    }
    graph.run({{"x", sums}}, into);
  };
  device.stream().synchronize();
  work(false);

  // The caller's own calls into the driver need the primary context.
  CUcontext context = nullptr;
  driver().cuDevicePrimaryCtxRetain(&context, 0);
  driver().cuCtxPushCurrent(context);
  auto* const native = static_cast<CUstream>(stream.native());
  CUgraph captured = nullptr;
  driver().cuGraphCreate(&captured, 0);
  driver().cuStreamBeginCaptureToGraph(native, captured, nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_GLOBAL);
  work(true);
  driver().cuStreamEndCapture(native, &captured);
  CUgraphExec executable = nullptr;
  driver().cuGraphInstantiateWithFlags(&executable, captured, 0);
  for (int i = 0; i < 2; ++i) driver().cuGraphLaunch(executable, native);
  stream.synchronize();
  EXPECT_THAT(into.out.at("y").to_vector<float>(), testing::Each(-6 * size));
  driver().cuGraphExecDestroy(executable);
  driver().cuGraphDestroy(captured);
  driver().cuCtxPopCurrent(&context);
}

}  // namespace
}  // namespace baton::cuda

// Discovery, route choice and the host's side of launches, on the stand-in libraries of tests/cuda_stubs.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <iostream>
#include <numeric>

#include "baton/baton.hpp"
#include "core/text.hpp"
#include "cuda/cuda.hpp"
#include "cuda/tile_cases.hpp"
#include "cuda/vendor/vendor.hpp"
#include "cuda_stubs/stubs.hpp"
#include "problem/simplify.hpp"
#include "routing/routes.hpp"

namespace baton::cuda {
namespace {

using namespace cases;
using enum DType;
using testing::HasSubstr;

struct Machine {
  const char* gpu = "H100";
  int driver = 13000;  ///< 0 for a library without the driver's functions.
  bool has_nvrtc_12 = true;
  bool has_nvrtc_13 = true;
  std::vector<int> loaded_cublas;       ///< The major versions that the process has opened, as PyTorch would.
  std::map<std::string, int> settings;  ///< Further variables of stubs.hpp.
};

/// Once a library is open, the loader finds it by its name before it searches any folder.
void install(const Machine& machine) {
  setenv("STUB_GPU", machine.gpu, 1);
  setenv("STUB_DRIVER", std::to_string(machine.driver).c_str(), 1);
  for (const auto& [name, value] : machine.settings) setenv(name.c_str(), std::to_string(value).c_str(), 1);
  for (const int major : machine.loaded_cublas)
    ASSERT_NE(dlopen(formatted(BATON_CUDA_STUBS "/libraries/libcublasLt.so.{}", major).c_str(), RTLD_NOW), nullptr);
  for (const std::string file :
       {machine.driver > 0 ? "driver/libcuda.so.1" : "broken/libcuda.so.1",
        machine.has_nvrtc_12 ? "libraries/libnvrtc.so.12" : "broken/libnvrtc.so.12",
        machine.has_nvrtc_13 ? "libraries/libnvrtc.so.13" : "broken/libnvrtc.so.13", "libraries/libcudnn.so.9"}) {
    ASSERT_NE(dlopen((BATON_CUDA_STUBS "/" + file).c_str(), RTLD_NOW), nullptr) << dlerror();
  }
}

[[noreturn]] void check_and_exit(const Machine& machine, const std::function<void()>& check) {
  install(machine);
  check();
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int part = 0; part < result.total_part_count(); ++part) std::cerr << result.GetTestPartResult(part);
  std::filesystem::remove_all(std::getenv("BATON_CACHE_DIR"));
  _exit(result.Failed() ? 1 : 0);
}

/// A process opens each library only once, so `check` runs in a new one.
void on(const Machine& machine, const std::function<void()>& check) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(check_and_exit(machine, check), testing::ExitedWithCode(0), "") << machine.gpu;
}

Backend& stub_backend() {
  static const Discovery found = discover();
  if (found.devices.empty()) throw DeviceError{found.why_none};
  return *found.devices.front();
}

const stub::Counters& counters() {
  return *static_cast<const stub::Counters*>(Library<Driver>::get().library.find("stub_counters"));
}

LibraryStatus status_of(std::string_view name) {
  const std::vector<LibraryStatus> all = stub_backend().libraries();
  return *std::ranges::find(all, name, &LibraryStatus::name);
}

Problem linear_layer(int64_t m, DType dtype = f16) {
  const lower::Product product{.has_bias = true, .precision = Precision::tf32};
  return simplify(
      of("", product, {dense(dtype, {m, 384}), constant(dense(dtype, {384, 1536})), constant(dense(dtype, {1536}))})
          .problem);
}

Route best_general_route(const Problem& problem) {
  std::vector<Route> routes = routes_for(stub_backend(), problem).routes;
  std::erase_if(routes, [](const Route& route) { return route.vendor || route.specialised || route.standby; });
  return routes.at(0);
}

/// Kernels do nothing, so the operands need no memory.
void launch_on_stub(const Prepared& prepared, Queue& queue) {
  const auto workspace = stub_backend().allocate(prepared.workspace_bytes + 1, StorageMode::device_private);
  const std::vector operands(max_operands, workspace->address());
  prepared.launcher->launch({operands, std::vector<Scalar>(max_scalars), workspace->address()}, queue);
}

void expect_a_public_call_to_launch() {
  const Tensor x = Tensor::empty({64, 64}, f16, Device{"cuda"});
  const int before = counters().launches;
  std::ignore = x + x;
  EXPECT_GT(counters().launches, before);
}

TEST(Stub, EachGpuIsOfferedRoutesThatItCanLaunch) {
  for (const auto& [gpu, family] : std::map<std::string, std::string>{{"T4", "cuda.mma"},
                                                                      {"A100", "cuda.mma"},
                                                                      {"RTX4090", "cuda.mma"},
                                                                      {"H100", "cuda.wgmma"},
                                                                      {"B200", "cuda.mma"},
                                                                      {"RTX5090", "cuda.mma"},
                                                                      {"Orin", "cuda.mma"},
                                                                      {"Thor", "cuda.mma"}}) {
    on({.gpu = gpu.c_str()}, [expected = family] {
      EXPECT_EQ(family_of(best_general_route(linear_layer(1024)).name), expected);
      const std::unique_ptr<Queue> queue = stub_backend().make_queue();
      for (const Case& test_case : tile_cases()) {
        const Route route = best_general_route(test_case.problem);
        EXPECT_TRUE(route.predicted_seconds > 0 && route.predicted_seconds < 1) << test_case.name;
        EXPECT_NO_THROW(launch_on_stub(route.prepare(), *queue)) << test_case.name << ", " << route.name;
      }
      expect_a_public_call_to_launch();
    });
  }
}

TEST(Stub, AConvolutionOfBytesUsesTensorCoresWhateverItsChannels) {
  on({}, [] {
    for (const int64_t channels : {1, 3, 8, 24}) {
      const Case layer = of("", lower::Conv2d{.stride = {2, 2}, .padding = 3},
                            {channels_last(i8, {32, channels, 224, 224}), constant(dense(i8, {64, channels, 7, 7}))});
      const Route route = best_general_route(layer.problem);
      EXPECT_TRUE(route.tensor_cores) << route.name << " for " << channels << " channels";
      launch_on_stub(route.prepare(), *stub_backend().make_queue());
    }
  });
}

TEST(Stub, AGpuImitatesAnOlderArchitectureOnRequest) {
  for (const auto& [version, shared_kib] : std::map<int, int>{{75, 64}, {80, 163}, {86, 99}, {89, 99}}) {
    on({.settings = {{"BATON_CUDA_ARCH", version}}}, [expected = std::pair{version, int64_t{shared_kib} << 10}] {
      const Capabilities capabilities = stub_backend().capabilities();
      EXPECT_EQ(std::pair(capabilities.family_version, capabilities.limits.group_memory_bytes), expected);
      EXPECT_FALSE(capabilities.has_cnn);
      EXPECT_EQ(std::ranges::count(routes_for(stub_backend(), linear_layer(1024)).routes, true, &Route::vendor), 0);
      const Route route = best_general_route(linear_layer(1024));
      EXPECT_EQ(family_of(route.name), "cuda.mma");
      launch_on_stub(route.prepare(), *stub_backend().make_queue());
      EXPECT_GT(counters().launches, 0);
      EXPECT_EQ(counters().pdl_launches, 0);
    });
  }
}

TEST(Stub, AnArchitectureThatCannotBeImitatedIsLoggedAndIgnored) {
  for (const int version : {70, 86}) {
    on({.gpu = "A100", .settings = {{"BATON_CUDA_ARCH", version}}}, [] {
      std::string log;
      set_logger([&](LogLevel, std::string_view line) { log += line; });
      EXPECT_EQ(stub_backend().capabilities().family_version, 80);
      EXPECT_THAT(log, HasSubstr("runs 75, 80"));
    });
  }
}

TEST(Stub, AGpuThatCannotRunIsLeftOutWithTheReason) {
  const std::vector<std::pair<Machine, std::string>> machines{
      {{.driver = 0}, "no working CUDA driver"},
      {{.driver = 12020}, "the driver is for CUDA 12.2, and Baton needs 12.4"},
      {{.gpu = "V100"}, "older than compute capability 7.5"},
      {{.settings = {{"STUB_COMPUTE_MODE", CU_COMPUTEMODE_PROHIBITED}}}, "Prohibited"},
      {{.has_nvrtc_12 = false, .has_nvrtc_13 = false}, "needs NVRTC"},
      {{.driver = 12080, .has_nvrtc_12 = false}, "pip install 'baton-compute[cuda12]'"},
      {{.has_nvrtc_13 = false, .settings = {{"STUB_NVRTC_MINOR", 1}}}, "NVRTC 12.1 is older than 12.4"},
  };
  for (const auto& [machine, reason] : machines) {
    on(machine, [expected = reason] {
      EXPECT_THAT(discover().why_none, HasSubstr(expected));
      EXPECT_THAT(devices(), testing::SizeIs(1));
      EXPECT_THAT([] { Device{"cuda"}; }, testing::ThrowsMessage<DeviceError>(HasSubstr(expected)));
    });
  }
}

TEST(Stub, AnyNvrtcWhoseCodeTheDriverLoadsWillDo) {
  const std::vector<std::pair<Machine, std::string>> machines{
      {{.driver = 12080}, "12.8"}, {{.has_nvrtc_13 = false}, "12.8"}, {{.has_nvrtc_12 = false}, "13.0"}};
  for (const auto& [machine, version] : machines) {
    on(machine, [expected = version] {
      expect_a_public_call_to_launch();
      EXPECT_EQ(Library<Nvrtc>::status().detail, expected);
      EXPECT_EQ(counters().ptx_modules_loaded, 0);
    });
  }
}

TEST(Stub, AGpuThatIsNewerThanNvrtcGetsPtx) {
  for (const char* gpu : {"B200", "Thor", "RTX5090"}) {
    on({.gpu = gpu, .has_nvrtc_13 = false, .settings = {{"STUB_NVRTC_MINOR", 4}}}, [] {
      expect_a_public_call_to_launch();
      EXPECT_GT(counters().ptx_modules_loaded, 0);
    });
  }
}

TEST(Stub, CublasIsTheOneThatTheProcessHasAndTheDriverRuns) {
  const std::vector<std::pair<Machine, std::string>> machines{{{.loaded_cublas = {12}}, "12.0.0"},
                                                              {{.loaded_cublas = {12, 13}}, "13.0.0"},
                                                              {{.driver = 12080, .loaded_cublas = {12, 13}}, "12.0.0"},
                                                              {{.driver = 14000, .loaded_cublas = {13}}, "13.0.0"}};
  for (const auto& [machine, version] : machines)
    on(machine, [expected = version] { EXPECT_EQ(status_of("cuBLASLt").detail, expected); });
}

TEST(Stub, CudnnMayBeForAnyCudaThatTheDriverRuns) {
  if (cudnn_library.release().empty()) GTEST_SKIP() << "this build has no cuDNN routes";
  for (const int cuda : {12080, 13000}) {
    on({.loaded_cublas = {cuda / 1000}, .settings = {{"STUB_CUDNN_CUDA", cuda}}},
       [] { EXPECT_TRUE(status_of("cuDNN").loaded); });
  }
  on({.driver = 12080, .loaded_cublas = {12, 13}}, [] {
    EXPECT_THAT(status_of("cuDNN").detail, HasSubstr("is for CUDA 13, and Baton can use CUDA 12 here"));
    EXPECT_FALSE(stub_backend().capabilities().has_cnn);
  });
  on({.has_nvrtc_13 = false, .loaded_cublas = {13}},
     [] { EXPECT_THAT(status_of("cuDNN").detail, HasSubstr("needs the libraries of CUDA 13")); });
}

TEST(Stub, ManagedMemoryIsPinnedWhereTheHostMayNotTouchItDuringAKernel) {
  for (const std::string gpu : {"Orin", "H100"}) {
    on({.gpu = gpu.c_str()}, [&] {
      EXPECT_NE(stub_backend().allocate(256, StorageMode::managed)->host(), nullptr);
      EXPECT_EQ(counters().managed_allocations, gpu == "H100" ? 1 : 0);
    });
  }
}

TEST(Stub, LargeHostArraysMoveThroughPinnedBuffers) {
  on({}, [] {
    std::vector<int> sent(3'000'001);
    std::iota(sent.begin(), sent.end(), 0);
    std::vector<int> received(sent.size());
    const auto bytes = static_cast<int64_t>(sent.size() * sizeof(int));
    const auto memory = stub_backend().allocate(bytes, StorageMode::device_private);
    const std::unique_ptr<Queue> queue = stub_backend().make_queue();
    queue->upload(memory->address(), sent.data(), bytes);
    queue->download(received.data(), memory->address(), bytes);
    queue->synchronize();
    EXPECT_TRUE(received == sent);
    EXPECT_EQ(counters().pageable_copies, 0);
  });
}

TEST(Stub, NewSizesBindToALoadedKernelAndLaunchWithPdl) {
  on({}, [] {
    const std::unique_ptr<Queue> queue = stub_backend().make_queue();
    const Route first = best_general_route(linear_layer(300));
    EXPECT_FALSE(is_ready(first));
    launch_on_stub(first.prepare(), *queue);
    // A kernel that was looked up by its source would now be missing.
    std::filesystem::remove_all(std::getenv("BATON_CACHE_DIR"));
    const stub::Counters before = counters();
    for (const int64_t m : {2, 17, 301, 100'000}) {
      Offers offers{.wanted = first.name};
      stub_backend().offer(linear_layer(m), offers);
      ASSERT_THAT(offers.routes, testing::ElementsAre(testing::Field(&Route::name, first.name))) << m;
      EXPECT_TRUE(is_ready(offers.routes[0])) << m;
      launch_on_stub(offers.routes[0].prepare(), *queue);
    }
    EXPECT_EQ(counters().modules_loaded, before.modules_loaded);
    EXPECT_EQ(counters().pdl_launches - before.pdl_launches, 4);
  });
}

TEST(Stub, AKernelThatPrefetchesWeightsDoesNotOverlapTheirPacker) {
  on({}, [] {
    const std::unique_ptr<Queue> queue = stub_backend().make_queue();
    const Prepared product = best_general_route(linear_layer(300, f32)).prepare();
    ASSERT_EQ(product.packings.size(), 1);
    launch_on_stub({product.packings[0].packer}, *queue);
    const int before = counters().pdl_launches;
    launch_on_stub(product, *queue);
    EXPECT_EQ(counters().pdl_launches, before);
  });
}

TEST(Stub, EveryRouteReadsASharedConstantInOneFormat) {
  on({}, [] {
    for (const int64_t size : {1, 40}) {
      const auto convolve = [&](const Dims& filter, const lower::Conv2d& op) {
        const Operand image = channels_last(f16, {size, filter[1] * op.groups, 30, 30});
        return simplify(of("", op, {image, constant(channels_last(f16, filter)), dense(f16, {filter[0]})}).problem);
      };
      for (auto [problem, format] : std::vector<std::pair<Problem, std::string>>{
               {linear_layer(size, f32), "cuda k-major b"},
               {convolve({32, 1, 3, 3}, {.groups = 32}), "cuda filter by tap"},
               {convolve({32, 3, 3, 3}, {.stride = 2}), "cuda stem of 4 channels"}}) {
        problem.inputs[1].shared_by_shapes = true;
        Offers offers;
        stub_backend().offer(problem, offers);
        std::set<std::string_view> families;
        for (const Route& route : offers.routes) {
          if (route.vendor) continue;
          families.insert(family_of(route.name));
          EXPECT_THAT(route.prepare().packings, testing::ElementsAre(testing::Field(&Packing::format, format)))
              << route.name;
        }
        EXPECT_GT(families.size(), 1) << format;
      }
    }
  });
}

}  // namespace
}  // namespace baton::cuda

// These need NVRTC, and no GPU.
#include <gmock/gmock.h>

#include "baton/log.hpp"
#include "core/parallel.hpp"
#include "cuda/gpu.hpp"
#include "cuda/routes/own.hpp"
#include "cuda/tile_cases.hpp"
#include "problem/simplify.hpp"

namespace baton::cuda {
namespace {

using namespace cases;
using enum DType;
using testing::HasSubstr;
using testing::Not;

/// The first program of each sort: its kernel, its element types and, if `by_path`, the code that its flags choose.
std::vector<KernelSource> sample_sources(const Gpu& gpu, bool by_path) {
  std::map<std::string, KernelSource> sorts;
  for (const Case& test_case : all_cases()) {
    const Problem problem = simplify(test_case.problem);
    for (const Candidate& candidate : own_candidates(gpu, problem).all) {
      for (const Kernel& kernel : kernels_of(gpu, problem, candidate).kernels) {
        const auto has = [&](const char* text) { return kernel.source.generated.find(text) != std::string::npos; };
        const bool has_tensor_cores = has("ElementA");
        const bool casts = test_case.name.find("a cast to each") != std::string::npos;
        std::string sort = formatted("{} {} {}", kernel.source.name, has("CONV 1"), static_cast<int>(candidate.form));
        if (has_tensor_cores || casts)
          sort = formatted("{} {} {}", kernel.source.name, has("CONV 1"), problem.inputs[0].dtype);
        if (has_tensor_cores && candidate.form == Form::standby)
          sort = formatted("{} {} standby", kernel.source.name, has("CONV 1"));
        if (has(".gather")) sort += " vector loads";
        if (has("BF16X3 1")) sort += " bf16x3";
        if (problem.as<Chain>() != nullptr) sort += candidate.name.substr(0, candidate.name.find('/'));
        if (by_path) {
          sort += formatted("{}{}{}{}{}{}", has(" BATON_PERSISTENT 1"), has("TMA_STORE 1"), has("TMA_RESIDUAL 1"),
                            has("is_ping_pong = true"), has("cluster_split_k = 1;"), has("is_sliced = true"));
        }
        sorts.try_emplace(sort, kernel.source);
      }
    }
  }
  std::vector<KernelSource> sources;
  sources.reserve(sorts.size());
  for (auto& [sort, source] : sorts) sources.push_back(std::move(source));
  return sources;
}

class Compiling : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (!Library<Nvrtc>::status().loaded) GTEST_SKIP() << Library<Nvrtc>::status().detail;
  }
};

TEST_P(Compiling, EveryFamilyCompilesWithoutWarnings) {
  const int version = GetParam();
  const std::vector<KernelSource> sources = sample_sources(described_gpu(version), version == 90);
  std::set<std::string> expected{"depthwise",      "map",       "plain",      "pool", "reduce",  "reduce_columns",
                                 "split_k_reduce", "transpose", "recurrence", "scan", "scatter", "sort"};
  expected.insert({"attention", "attention_combine", "attention_prepass", "mma", "stem"});
  if (version == 90) expected.insert({"attention_wgmma", "wgmma"});
  expected.insert({"attention_decode", "block_quantised", "scatter_in_place"});
  if (version >= 80) expected.insert("matvec");
  if (version == 90) expected.insert("block_wgmma");
  expected.insert({"concat", "grouped", "map_rows", "planes", "resample", "top_k"});
  std::set<std::string> seen;
  for (const KernelSource& source : sources) seen.insert(source.name);
  EXPECT_EQ(seen, expected);

  run_in_parallel(static_cast<int>(sources.size()), [&](int number) {
    const Binary binary = compile(sources[number]);
    EXPECT_THAT(binary.image, testing::StartsWith("\177ELF"));
    EXPECT_THAT(binary.log, Not(HasSubstr("warning"))) << sources[number].generated;
    // The assembler says so when it ignores `setmaxnreg`, or makes warpgroup products wait for each other.
    EXPECT_THAT(binary.log, Not(HasSubstr("Performance Loss"))) << sources[number].generated;
  });
}

INSTANTIATE_TEST_SUITE_P(Targets, Compiling, testing::Values(75, 80, 90, 120), testing::PrintToStringParamName());

class Caching : public Compiling {};

TEST_F(Caching, AGpuThatNvrtcDoesNotKnowGetsPtx) {
  Gpu gpu = described_gpu(990);
  gpu.compiled_version = Library<Nvrtc>::get().newest_architecture(gpu.version);
  const Problem problem = of("", lower::Product{}, {dense(f16, {256, 256}), dense(f16, {256, 256})}).problem;
  const Kernel kernel = kernels_of(gpu, problem, own_candidates(gpu, problem).all.front()).kernels.front();
  EXPECT_THAT(compile(kernel.source).image, HasSubstr(formatted(".target sm_{}", gpu.compiled_version)));
}

TEST_F(Caching, AnImitatedArchitectureRefusesNewerInstructions) {
  const auto compile_for = [](int version) {
    Gpu gpu = described_gpu(90);
    gpu.version = gpu.compiled_version = version;
    return compile({"k", R"(__global__ void k() { asm volatile("cp.async.commit_group;"); })", gpu.target(), false});
  };
  EXPECT_THAT(compile_for(80).image, testing::StartsWith("\177ELF"));
  EXPECT_THAT([&] { compile_for(75); }, testing::ThrowsMessage<InvalidArgument>(HasSubstr("requires .target sm_80")));
}

TEST_F(Caching, AKernelIsCompiledOnceAndKeyedByItsSource) {
  const auto source_for = [](std::string_view function) {
    const Case one = of("", lower::Elementwise{&function_named(function)}, {dense(f32, {77})});
    const Gpu gpu = described_gpu(80);
    return kernels_of(gpu, one.problem, own_candidates(gpu, one.problem).all.front()).kernels.front().source;
  };
  std::vector<std::string> lines;
  set_logger([&](LogLevel, std::string_view line) { lines.emplace_back(line); });
  const std::string first = binary_of(source_for("floor")).image;
  EXPECT_TRUE(stored_binary(source_for("floor")));
  EXPECT_FALSE(stored_binary(source_for("ceil")));
  EXPECT_EQ(binary_of(source_for("floor")).image, first);
  EXPECT_NE(binary_of(source_for("ceil")).image, first);
  set_logger({});
  EXPECT_THAT(lines, testing::ElementsAre("compiling map for sm_80", "compiling map for sm_80"));
}

TEST_F(Caching, AUsersKernelIsFoundWithOrWithoutCLinkage) {
  const auto symbol_of = [](const char* source) { return binary_of({"k", source, "sm_80", false}).symbol; };
  for (int time = 0; time < 2; ++time) {
    EXPECT_EQ(symbol_of("extern \"C\" __global__ void k(float* x) { *x *= 3; }"), "k");
    EXPECT_EQ(symbol_of("__global__ void k(float* x) { *x -= 1; }"), "_Z1kPf");
  }
  const auto throws_about = [](const char* text) { return testing::ThrowsMessage<InvalidArgument>(HasSubstr(text)); };
  EXPECT_THAT([&] { symbol_of("__global__ void k(float* x) { *x = unheard_of; }"); }, throws_about("unheard_of"));
  EXPECT_THAT([&] { symbol_of("__global__ void other() {}"); }, throws_about("\"k\""));
}

TEST(Writing, EveryRouteHasANameOfItsOwnAndFitsItsGpu) {
  for (const int version : {75, 86, 90}) {
    const Gpu gpu = described_gpu(version);
    for (const Case& test_case : all_cases()) {
      const Problem problem = simplify(test_case.problem);
      std::set<std::pair<Form, std::string>> names;
      for (const Candidate& candidate : own_candidates(gpu, problem).all) {
        SCOPED_TRACE(test_case.name + ", " + candidate.name);
        EXPECT_TRUE(names.emplace(candidate.form, candidate.name).second);
        EXPECT_GT(candidate.seconds, 0);
        for (const Kernel& kernel : kernels_of(gpu, problem, candidate).kernels) {
          EXPECT_LE(kernel.geometry.shared_bytes, gpu.shared_bytes);
          EXPECT_EQ(kernel.geometry.blocks.x % kernel.geometry.cluster, 0);
        }
      }
      // These can run as pieces of the other kinds.
      if (names.empty() && (problem.as<Attention>() != nullptr || problem.as<Chain>() != nullptr)) continue;
      EXPECT_TRUE(!names.empty() && names.begin()->first == Form::general) << test_case.name;
    }
  }
}

/// The kernel of the general route that is predicted best.
Kernel untuned_kernel(const Gpu& gpu, const Case& test_case) {
  const Problem problem = simplify(test_case.problem);
  std::vector<Candidate> all = own_candidates(gpu, problem).all;
  std::erase_if(all, [](const Candidate& one) { return one.form != Form::general; });
  return kernels_of(gpu, problem, *std::ranges::min_element(all, {}, &Candidate::seconds)).kernels.front();
}

TEST(Writing, AProductIsAReductionOnlyWhereItsThreadsAreFewAndQuick) {
  const auto kernel_for = [](int64_t m, int64_t n, int64_t k, bool transpose_b) {
    const Case product = of("", lower::Product{.transpose_b = transpose_b},
                            {dense(f16, {m, k}), dense(f16, transpose_b ? Dims{n, k} : Dims{k, n})});
    return untuned_kernel(described_gpu(90), product).source.name;
  };
  EXPECT_EQ(kernel_for(1, 20, 480, true), "reduce");
  EXPECT_EQ(kernel_for(1, 480, 20, true), "reduce");
  EXPECT_EQ(kernel_for(1, 1000, 1280, true), "reduce");
  EXPECT_EQ(kernel_for(7, 32, 600, false), "wgmma");
  EXPECT_EQ(kernel_for(8, 512, 128, false), "wgmma");
  EXPECT_EQ(kernel_for(427, 1248, 4, false), "plain");
}

TEST(Writing, AMeanOverOneImageTakesAtLeastABlockForEveryEightChannels) {
  const lower::ReduceAxes mean{lower::Statistic::mean, lower::AxisList::of("mean", {2, 3})};
  const Kernel kernel = untuned_kernel(described_gpu(90), of("", mean, {channels_last(f16, {1, 144, 28, 28})}));
  EXPECT_EQ(kernel.geometry.blocks.x, 144 / 8);
  const Kernel sliced = untuned_kernel(described_gpu(90), of("", mean, {channels_last(f16, {1, 32, 100, 80})}));
  EXPECT_GT(sliced.geometry.blocks.x, 32 / 8);
}

TEST(Writing, AHundredValuesOfMNeedOnlyAFewKernels) {
  for (const int version : {80, 90}) {
    std::set<std::string> sources;
    for (int64_t m = 2; m < 702; m += 7) {
      const Case product = of("", lower::Product{}, {dense(f16, {m, 512}), dense(f16, {512, 768})});
      sources.insert(untuned_kernel(described_gpu(version), product).source.generated);
    }
    EXPECT_LE(sources.size(), 6) << version;
  }
}

TEST(Writing, AfterAFewValuesOfMEveryOtherIsOfferedAKernelThatIsCompiled) {
  const Gpu gpu = described_gpu(90);
  // By what a single call takes, in which the host may be the limit.
  const auto sources_by_time = [&](int64_t m) {
    const Problem problem = simplify(of("", lower::Product{}, {dense(f16, {m, 384}), dense(f16, {384, 1536})}).problem);
    std::map<std::pair<double, double>, std::string> sources;
    for (const Candidate& one : own_candidates(gpu, problem).all) {
      if (one.form != Form::general) continue;
      sources.emplace(std::pair{std::max(one.seconds, one.queueing_seconds), one.seconds},
                      kernels_of(gpu, problem, one).kernels.front().source.generated);
    }
    return sources;
  };
  std::set<std::string> compiled;
  for (const int64_t m : {16, 100, 400, 1100}) compiled.insert(sources_by_time(m).begin()->second);
  const auto is_compiled = [&](const auto& entry) { return compiled.contains(entry.second); };
  for (int64_t m = 3; m < 1103; m += 11) EXPECT_TRUE(std::ranges::any_of(sources_by_time(m), is_compiled)) << m;
}

TEST(Writing, FunctionsAreRoughOnlyWhereRoundingHidesIt) {
  const auto source_for = [](DType dtype, const std::function<Expr(const Expr&)>& function) {
    const Operand row = dense(dtype, {64});
    const Case map{.problem = {Map{}, row.shape, {row}, {{function(cast(Expr::read(0, dtype), f32)), row}}}};
    return untuned_kernel(described_gpu(90), map).source.generated;
  };
  const auto third = [](const Expr& x) { return x / 3; };
  EXPECT_THAT(source_for(f16, third), HasSubstr("divide_approx"));
  EXPECT_THAT(source_for(f32, third), Not(HasSubstr("divide_approx")));
  EXPECT_THAT(source_for(f16, [](const Expr& x) { return call(Op::floor, {x / 3}); }), Not(HasSubstr("divide_approx")));
  EXPECT_THAT(source_for(bf16, [](const Expr& x) { return call(Op::erf, {x}) * 0.5 + 0.5; }),
              HasSubstr("erf_for_gelu"));
  EXPECT_THAT(source_for(bf16, [](const Expr& x) { return call(Op::erf, {x}) + 0.5; }), Not(HasSubstr("erf_for_gelu")));
  EXPECT_THAT(source_for(bf16, [](const Expr& x) { return call(Op::erf, {x}); }), Not(HasSubstr("erf_for_gelu")));
}

TEST(Writing, IndicesAreWideOnlyWhereAnOffsetNeedsIt) {
  const auto source_for = [](int64_t stride) {
    const Case relu = of("", lower::Elementwise{&function_named("relu")}, {strided(f16, {2, 8}, {stride, 1})});
    return untuned_kernel(described_gpu(90), relu).source.generated;
  };
  EXPECT_THAT(source_for(1 << 20), HasSubstr("using Index = int;"));
  EXPECT_THAT(source_for((int64_t{1} << 31) + 8), HasSubstr("using Index = long long;"));
}

TEST(Capabilities, FollowTheComputeCapability) {
  const auto takes = [](int version, DType dtype) {
    return std::ranges::count(capabilities_of(described_gpu(version)).tensor_cores.dtypes, dtype) == 1;
  };
  const std::map<int, std::string> families{{75, "Turing"}, {80, "Ampere"},     {86, "Ampere"},    {89, "Ada"},
                                            {90, "Hopper"}, {100, "Blackwell"}, {120, "Blackwell"}};
  for (const auto& [version, family] : families) {
    EXPECT_EQ(capabilities_of(described_gpu(version)).family, family);
    EXPECT_TRUE(takes(version, f16) && takes(version, i8));
    EXPECT_EQ(takes(version, bf16), version >= 80);
    EXPECT_EQ(takes(version, f8e4m3), version >= 89);
  }
}

TEST(Capabilities, MatchNvidiasDataSheets) {
  struct Sheet {
    const char* card;
    int version;
    int multiprocessors;
    double boost_megahertz;
    int generation;
    double dense_f16_teraflops;
  };
  for (const Sheet& sheet : {Sheet{"T4", 75, 40, 1590, 2, 65},
                             {"A100", 80, 108, 1410, 3, 312},
                             {"A40", 86, 84, 1740, 3, 149.7},
                             {"RTX 4090", 89, 128, 2520, 4, 330.3},
                             {"H100 SXM", 90, 132, 1980, 4, 989.4},
                             {"B200", 100, 148, 1965, 5, 2250},
                             {"RTX 5090", 120, 170, 2407, 5, 419}}) {
    Gpu gpu = described_gpu(sheet.version);
    gpu.multiprocessors = sheet.multiprocessors;
    gpu.clock_rate = sheet.boost_megahertz * 1e6;
    const TensorCoreCapabilities cores = capabilities_of(gpu).tensor_cores;
    EXPECT_NEAR(cores.peak_rate / 1e12 / sheet.dense_f16_teraflops, 1, 0.01) << sheet.card;
    EXPECT_EQ(cores.generation, sheet.generation) << sheet.card;
    // PTX has mma.m16n8k16 for f16 from 8.0 on, and wgmma on 9.0 alone.
    EXPECT_EQ(std::ranges::count(cores.tile_shapes, std::array{16, 8, 16}), sheet.version >= 80) << sheet.card;
    EXPECT_EQ(std::ranges::count(cores.tile_shapes, std::array{64, 256, 16}), sheet.version == 90) << sheet.card;
  }
}

}  // namespace
}  // namespace baton::cuda

// The two flash attention families: what they offer and compile, and, on a GPU, what they compute over many tiles.
#include <gmock/gmock.h>

#include <limits>

#include "backend/attention_masks.hpp"
#include "check/attention_cases.hpp"
#include "core/parallel.hpp"
#include "cuda/gpu.hpp"
#include "cuda/tile_cases.hpp"
#include "problem/lower/attention.hpp"
#include "problem/reference/reference.hpp"
#include "problem/simplify.hpp"

namespace baton::cuda {
namespace attention_test {
namespace {

using namespace cases;
using enum DType;
using lower::DotProductAttention;
using testing::HasSubstr;
using testing::Not;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double lowest_f16 = -65504;

struct Shape {
  DType dtype = f16;
  Dims batch;
  int64_t m = 0, n = 0, size = 0;
  int64_t value_size = size;
  bool is_grouped = false;  ///< The heads along the last batch axis share their keys.
  bool is_causal = false;
  double scale = 1.5;  ///< Large enough that a few keys stand out, and that a row's maximum keeps rising.
  std::optional<Operand> mask;
};

Case attend(std::string_view label, const Shape& shape) {
  const auto heads = [&](int64_t rows, int64_t size, bool is_shared) {
    Dims extents = shape.batch;
    if (is_shared) extents.back() = 1;
    extents.push_back(rows);
    extents.push_back(size);
    return dense(shape.dtype, extents);
  };
  std::vector operands{heads(shape.m, shape.size, false), heads(shape.n, shape.size, shape.is_grouped),
                       heads(shape.n, shape.value_size, shape.is_grouped)};
  if (shape.mask) operands.push_back(*shape.mask);
  return of(label, DotProductAttention{.has_scale = true, .is_causal = shape.is_causal}, operands, {shape.scale});
}

/// Some rows meet a NaN, and some plus infinity, in their last keys. Others have no visible key.
Case with_bad_rows(std::string_view label, bool zeroes_masked_rows, bool zeroes_nan_rows) {
  constexpr int64_t m = 70, n = 400;
  Case bad = attend(label, {.batch = {1}, .m = m, .n = n, .size = 32, .mask = dense(f32, {m, n})});
  auto& attention = std::get<Attention>(bad.problem.kind);
  attention.zeroes_masked_rows = zeroes_masked_rows;
  attention.zeroes_nan_rows = zeroes_nan_rows;
  bad.data = [](int input, int64_t position) -> std::optional<double> {
    const auto [row, key] = std::pair{position / n, position % n};
    if (input != 3) return std::nullopt;
    if (row % 16 == 1) return -infinity;
    if (row % 16 == 2 && key == 5 * row) return std::numeric_limits<double>::quiet_NaN();
    if (row % 16 == 3 && key == 5 * row) return infinity;
    return row % 16 == 4 && key < 200 ? -1e30 : row % 16 == 5 ? 3000 : 0;
  };
  return bad;
}

/// Numbers that can't be split into bf16 parts, each in a batch of its own: a subnormal query, an infinite key, an
/// infinite value and a huge one.
Case with_odd_operands(Case base) {
  base.data = [inputs = base.problem.inputs](int input, int64_t position) -> std::optional<double> {
    const Dims at = index_at(position, inputs[input].shape);
    if (at[1] != 10 || at[2] != 10) return std::nullopt;
    if (input < 2) return at[0] == input ? std::optional{input == 0 ? 1e-40 : infinity} : std::nullopt;
    return at[0] == 2 ? std::optional{-infinity} : at[0] == 3 ? std::optional{1e30} : std::nullopt;
  };
  base.name += ", not finite";
  return base;
}

std::vector<Case> cases_with_many_tiles() {
  const auto is_causal = [](const Dims& at) { return at[at.size() - 1] <= at[at.size() - 2]; };
  return {
      attend("more tiles than multiprocessors", {.dtype = bf16, .batch = {150}, .m = 197, .n = 130, .size = 32}),
      attend("causal, in sections",
             {.batch = {5, 2, 7}, .m = 300, .n = 300, .size = 16, .is_grouped = true, .is_causal = true}),
      attend("causal", {.batch = {2}, .m = 400, .n = 400, .size = 128, .is_causal = true}),
      attend("wide heads", {.dtype = bf16, .batch = {1}, .m = 140, .n = 250, .size = 256, .scale = 0.5}),
      attend("huge scores", {.batch = {2}, .m = 130, .n = 400, .size = 80, .value_size = 24, .scale = 500}),
      with_epilogue(attend("with an epilogue", {.batch = {2}, .m = 70, .n = 200, .size = 192, .value_size = 104}),
                    "relu", true),
      with_nans(attend("one key", {.dtype = bf16, .batch = {2}, .m = 45, .n = 1, .size = 20, .value_size = 13}), 301),
      with_window(attend("4,300 keys", {.batch = {2, 4}, .m = 3, .n = 4300, .size = 64, .is_grouped = true}), -4000,
                  4250, -infinity),
      with_window(attend("a finite fill", {.batch = {1}, .m = 700, .n = 520, .size = 32}), 270, 0, -3e38),
      with_mask(
          attend("a narrow window", {.batch = {2}, .m = 500, .n = 520, .size = 32, .mask = dense(f32, {500, 520})}),
          -3e38, [](const Dims& at) { return at[0] != 300 && std::abs(at[1] - at[0] - 20) < 9; }),
      with_mask(
          attend("causal as a tensor", {.batch = {46}, .m = 390, .n = 390, .size = 8, .mask = dense(f16, {390, 390})}),
          lowest_f16, is_causal),
      with_mask(
          attend(
              "padding and causal",
              {.batch = {3, 2}, .m = 420, .n = 420, .size = 32, .is_causal = true, .mask = dense(f32, {3, 1, 1, 420})}),
          -3e38, [](const Dims& at) { return at[0] == 0 ? at[3] >= 260 : at[3] < (at[0] - 1) * 140; }),
      attend("f32", {.dtype = f32, .batch = {2}, .m = 150, .n = 400, .size = 128, .is_causal = true}),
      with_odd_operands(attend("f32", {.dtype = f32, .batch = {6}, .m = 140, .n = 200, .size = 36, .value_size = 20})),
      attend("six tiles for each block", {.batch = {800}, .m = 9, .n = 70, .size = 16}),
      with_bad_rows("masked rows give zeros", true, false),
      with_bad_rows("masked rows give NaN", false, false),
      with_bad_rows("NaN rows give zeros", true, true),
  };
}

TEST(AttentionRoutes, TheCasesWithManyTilesReachEveryOption) {
  std::string names;
  for (const Case& test_case : cases_with_many_tiles()) {
    for (const Candidate& candidate : own_candidates(described_gpu(90), simplify(test_case.problem)).all)
      names += candidate.route_name() + " ";
  }
  for (const std::string option : {"gqa", "split", "summary", "fixed"}) {
    EXPECT_THAT(names, testing::ContainsRegex("attention/[^ ]*," + option));
    EXPECT_THAT(names, testing::ContainsRegex("attention_wgmma/[^ ]*," + option));
  }
  for (const char* part : {",dynamic", ",2x1", "wgmma/192x", ",any"}) EXPECT_THAT(names, HasSubstr(part));
}

class FlashAttention : public GpuTest {};

TEST_F(FlashAttention, EveryRouteAgreesWithTheReference) {
  const auto is_flash = [](const Route& route) { return route.name.starts_with("cuda.attention"); };
  for (const Case& test_case : cases_with_many_tiles()) {
    const std::vector<Outcome> outcomes = check_case(backend(), test_case, is_flash);
    EXPECT_FALSE(outcomes.empty()) << test_case.name;
    for (const Outcome& outcome : outcomes) EXPECT_EQ(outcome.failure, "") << test_case.name << ", " << outcome.route;
  }
}

/// One letter for each tile of 4 rows by 4 keys, and a space after each row of tiles: `a` for absent, `h` for hidden,
/// `u` for unmasked, and else `m`. It is a capital if the tile is anchored.
std::string tile_map_of(const Case& test_case) {
  constexpr int64_t side = 4;
  const Dims shape = test_case.problem.as<Attention>()->score_shape();
  const Expr flags = AttentionMasks{test_case.problem}.tile_flags(side, side);
  const Problem map{Map{}, shape, {}, {{flags, dense(i32, shape)}}};
  const reference::Numbers values = reference::evaluate(map, {}, {}).front();
  std::string letters;
  for (int64_t row = 0; row < shape[0]; row += side, letters += ' ') {
    for (int64_t key = 0; key < shape[1]; key += side) {
      const auto has = [&](TileFlag flag) { return (values[row * shape[1] + key].integer & flag) != 0; };
      const char* letter = has(tile_absent) ? "aA" : has(tile_hidden) ? "hH" : has(tile_unmasked) ? "uU" : "mM";
      letters += letter[has(tile_anchored) ? 1 : 0];
    }
  }
  return letters;
}

TEST(AttentionMasks, ClassifyTheTilesOfPositionalMasks) {
  const Case open = attend("", {.m = 16, .n = 16, .size = 8});
  EXPECT_EQ(tile_map_of(attend("", {.m = 12, .n = 16, .size = 8, .is_causal = true})), "Maaa UMaa UUMa ");
  EXPECT_EQ(tile_map_of(with_window(open, 7, 0, -infinity)), "Maaa UMaa mUMa amUM ");
  EXPECT_EQ(tile_map_of(with_window(open, 99, 0, lowest_f16)), "Mhhh UMhh UUMh UUUM ");
  // A bias of -10,000 is within the reach of real scores, so it hides nothing.
  EXPECT_EQ(tile_map_of(with_window(open, 99, 0, -10'000)), "Mmmm UMmm UUMm UUUM ");
}

TEST(AttentionMasks, TellAFiniteFillFromMinusInfinity) {
  const Case open = attend("", {.m = 16, .n = 16, .size = 8});
  EXPECT_TRUE(AttentionMasks{with_window(open, 7, 0, lowest_f16).problem}.has_finite_fill());
  EXPECT_FALSE(AttentionMasks{with_window(open, 7, 0, -infinity).problem}.has_finite_fill());
}

TEST(AttentionMasks, ACausalMaskHidesTilesWhateverATensorAddsInsideIt) {
  const Case biased = attend("", {.m = 8, .n = 8, .size = 8, .is_causal = true, .mask = dense(f32, {8, 8})});
  EXPECT_TRUE(AttentionMasks{biased.problem}.reads_tensor());
  EXPECT_EQ(tile_map_of(biased), "ma mm ");
}

/// The general route that is predicted fastest on an H100.
std::string untuned_route(const Case& test_case) {
  std::vector<Candidate> all = own_candidates(described_gpu(90), simplify(test_case.problem)).all;
  std::erase_if(all, [](const Candidate& one) { return one.form != Form::general; });
  return std::ranges::min_element(all, {}, &Candidate::seconds)->name;
}

TEST(AttentionRoutes, TheDefaultSuitsTheShape) {
  EXPECT_THAT(untuned_route(attend("", {.batch = {12}, .m = 20, .n = 20, .size = 32})), HasSubstr("cuda.attention/"));
  EXPECT_EQ(untuned_route(attend("", {.batch = {24}, .m = 4608, .n = 4608, .size = 128})),
            "cuda.attention_wgmma/128x128");
  EXPECT_THAT(untuned_route(attend("", {.batch = {8, 16}, .m = 2048, .n = 2048, .size = 128, .is_causal = true})),
              HasSubstr(",dynamic"));
  EXPECT_THAT(untuned_route(attend("", {.batch = {8, 4}, .m = 1, .n = 16384, .size = 128, .is_grouped = true})),
              HasSubstr(",gqa,split"));
  EXPECT_THAT(
      untuned_route(attend("", {.batch = {32}, .m = 2048, .n = 2048, .size = 64, .mask = dense(f16, {2048, 2048})})),
      HasSubstr(",summary"));
}

TEST(AttentionRoutes, EachGeneralRouteIsOneSourceForAllLengthsAndStoresNoScores) {
  const Gpu gpu = described_gpu(90);
  const auto problem_for = [](int64_t length) {
    return simplify(attend("", {.batch = {2, 3},
                                .m = length,
                                .n = length,
                                .size = 64,
                                .is_causal = true,
                                .mask = dense(f32, {2, 1, 1, length})})
                        .problem);
  };
  for (const char* route : {"cuda.attention/64x64,p1", "cuda.attention/16x128,p4,split,summary",
                            "cuda.attention_wgmma/128x128,split", "cuda.attention_wgmma/192x128,summary,dynamic"}) {
    std::set<std::string> sources;
    for (const int64_t length : {2, 17, 128, 197, 4096, 65536}) {
      const Problem problem = problem_for(length);
      const KernelSequence sequence = kernels_of(gpu, problem, own_candidates(gpu, problem, route).all.at(0));
      std::string source;
      for (const Kernel& kernel : sequence.kernels) source += kernel.source.generated;
      sources.insert(source);
      EXPECT_LT(sequence.workspace.bytes, (1 << 20) + length * 8192) << route;
    }
    EXPECT_EQ(sources.size(), 1) << route;
  }
}

TEST(AttentionRoutes, EveryGpuHasOneForEachHeadSize) {
  for (const int version : {75, 80, 86, 90}) {
    for (const DType dtype : {f16, bf16, f32}) {
      // In f32 the largest heads need more shared memory than the smaller GPUs have.
      const int64_t largest = dtype == f32 && (version == 75 || version == 86) ? 192 : 256;
      for (const int64_t size : {32, 40, 72, 80, 128, 192, 256}) {
        const Case one = attend("", {.dtype = dtype, .batch = {4}, .m = 999, .n = 999, .size = size});
        EXPECT_EQ(own_candidates(described_gpu(version), simplify(one.problem)).all.empty(), size > largest)
            << version << " " << one.name;
      }
    }
  }
}

TEST(AttentionRoutes, AStepOfDecodingNeedsNoOtherKernelAsItsCacheFills) {
  constexpr int64_t capacity = 8192, size = 64;
  const auto step_at = [](int64_t length) {
    const Operand cache = strided(f16, {1, 8, 1, length, size}, {0, capacity * size, 0, size, 1});
    return simplify(of("", DotProductAttention{}, {dense(f16, {1, 8, 4, 1, size}), cache, cache}).problem);
  };
  for (const int version : {75, 80, 90}) {
    const Gpu gpu = described_gpu(version);
    const auto source_of = [&](const Problem& problem, const Candidate& route) {
      std::string source;
      for (const Kernel& kernel : kernels_of(gpu, problem, route).kernels) source += kernel.source.generated;
      return source;
    };
    const Problem first = step_at(1000);
    const std::vector<Candidate> routes = own_candidates(gpu, first, {}, true).all;
    EXPECT_THAT(routes, testing::Contains(testing::Field(&Candidate::name, HasSubstr(",split"))));
    for (const Candidate& route : routes) {
      for (const int64_t length : {2, 63, 64, 1025, 8192}) {
        const Problem later = step_at(length);
        const Candidate bound = own_candidates(gpu, later, route.route_name()).all.at(0);
        EXPECT_TRUE(source_of(later, bound) == source_of(first, route)) << route.route_name() << " at " << length;
      }
    }
  }
}

TEST(AttentionRoutes, HoppersKernelKeepsItsProductsAsynchronousAndItsValuesInRegisters) {
  if (!Library<Nvrtc>::status().loaded) GTEST_SKIP() << Library<Nvrtc>::status().detail;
  const Gpu gpu = described_gpu(90);
  const std::vector<std::pair<int64_t, std::string>> routes{
      {40, "192x128,dynamic"}, {72, "128x128,2x1"}, {128, "128x128,summary"}, {256, "128x80,split"}};
  run_in_parallel(static_cast<int>(routes.size()), [&](int number) {
    const auto& [size, variant] = routes[number];
    const Problem problem =
        simplify(attend("", {.batch = {4}, .m = 999, .n = 999, .size = size, .is_causal = true}).problem);
    const Candidate route = own_candidates(gpu, problem, "cuda.attention_wgmma/" + variant).all.at(0);
    for (const Kernel& kernel : kernels_of(gpu, problem, route).kernels) {
      const std::string log = compile(kernel.source).log;
      EXPECT_THAT(log, Not(HasSubstr("Performance Loss"))) << variant;
      // A few words may spill, but no array.
      EXPECT_THAT(log, testing::ContainsRegex(" [0-9]?[0-9] bytes stack frame")) << variant;
    }
  });
}

}  // namespace
}  // namespace attention_test
}  // namespace baton::cuda

// The routes of products, windows and reductions against the reference.
#include <algorithm>
#include <cmath>

#include "check/attention_cases.hpp"
#include "core/text.hpp"
#include "cpu/random_routes.hpp"
#include "cpu/routes/reduce_planes.hpp"
#include "cpu/routes/visible_keys.hpp"
#include "problem/lower/attention.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton::cpu {
namespace {

using namespace cases;
using enum DType;

class Routes : public RandomRoutes {};
BATON_FOR_EACH_INSTRUCTION_SET(Routes);

TEST_P(Routes, PassTheStandardCases) {
  const auto backend = make_backend(machine());
  for (const Case& test_case : standard_cases()) expect_right(*backend, test_case);
}

TEST(NarrowVnni, PassesTheQuantisedCasesInItsAvx512vlEncoding) {
  const std::vector<const Kernels*> supported = supported_kernels();
  const auto kernels = std::ranges::find(supported, "avx512vl_vnni", &Kernels::name);
  if (kernels == supported.end()) GTEST_SKIP() << "this processor has no AVX512_VNNI";
  ASSERT_EQ((*kernels)->byte_dots, ByteDots::evex_vnni);
  ASSERT_EQ((*kernels)->vector_bytes, 32);
  Machine narrow = detect_machine();
  narrow.kernels = *kernels;
  const auto backend = make_backend(narrow);
  std::vector<Case> quantised;
  add_quantised_cases(quantised);
  for (const Case& test_case : quantised) expect_right(*backend, test_case);
}

TEST_P(Routes, PassDrawnProblemsThatEndAtGuardPages) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) check(random_case(seed));
}

TEST_P(Routes, AttentionSkipsTheKeysThatItsMasksHide) {
  const auto attend = [](int64_t keys, std::optional<Operand> mask = {}) {
    std::vector operands{dense(f32, {2, 330, 8}), dense(f32, {2, keys, 8}), dense(f32, {2, keys, 8})};
    if (mask) operands.push_back(*mask);
    return of("", lower::DotProductAttention{}, operands);
  };
  // The visible keys and then the unmasked ones, each from the first up to the last.
  using Ends = std::array<int64_t, 4>;
  const auto keys_of_rows_200_to_223 = [&](const Case& one, const std::vector<float>& mask = {}) {
    const std::array operands{Address{}, Address{}, Address{},
                              Address{reinterpret_cast<std::byte*>(const_cast<float*>(mask.data()))}};
    VisibleKeys::Memo memo;
    const auto [visible, unmasked] =
        VisibleKeys::of(*machine().kernels, one.problem, AttentionMasks{one.problem}, 24, 64)
            .value()
            .find({operands}, {0, 200, 0}, 24, memo);
    return Ends{visible.first, visible.end(), unmasked.size > 0 ? unmasked.first : 0,
                unmasked.size > 0 ? unmasked.end() : 0};
  };
  const Case window = with_window(attend(330), 100, 0, -3e38);
  const Case narrow = with_window(attend(320), 5, 0, -3e38);
  const Case unanchored = with_window(attend(210), 5, 0, -3e38);
  EXPECT_EQ(keys_of_rows_200_to_223(window), (Ends{64, 256, 128, 192}));
  EXPECT_EQ(keys_of_rows_200_to_223(narrow), (Ends{192, 256, 0, 0}));
  EXPECT_EQ(keys_of_rows_200_to_223(unanchored), (Ends{0, 210, 0, 0}));
  std::vector<float> causal(330 * 320);
  for (int at = 0; at < std::ssize(causal); ++at) causal[at] = at % 320 <= at / 320 ? 0 : -3e38F;
  EXPECT_EQ(keys_of_rows_200_to_223(attend(320, dense(f32, {330, 320})), causal), (Ends{0, 256, 0, 192}));

  const auto backend = make_backend(machine());
  const auto is_in_sequence = [](const Dims& at) { return at[0] == 0 ? at[2] < 100 : at[2] >= 321; };
  for (const Case& one :
       {window, narrow, unanchored, with_window(attend(320), 70, 0, -std::numeric_limits<double>::infinity()),
        with_mask(attend(330, dense(boolean, {2, 1, 330})), 0, is_in_sequence),
        with_mask(attend(320, dense(f32, {330, 320})), -3e38, [](const Dims& at) { return at[1] <= at[0]; })}) {
    expect_right(*backend, one);
  }
}

TEST_P(Routes, MultiplyRandomMatrices) {
  for (int number = 0; number < 150; ++number) {
    const DType dtype = some_floating();
    const auto [m, n, k] = std::array{size_up_to(110), size_up_to(150), size_up_to(300)};
    const int64_t batch = one_in(4) ? 3 : 1;
    std::vector operands{some_matrices(dtype, one_in(4) ? 1 : batch, m, k),
                         maybe_constant(some_matrices(dtype, one_in(4) ? 1 : batch, k, n))};
    const lower::Product op{
        .has_alpha = one_in(4), .has_bias = one_in(2), .precision = one_in(6) ? Precision::bf16 : Precision::f32};
    if (op.has_bias) operands.push_back(dense(one_in(2) ? dtype : compute_type(dtype), {n}));
    check(with_some_epilogue(of(formatted("number {}", number), op, operands,
                                op.has_alpha ? std::vector<Scalar>{-0.5} : std::vector<Scalar>{})));
  }
  for (const char* family : {"cpu.matmul", "cpu.small", "cpu.dot"}) EXPECT_TRUE(families_.contains(family)) << family;
}

TEST_P(Routes, StreamWeightsPastFewRowsWhoeverFetchesThem) {
  for (const bool has_stream_prefetcher : {false, true}) {
    Machine described = cramped();
    described.has_stream_prefetcher = has_stream_prefetcher;
    const auto backend = make_backend(described);
    for (const int64_t m : {1, 2, 3, 4, 7, 16, 24, 25}) {
      for (const bool transpose_b : {false, true}) {
        const DType dtype = one_in(3) ? f64 : f32;
        const auto [n, k] = std::array{between(400, 500), between(40, 70)};
        const Operand b = dense(dtype, transpose_b ? Dims{n, k} : Dims{k, n});
        const Case product = of("few rows", lower::Product{.transpose_b = transpose_b, .has_bias = true},
                                {dense(dtype, {m, k}), b, dense(dtype, {n})});
        const std::vector<std::string> routes = expect_right(*backend, with_some_epilogue(product));
        const auto reads_in_place = [](const std::string& name) { return name.starts_with("cpu.matmul/in-place"); };
        EXPECT_TRUE(transpose_b || std::ranges::any_of(routes, reads_in_place)) << m;
      }
    }
  }
}

TEST_P(Routes, MultiplyTinyMatricesOfEachHeightAndWidth) {
  for (int64_t m = 1; m <= 17; ++m) {
    for (const int64_t n : {1, 3, 4, 7, 8, 9, 16, 17, 32}) {
      const int64_t batch = between(1, 2);
      const int64_t k = between(0, 32);
      check(of("tiny", lower::Product{}, {dense(f32, {batch, m, k}), some_matrices(f32, batch, k, n)}));
    }
  }
  EXPECT_TRUE(families_.contains("cpu.tiny"));
}

TEST_P(Routes, TransformManyShortRowsAsASwappedProduct) {
  for (const int64_t columns : {2, 3, 4, 8, 13}) {
    const int64_t depth = between(2, 9);
    const Case points =
        of("points", lower::Product{}, {dense(f32, {between(2500, 3500), depth}), dense(f32, {depth, columns})});
    check(with_some_epilogue(points), [](const Route& route) { return route.name.ends_with("-swapped"); });
  }
}

TEST_P(Routes, MultiplyRandomBytes) {
  for (int number = 0; number < 30; ++number) {
    const auto [m, n, k] = std::array{size_up_to(50), size_up_to(100), size_up_to(600)};
    check(
        of(formatted("number {}", number), lower::Product{},
           {some_matrices(one_in(2) ? u8 : i8, 2, m, k), maybe_constant(some_matrices(one_in(4) ? u8 : i8, 2, k, n))}));
  }
  for (const DType dtype : {u8, i8}) {
    const Case product = of("bytes", lower::Product{}, {dense(dtype, {7, 40}), constant(dense(i8, {40, 9}))});
    check(product, starting_with(formatted("cpu.matmul/{}-prepacked", dtype)));
    for (const int64_t channels : {3, 18, 20}) {
      check(of("bytes", lower::Conv2d{.padding = 1},
               {channels_last(dtype, {2, channels, 5, 6}), constant(dense(i8, {9, channels, 3, 3}))}));
    }
  }
}

TEST_P(Routes, ConvolveRandomImages) {
  for (int number = 0; number < 100; ++number) {
    const DType dtype = some_floating();
    const bool is_depthwise = one_in(4);
    const int64_t groups = is_depthwise ? size_up_to(70) : (one_in(5) ? 2 : 1);
    const int64_t channels = is_depthwise ? 1 : size_up_to(70);
    const Dims filter{groups * (is_depthwise ? 1 : size_up_to(80)), channels, between(1, 3), between(1, 4)};
    const Dims image{between(1, 2), groups * channels, between(5, 9), between(7, 15)};
    const lower::Conv2d op{.stride = {between(1, 2), between(1, 2)},
                           .padding = {between(0, 2), between(0, 2), between(0, 2), between(0, 2)},
                           .dilation = one_in(4) ? 2 : 1,
                           .groups = groups};
    check(with_some_epilogue(of(
        formatted("number {}", number), op,
        {one_in(4) ? dense(dtype, image) : channels_last(dtype, image),
         maybe_constant(one_in(2) ? dense(dtype, filter) : channels_last(dtype, filter)), dense(dtype, {filter[0]})})));
  }
  EXPECT_TRUE(families_.contains("cpu.depthwise"));
}

TEST_P(Routes, SlideOverFewPixelsOfManyChannels) {
  for (const int64_t channels : {200, 1300}) {
    const lower::Conv2d op{.padding = 2, .groups = channels};
    const Case layer = convolution({1, channels, 9, 11}, {channels, 1, 5, 5}, op);
    check(with_epilogue(layer, "relu", true));
    check(with_epilogue(layer, "silu", true));
  }
}

TEST_P(Routes, PoolWideWindowsOneAxisAtATime) {
  for (int number = 0; number < 18; ++number) {
    const lower::Pool2d op{

        .size = {between(4, 7), between(4, 9)},
        .stride = {between(1, 2), between(1, 3)},
        .padding = {between(0, 3), between(0, 3), between(0, 3), between(0, 3)},
        .pooling = std::array{Pooling::max, Pooling::average, Pooling::average_with_padding}[number % 3],
        .ceil_mode = one_in(2)};
    const Case pool = of("wide pool", op, {channels_last(some_floating(), {2, size_up_to(40), 11, 14})});
    check(with_epilogue(with_nans(pool, 911), "relu", one_in(2)), starting_with("cpu.pool/separable"));
  }
}

TEST_P(Routes, ClampInRegistersToLimitsThatAreArguments) {
  for (const auto& [low, high] : {std::pair{0.0, 0.5}, {1.0, -1.0}, {std::nan(""), 1.0}, {0.0, std::nan("")}}) {
    Case clamped = convolution({1, 20, 6, 7}, {20, 20, 3, 3}, {.padding = 1});
    Expr& value = clamped.problem.outputs.front().value;
    value = call(Op::minimum, {call(Op::maximum, {value, Expr::scalar(0, f32)}), Expr::scalar(1, f32)});
    clamped.scalars = {low, high};
    check(clamped);
  }
}

TEST_P(Routes, ConvolveIntoViewsWhoseRowsHaveNoOnePitch) {
  const Operand wider = strided(f32, {2, 24, 6, 7}, {4000, 1, 400, 30});
  const std::vector operands{channels_last(f32, {2, 16, 6, 7}), constant(dense(f32, {24, 16, 3, 3}))};
  check(with_epilogue(of("into a view", lower::Conv2d{.padding = 1}, operands, {}, wider), "relu", true));
}

TEST_P(Routes, ReduceShortRowsWhereverTheLongAxisLies) {
  for (const Dims& shape : {Dims{300, 3, 8}, Dims{3, 300, 16}, Dims{2, 150, 5, 17}, Dims{3, 2, 4}}) {
    Dims wider = shape;
    wider[1] += 1;
    const Operand rows = strided(f32, shape, row_major(wider).strides);
    check(of("softmax", lower::Softmax{lower::AxisList::of("softmax", {-1})}, {rows}));
    check(of("argmax", lower::ReduceAxes{lower::Statistic::argmax, lower::AxisList::of("argmax", {-1})}, {rows}));
  }
}

TEST_P(Routes, ReduceTheColumnsOfManySmallPlanesTogether) {
  for (const Dims& shape : {Dims{301, 7, 7}, Dims{50, 20, 20}, Dims{5, 160, 67}, Dims{3, 2, 1021}, Dims{131, 5, 4}}) {
    for (const auto statistic : {lower::Statistic::mean, lower::Statistic::max}) {
      const int64_t pitch = shape[2] + between(0, 2);
      const Operand planes = strided(f32, shape, {shape[1] * pitch + between(0, 3), one_in(3) ? -pitch : pitch, 1});
      const Case down = of("planes", lower::ReduceAxes{statistic, lower::AxisList::of("reduce", {1})}, {planes});
      EXPECT_TRUE(reduces_small_planes(simplify(down.problem))) << down.name;
      check(with_some_epilogue(with_nans(down, 701)));
    }
  }
}

TEST_P(Routes, FindTheFirstMaximumOfEachColumn) {
  for (const DType dtype : {f32, f64, i32, i64}) {
    for (const Dims& shape : {Dims{2, 16, 301}, Dims{1, 700, 37}}) {
      Case ties = of("argmax", lower::ReduceAxes{lower::Statistic::argmax, lower::AxisList::of("argmax", {1})},
                     {dense(dtype, shape)});
      ties.data = [](int /*input*/, int64_t position) { return static_cast<double>(position * position / 7 % 11); };
      check(ties);
      if (is_floating(dtype)) check(with_nans(ties, 701));
    }
  }
}

TEST_P(Routes, NormaliseRowsOfEachLength) {
  for (const int64_t length : {1, 15, 16, 48, 100, 384, 2048, 5000, 9008}) {
    const Operand rows = strided(f32, {7, length}, {length + between(0, 1) * 16, 1});
    const Operand parameter = dense(f32, {length});
    check(of("layer norm", lower::Normalize{1, true, true, true}, {rows, parameter, parameter}, {1e-5}, rows));
    check(of("softmax", lower::Softmax{lower::AxisList::of("softmax", {between(0, 1)})}, {rows}));
  }
}

}  // namespace
}  // namespace baton::cpu

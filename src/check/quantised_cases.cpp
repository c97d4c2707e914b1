// Block-quantised weights, and the epilogues and Maps of integer models.
#include <cmath>

#include "check/cases.hpp"
#include "core/text.hpp"
#include "problem/block_quantised.hpp"
#include "problem/lower/block_quantised.hpp"
#include "problem/quantising.hpp"
#include "problem/slots.hpp"

namespace baton::cases {
namespace {

struct BlockCase {
  DType dtype;
  Dims mnk;
  int64_t bits = 4;
  int64_t block_size = 32;
  std::optional<DType> zero_points;
  bool may_quantise_a = false;

  lower::BlockFormat format() const { return {bits, block_size, int64_t{1} << (bits - 1), mnk[2], mnk[1]}; }

  std::vector<Operand> after(const Operand& first) const {
    constexpr int64_t columns = BlockQuantised::panel_columns;
    const Dims blocks{ceil_div(mnk[1], columns), ceil_div(mnk[2], block_size), columns};
    const Dims codes{blocks[0], blocks[1] * block_size * bits / 32, columns, BlockQuantised::word_bytes};
    std::vector operands{first, constant(dense(DType::u8, codes)), constant(dense(dtype, blocks))};
    if (zero_points) operands.push_back(constant(dense(*zero_points, blocks)));
    return operands;
  }

  Case product(std::optional<Operand> a = std::nullopt) const {
    const std::string label =
        formatted("blocks of {}{}{}{}", block_size, zero_points ? formatted(", {} zero points", *zero_points) : "",
                  may_quantise_a ? ", a may be quantised" : "", a ? ", strided a" : "");
    Case made = of(label, lower::BlockQuantisedProduct{format(), may_quantise_a},
                   after(a.value_or(dense(dtype, {mnk[0], mnk[2]}))));
    // Each block of `a` is whole steps of its largest magnitude, so quantising it must change nothing. Scales are small
    // enough for f16 to hold the sums.
    made.data = [k = mnk[2], steps = int64_t{1} << bits](int input, int64_t position) -> std::optional<double> {
      if (input == 0) return position % k % 8 == 0 ? 127.0 / 128 : static_cast<double>(position * 37 % 255 - 127) / 128;
      if (input == 2) return static_cast<double>(position * 29 % 61 - 30) / static_cast<double>(8 * steps);
      return input == 3 ? std::optional<double>{position * 7 % steps} : std::nullopt;
    };
    return made;
  }
};

Case after_norm(const BlockCase& sizes, bool centres, bool keeps_link) {
  const Operand rows = dense(sizes.dtype, {sizes.mnk[0], sizes.mnk[2]});
  const lower::Normalize norm{.centres = centres, .has_weight = true};
  const Case product = with_epilogue(sizes.product(), "relu", true);
  Case chain =
      followed_by(of("norm", norm, {rows, constant(dense(sizes.dtype, {sizes.mnk[2]}))}, {1e-5}), product, keeps_link);
  // The norm's two inputs come first, in place of `a`.
  chain.data = [data = product.data](int input, int64_t position) {
    return input < 2 ? std::nullopt : data(input - 1, position);
  };
  return chain;
}

void add_block_cases(std::vector<Case>& all) {
  using enum DType;
  for (const bool may_quantise : {false, true}) {
    all.push_back(BlockCase{f32, {1, 200, 192}, 4, 32, {}, may_quantise}.product());
    all.push_back(with_epilogue(BlockCase{f32, {59, 83, 100}, 4, 16, u8, may_quantise}.product(), "relu", true));
    all.push_back(BlockCase{f16, {7, 40, 600}, 8, 128, f16, may_quantise}.product());
    all.push_back(BlockCase{bf16, {3, 17, 50}, 4, 24, {}, may_quantise}.product(strided(bf16, {3, 50}, {1, 3})));
    all.push_back(BlockCase{f32, {2, 33, 70}, 8, 8, u8, may_quantise}.product());
  }
  all.push_back(BlockCase{f16, {1, 72, 2048}, 4, 32}.product());
  all.push_back(with_epilogue(BlockCase{f16, {70, 48, 256}, 4, 64, u8}.product(), "relu", true));
  all.push_back(BlockCase{bf16, {20, 32, 96}, 8, 32}.product());
  all.push_back(BlockCase{bf16, {3, 20, 5000}, 4, 512, u8}.product());
  all.push_back(BlockCase{f16, {135, 140, 1064}, 4, 32}.product());
  all.push_back(after_norm(BlockCase{f16, {1, 40, 4400}, 4, 32}, false, false));
  all.push_back(after_norm(BlockCase{bf16, {5, 50, 328}, 4, 128, u8}, true, true));

  const BlockCase table{f32, {0, 37, 50}, 4, 16, u8};
  Case gather = of("4-bit embedding", lower::BlockQuantisedGather{table.format()}, table.after(dense(i64, {2, 45})));
  gather.data = [](int input, int64_t position) {
    return input == 0 ? std::optional<double>{position - 40} : std::nullopt;
  };
  all.push_back(std::move(gather));
}

/// An input over the problem's shape that varies only along the last axis, or not at all.
Expr add_by_column(Problem& problem, DType dtype, bool varies = true) {
  Dims strides = Dims::filled(problem.shape.size(), 0);
  strides.back() = varies ? 1 : 0;
  return add_input(problem, strided(dtype, problem.shape, strides));
}

Expr codes_of(const Expr& steps, double zero_point, DType dtype) {
  const double lowest = dtype == DType::i8 ? -128 : 0;
  return Quantising{steps, constant_like(steps, zero_point), lowest, lowest + 255}.codes();
}

/// Floating inputs are small multiples of `unit`, a power of two, so the arithmetic is exact and ties are real ties.
Case with_exact_scales(Case base, double unit, std::string_view label) {
  base.data = [inputs = base.problem.inputs, unit](int input, int64_t position) {
    return is_floating(inputs[input].dtype) ? std::optional{static_cast<double>(position % 5 + 1) * unit}
                                            : std::nullopt;
  };
  base.name += formatted(", {}", label);
  return base;
}

/// Both operands have zero points, and the scale is only known at run time.
Case dequantised(Case base) {
  Problem& problem = base.problem;
  Dims by_row = row_major(problem.shape).strides;
  for (int64_t& stride : by_row) stride /= problem.shape.back();
  const Expr zero_point = cast(add_by_column(problem, DType::u8, false), DType::i32);
  Expr sums = problem.outputs.front().value - zero_point * add_by_column(problem, DType::i32);
  const Expr row_sums = add_input(problem, strided(DType::i32, problem.shape, by_row));
  sums = sums - row_sums * add_by_column(problem, DType::i8);
  const Expr scale = add_by_column(problem, DType::f32, false);
  const Expr scaled = cast(sums, DType::f32) * (scale * add_by_column(problem, DType::f32));
  Output& output = problem.outputs.front();
  output.operand.dtype = DType::f32;
  output.value = scaled + add_input(problem, output.operand);
  return with_exact_scales(std::move(base), 0x1p-8, "dequantised");
}

Case map_of(const Dims& shape, DType from, DType to, const std::function<Expr(Problem&, const Expr&)>& function) {
  Problem problem{Map{}, shape};
  const Expr value = function(problem, add_input(problem, dense(from, shape)));
  problem.outputs = {{storable(value, to), dense(to, shape)}};
  return with_exact_scales({formatted("map {} to {} {}", from, to, shape), std::move(problem)}, 0.25, "quantised");
}

void add_integer_cases(std::vector<Case>& all) {
  using enum DType;
  const auto product = [](DType a, const Dims& batch_m_k, int64_t n) {
    return of("bytes", lower::Product{}, {dense(a, batch_m_k), constant(dense(i8, {batch_m_k.back(), n}))});
  };
  const auto convolution = [](DType image, DType filter, int64_t channels, int64_t filters, int64_t groups,
                              int64_t stride) {
    const lower::Conv2d op{.stride = {stride, stride}, .padding = 1, .groups = groups};
    return of("bytes", op,
              {channels_last(image, {2, channels, 9, 7}), constant(dense(filter, {filters, channels / groups, 3, 3}))});
  };
  all.push_back(requantised(product(u8, {41, 64}, 80), u8, false));
  all.push_back(requantised(product(i8, {2, 14, 48}, 37), i8, true));
  all.push_back(dequantised(product(u8, {29, 96}, 50)));
  all.push_back(with_epilogue(dequantised(product(u8, {2, 5, 32}, 32)), "tanh", false));
  all.push_back(requantised(convolution(u8, i8, 16, 48, 1, 1), u8, true));
  all.push_back(requantised(convolution(u8, i8, 56, 56, 56, 1), u8, false));
  all.push_back(requantised(convolution(i8, i8, 32, 32, 32, 2), i8, false));
  all.push_back(convolution(u8, u8, 3, 6, 3, 1));
  all.push_back(of("planes of bytes", lower::Conv2d{.stride = {2, 2}, .padding = 2},
                   {dense(u8, {2, 3, 8, 37}), constant(dense(i8, {16, 3, 5, 5}))}));
  all.push_back(requantised(of("a stem of bytes", lower::Conv2d{.stride = {2, 2}, .padding = 3},
                               {channels_last(i8, {2, 3, 21, 30}), constant(dense(i8, {64, 3, 7, 7}))}),
                            u8, false));
  const Case stem =
      of("a stem of bytes", lower::Conv2d{.padding = 1},
         {dense(u8, {1, 5, 17, 20}), constant(dense(i8, {24, 5, 3, 3}))}, {}, channels_last(i32, {1, 24, 17, 20}));
  all.push_back(followed_by(requantised(stem, i8, false, 0),
                            of("pool", lower::Pool2d{3, 2, 1}, {channels_last(i8, {1, 24, 17, 20})})));
  all.push_back(with_nans(of("a stem of fp8", lower::Conv2d{.stride = {2, 2}, .padding = 3},
                             {dense(f8e4m3, {2, 3, 21, 30}), constant(dense(f8e4m3, {32, 3, 7, 7}))}),
                          997));
  all.push_back(convolution(u8, i8, 24, 40, 1, 2));
  all.push_back(convolution(u8, u8, 20, 20, 20, 1));
  for (const int64_t channels : {24, 100}) {
    const lower::Pool2d pool{.size = {3, 3}, .stride = {2, 2}, .padding = 1, .ceil_mode = true};
    all.push_back(of("bytes", pool, {channels_last(u8, {2, channels, 30, 13})}));
  }

  all.push_back(
      with_nans(map_of({1000}, f32, u8, [](Problem&, const Expr& x) { return codes_of(x / 0.5, 7, u8); }), 9));
  for (const DType dtype : {f8e4m3, f8e5m2}) {
    const auto twice = [&](Problem&, const Expr& x) {
      const Expr codes = cast(saturated_for_fp8(x * (largest_fp8(dtype) * 1.75), x * 0, dtype), dtype);
      return saturated_for_fp8(codes * -2.75, constant_like(x, largest_fp8(dtype)), dtype);
    };
    all.push_back(with_nans(map_of({1001}, f32, dtype, twice), 9));
  }
  all.push_back(map_of({13, 40}, i8, f32, [](Problem& problem, const Expr& x) {
    const Expr steps = x - add_by_column(problem, i8);
    return cast(steps, f32) * add_by_column(problem, f32);
  }));
  all.push_back(map_of({7001}, u8, i8, [](Problem& problem, const Expr& x) {
    return codes_of(cast(x, f32) * 0.5 + cast(add_input(problem, dense(u8, problem.shape)), f32) * -1.25, -5, i8);
  }));
}

}  // namespace

Case requantised(Case base, DType dtype, bool adds, int zero_point) {
  Problem& problem = base.problem;
  Output& output = problem.outputs.front();
  output.operand.dtype = dtype;
  const Expr sums = output.value - add_by_column(problem, DType::i32);
  const Expr scaled = cast(sums, DType::f32) * add_by_column(problem, DType::f32);
  Expr codes = codes_of(scaled + add_by_column(problem, DType::f32), adds ? 1 : zero_point, dtype);
  if (adds)
    codes = codes_of(codes * 0.5 + -9 + cast(add_input(problem, output.operand), DType::f32) * 0.75, zero_point, dtype);
  output.value = cast(codes, dtype);
  return with_exact_scales(std::move(base), 0x1p-11, adds ? "requantised twice" : "requantised");
}

void add_quantised_cases(std::vector<Case>& all) {
  add_block_cases(all);
  add_integer_cases(all);
}

}  // namespace baton::cases
